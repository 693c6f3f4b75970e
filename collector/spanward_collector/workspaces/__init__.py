"""Where scrubbed runs go: local databases and OTLP backends, each behind a queue of its own."""
