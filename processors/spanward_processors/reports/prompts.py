"""Finds the messages that a run began with."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from spanward_processors.conventions.messages import Event, Message, exchanges, read_messages
from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.values import decoded, plain, plain_attributes
from spanward_processors.reports.past import PastRun


class Prompt(NamedTuple):
    role: str
    content: str


def opening_messages(past: PastRun) -> list[Prompt]:
    """The text that the first model call was sent, up to the last user message, or else the first span's input."""
    tally, logged = past.run.tally, defaultdict[bytes, list[Event]](list)
    calls = {call.span_id for turn in tally.spending.turns.in_order() for call in turn.calls}
    tools = {call.span_id for call in tally.spending.tool_calls.in_order}
    for log in sorted(past.logs, key=lambda log: log.time_unix_nano or log.observed_time_unix_nano):
        logged[log.span_id].append((log.event_name, plain_attributes(log.attributes), plain(log.body)))
    for span in sorted(past.spans, key=lambda span: (span.span_id not in calls, span.start_time_unix_nano)):
        attributes = plain_attributes(span.attributes)
        events = [(event.name, plain_attributes(event.attributes), None) for event in span.events]
        readings = [one.input for one in exchanges(attributes, events, logged.pop(span.span_id, []))]
        is_outermost = not span.parent_span_id or span.span_id in tally.agents
        if span.span_id not in tools and (is_outermost or span.span_id in calls):
            readings.append(read_messages(decoded(TABLE.first(attributes, "input")), "user"))
        if prompts := _first_with_a_user(readings):
            return prompts
    return _first_with_a_user(one.input for one in exchanges({}, *logged.values()))


def _first_with_a_user(readings: Iterable[list[Message]]) -> list[Prompt]:
    for messages in readings:
        spoken = [Prompt(one.role, one.text) for one in messages if one.role != "tool" and one.text.strip()]
        while spoken and spoken[-1].role != "user":
            spoken.pop()
        if spoken:
            return list(dict.fromkeys(spoken))  # some instrumentations log each message twice
    return []
