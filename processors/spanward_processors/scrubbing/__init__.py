"""Removes personal data and secrets from OTLP requests."""
