"""The one error that bad OTLP causes."""


class MalformedError(ValueError):
    """Names the cause and never quotes the data: payloads are personal, and errors get logged."""
