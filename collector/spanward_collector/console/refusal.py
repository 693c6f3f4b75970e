"""The error with which the console refuses a request."""


class RefusalError(Exception):
    """Becomes an answer with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
