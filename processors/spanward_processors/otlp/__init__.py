"""OTLP as messages and as bytes."""
