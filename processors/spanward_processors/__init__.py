"""The pure logic of the gateway: no sockets, disk or clock. Internal, not a public API."""
