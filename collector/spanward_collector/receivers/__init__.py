"""OTLP over gRPC and HTTP, and the checkpoint."""
