"""The error with which the console refuses a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from spanward_collector.errors import BusyError, UserError


class RefusalError(Exception):
    """Becomes an answer with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def refusing(status: int = 409) -> Iterator[None]:
    """Refuses a user's mistake with that status, and what may work later with 503."""
    try:
        yield
    except UserError as error:
        raise RefusalError(status, str(error)) from None
    except BusyError as error:
        raise RefusalError(503, str(error)) from None
