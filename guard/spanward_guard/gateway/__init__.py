"""Internal: everything that talks to the gateway."""
