"""`/v1/screen`: scrubs one text for an agent, just as if it were a tool's result in a span. Nothing is stored."""

import re

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.otlp.errors import MalformedError
from spanward_collector.receivers.ingress import InternalError, TooLargeError
from spanward_collector.service.gateway import Gateway
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.wire import Envelope
from spanward_processors.scrubbing.jobs import WITHHELD, ScrubJob, ScrubResult
from spanward_processors.scrubbing.phrases import is_distinctive
from spanward_processors.scrubbing.rules import FAILED, OVERFLOW, TOO_DEEP, TOO_LARGE, TOO_SLOW

_TOOL, _RESULT = "gen_ai.tool.name", "gen_ai.tool.call.result"
_LIMITS = {(rule.type, rule.name) for rule in (TOO_LARGE, TOO_DEEP, TOO_SLOW)}
_WIDEST_CHARACTER_BYTES = 6  # as a JSON escape
_BYTES_BESIDE_TEXT = 2 << 20
_LONGEST_NAME = 200
_MOST_KNOWN = 2000
_MARKER = re.compile(r"<[A-Z0-9_]{1,40}(:[0-9a-f]{1,64})?>")


class _Question(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    tool: str = ""
    known: dict[str, str] = {}
    """What earlier answers for the same run gave as `learned`."""


def check_size(gateway: Gateway, size: int) -> None:
    """Stops a body that cannot hold a text within `scrub.max_size`, before the event loop has to parse it."""
    if size > _WIDEST_CHARACTER_BYTES * gateway.policy.scrub.max_size + _BYTES_BESIDE_TEXT:
        raise _past_limit(TOO_LARGE.name)


async def screen(gateway: Gateway, body: bytes) -> bytes:
    """From the request's JSON to the answer's."""
    question = _question(body)
    if len(question.text) > gateway.policy.scrub.max_size:
        raise _past_limit(TOO_LARGE.name)
    scrubbed = await gateway.scrubber.screen(_job(question))
    removals = scrubbed.removals[0]
    for kind, rule, _ in removals:
        if (kind, rule) in _LIMITS:
            raise _past_limit(rule)
        if kind in (WITHHELD, FAILED.type):
            raise InternalError("the scrubber failed on this text")
    text = _text_in(scrubbed)
    found = [
        {"type": kind, "rule": rule, "count": count}
        for kind, rule, count in removals
        if text != question.text and not kind.startswith("UNSCRUBBED_")
    ]
    learned = sorted(scrubbed.learned.keys() - {OVERFLOW}, key=len)[: _MOST_KNOWN - len(question.known)]
    return msgspec.json.encode(
        {"text": text, "found": found, "learned": {one: scrubbed.learned[one] for one in learned}}
    )


class _Unparsed(msgspec.Struct):
    known: msgspec.Raw = msgspec.Raw()


def _question(body: bytes) -> _Question:
    try:
        if len(msgspec.json.decode(body, type=_Unparsed).known) > _BYTES_BESIDE_TEXT:
            raise TooLargeError(f"known is larger than {_BYTES_BESIDE_TEXT:,} bytes")
        question = msgspec.json.decode(body, type=_Question)
    except (ValueError, RecursionError):  # the parser's own message may quote the body
        raise MalformedError('the body must be JSON in UTF-8: {"text": "...", "tool": "...", "known": {}}') from None
    if len(question.tool) > _LONGEST_NAME:
        raise MalformedError(f"tool may be at most {_LONGEST_NAME} characters")
    known = question.known
    if len(known) > _MOST_KNOWN or not all(
        is_distinctive(value) and _MARKER.fullmatch(marker) for value, marker in known.items()
    ):
        raise MalformedError("known must hold only what earlier answers gave as learned")
    return question


def _job(question: _Question) -> ScrubJob:
    values = {_TOOL: question.tool, _RESULT: question.text}
    span = Span(attributes=[KeyValue(key=key, value=AnyValue(string_value=text)) for key, text in values.items()])
    return ScrubJob([(Signal.TRACES, Envelope().wrap([span.SerializeToString()]))], question.known, is_for_a_model=True)


def _text_in(scrubbed: ScrubResult) -> str:
    """Empty if a rule has removed the whole attribute."""
    (span,) = spans_in(ExportTraceServiceRequest.FromString(scrubbed.requests[0]))
    return next((one.value.string_value for one in span.attributes if one.key == _RESULT), "")


def _past_limit(key: str) -> TooLargeError:
    return TooLargeError(f"the text is past scrub.{key}")
