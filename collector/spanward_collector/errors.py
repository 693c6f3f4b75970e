"""Failures, sorted by what happens next."""

import traceback


class UserError(Exception):
    """Something that the user can mend. A command prints it, without a traceback, and exits."""


class BusyError(Exception):
    """No room just now. The sender is told to try again, and nothing is acknowledged."""


def describe_safely(error: BaseException) -> str:
    """Where a bug struck, without its message: that could quote a payload."""
    return f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
