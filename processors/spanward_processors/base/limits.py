"""The largest input that the gateway takes."""

from pydantic import ByteSize, Field

from spanward_processors.base.settings import Count, Duration, Settings, Size

MOST_ATTRIBUTES = 20_000
"""On one resource, scope, span, event, link or log record."""
MOST_ENTRIES = 40_000
"""The attributes, events and links of one span, and their attributes."""
MOST_VALUES = 500_000
"""In one span, log record or metric: all that is nested in it, down to the items of arrays."""


class Limits(Settings):
    request_size: Size = Field(ByteSize(64 << 20), description="One request, after decompression.")
    attribute_size: Size = Field(ByteSize(16 << 20), description="One attribute's value, or one log body.")
    spans_per_trace: Count = Field(200_000, description="Spans in one trace, and as many log records.")
    open_traces: Count = Field(250_000, description="Traces that have not settled.")
    memory: Size = Field(ByteSize(256 << 20), description="Memory for open runs.")
    in_flight: Size = Field(ByteSize(64 << 20), description="Memory for the requests that are being received.")
    drain_time: Duration = Field(10, description="How long a stopping gateway goes on delivering.")
    disk: Size = Field(ByteSize(8 << 30), description="Disk space for the spool, apart from backlogs.")


def value_too_large(largest: int) -> str:
    return f"a value is larger than {largest:,} bytes (limits.attribute_size)"
