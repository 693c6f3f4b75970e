"""Any OTLP backend."""
