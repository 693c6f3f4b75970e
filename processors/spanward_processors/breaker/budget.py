"""The limits on one run."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from spanward_processors.base.matching import Match, Patterns
from spanward_processors.base.settings import Count, Duration, Name, Settings, Share

Mode = Literal["enforce", "observe"]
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
    polls: Repeats = Field(30, description="`no_progress` for those tools.")


class Budget(Settings):
    """`null` turns a limit off."""

    name: Name = Field("default", description="Shown on the abort and the summary.")
    when: Match = Field(Match(), description="Which runs it is for. The default is all.")
    mode: Mode = Field("enforce", description="`observe` reports the trip and stops nothing.")
    turns: Count | None = Field(8, description="Model calls that answered.")
    tokens: Count | None = Field(50_000, description="Input plus output.")
    repeated_failures: Repeats | None = Field(2, description="Near-identical failures of one tool; at least 2.")
    no_progress: Repeats | None = Field(4, description="The same call with the same result, in a row; at least 2.")
    tool_calls: Count | None = Field(None, description="Tool calls, failed ones included.")
    duration: Duration | None = Field(None, description="Since the run began.")
    cost: PositiveFloat | None = Field(None, description="In the currency of `prices`, which it needs.")
    loops: LoopSettings = Field(LoopSettings(), description="Fine points of the two loop rules.")
