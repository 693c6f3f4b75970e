"""Addresses, TLS, tokens and the HTTP client."""
