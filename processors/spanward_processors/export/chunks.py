"""What a destination gets of a run. This is a stored format: the values and the names of the fields are on disk."""

from enum import StrEnum

from msgspec import Struct

from spanward_processors.otlp.signals import Signal


class Content(StrEnum):
    FULL = "full"
    METADATA = "metadata"
    SUMMARY = "summary"
    PRIORITY = "notice"


class Chunk(Struct, frozen=True, gc=False):
    """One record of a run, as an OTLP request."""

    trace_id: bytes
    position: int
    signal: Signal
    content: Content
    data: bytes
    new_spans: int = 0
    """The agent's spans in it that this destination has not been sent or denied before."""
    threshold: int = 0
    """That by which its run was sampled, since log records have no trace state to hold it."""
