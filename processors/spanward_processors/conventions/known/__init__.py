"""One module for each convention, which has it under the name `CONVENTION`. A new module is found by itself."""
