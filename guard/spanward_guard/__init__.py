"""Stops an AI agent that is over its budget, and undoes what it did.

The public API is what `__all__` lists: here, in `guardrails`, `identity`, `screening`, `state` and `testing`, and in
each module of `adapters`. Every other module is internal, and may change in any release.
"""

from spanward_guard.errors import Aborted, Denied, Escalated, JournalError, NoRunError, Refused
from spanward_guard.guard import Guard
from spanward_guard.runs.branch import Branch
from spanward_guard.runs.run import Run
from spanward_guard.tools.declaration import Call, Landed, NotLanded
from spanward_guard.tools.job import current_call
from spanward_guard.tools.retry import Retry

__all__ = [
    "Aborted",
    "Branch",
    "Call",
    "Denied",
    "Escalated",
    "Guard",
    "JournalError",
    "Landed",
    "NoRunError",
    "NotLanded",
    "Refused",
    "Retry",
    "Run",
    "current_call",
]
