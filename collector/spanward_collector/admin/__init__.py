"""Health, metrics, and the socket through which commands reach a running gateway."""
