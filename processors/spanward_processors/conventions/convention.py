"""The form of a convention: what one family of instrumentations calls the things that the gateway reads.

The modules in `known/` and the policy's `conventions` section both have this form.
"""

from typing import Literal

import pydantic

from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Settings

SPAN_NAME = "span.name"
"""Stands for the name of a span or an event, among the keys that say what it is."""

Kind = Literal["model", "tool", "tool_part", "agent", "guardrail", "lookup", "poll", "other"]
"""What a span is. A tool's part, such as an MCP request, belongs to the tool call above it, or is one itself.

A lookup is an embedding, a retrieval or a rerank. A poll fetches an earlier call's response. Neither is a turn.
"""

MetadataField = Literal[
    # Of any span or its resource. `entity` names a span of any kind, and is taken for a tool's name on a tool's span.
    "service", "agent", "entity", "conversation", "event", "error_type", "http_status",
    # Of a call. `status` is a word, and `succeeded` and `failed` are true or false.
    "status", "succeeded", "failed",
    # Of a model call. `attempt` marks one try inside a call. `usage` holds several counts, as JSON.
    "provider", "host", "request_model", "response_model", "response_id", "finish_reason", "attempt",
    "input_tokens", "uncached_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
    "total_tokens", "usage", "cost",
    # Of a tool call
    "tool", "call_id",
    # Of a guardrail or an evaluation. `triggered` and `passed` are true or false.
    "guardrail", "decision", "triggered", "passed", "inline", "evaluation", "label",
    # Of a log event. `run` groups those that have no trace id, or whose `has_trace` is false.
    "run", "has_trace", "duration_ms",
]  # fmt: skip
"""Their keys stay in a span's metadata, so that a pruned run can be counted again."""

PayloadField = Literal[
    # Of any span. `input` and `output` stand in for a tool's arguments and result, and a model's request and response.
    "user", "input", "output", "error_message", "url",
    # Of a model call. Messages may also be spread over keys that go on from these, as in `llm.input_messages.0.role`.
    "system_instructions", "input_messages", "output_messages", "output_tool_calls", "invocation", "tool_definitions",
    # Of a tool call, or its events. `outcome` is JSON beside the result that may report a failure.
    "arguments", "result", "outcome", "tool_schema", "content", "message",
]  # fmt: skip

Field = MetadataField | PayloadField


class Convention(Settings):
    """In a key, `N` stands for an index, as in `gen_ai.completion.N.finish_reason`, and `*` for anything."""

    rank: int = pydantic.Field(
        0, description="Where a span has two keys for one field, the lower rank wins. Built-in ranks start at 5."
    )
    spans: Patterns = pydantic.Field(
        (), description="The names of the spans and log events that it is for, if not all."
    )
    kinds: dict[str, dict[Kind, Patterns]] = pydantic.Field(
        {}, description="By the key that says what a span is, or by `span.name`, its values for each kind."
    )
    fields: dict[Field, Patterns] = pydantic.Field({}, description="By field, its keys, the best first.")
    pauses: Patterns = pydantic.Field(
        (), description="Types of exception that mean a wait for a person, not a failure."
    )
    metadata: Patterns = pydantic.Field((), description="More keys that a pruned span keeps.")
    payload: Patterns = pydantic.Field((), description="Keys that a pruned span loses, even if they hold a number.")
