"""Stops an AI agent that is over its budget, and undoes what it did."""

from spanward_guard.errors import Aborted
from spanward_guard.guard import Guard
from spanward_guard.run import Run

__all__ = ["Aborted", "Guard", "Run"]
