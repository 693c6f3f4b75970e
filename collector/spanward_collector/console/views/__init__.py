"""What the console shows. These functions run in a `ViewProcess`, and only ever see scrubbed data."""
