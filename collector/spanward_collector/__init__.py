"""The shell of the gateway: sockets, disk, clock and commands. Internal, not a public API."""
