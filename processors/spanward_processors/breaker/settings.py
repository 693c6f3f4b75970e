"""The fine points of the two loop rules."""

from typing import Annotated

from pydantic import Field

from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Count, Settings, Share

Repeats = Annotated[Count, Field(ge=2)]


class LoopSettings(Settings):
    """How `repeated_failures` and `no_progress` tell a loop from honest work."""

    similarity: Share = Field(0.9, description="How alike two texts must be, after normalising, to be a repeat.")
    separate_turns: bool = Field(False, description="Count the failures of one turn as one.")
    forget_after_success: bool = Field(False, description="Start counting again when any tool call works.")
    ignore_arguments: Patterns = Field(
        ("request_id", "idempotency_key", "correlation_id", "nonce", "attempt", "retry_count"),
        description="Argument fields that are not compared, at any depth, whatever their case, `-` or `_`."
        " Your list replaces this one.",
    )
    polling_tools: Patterns = Field((), description="Tools that are meant to be called until something changes.")
    polls: Repeats = Field(30, description="The `no_progress` limit for polling tools.")
