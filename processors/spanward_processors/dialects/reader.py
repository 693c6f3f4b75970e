"""Reads a span or a log record into facts, and leaves its metadata copy behind in the same pass."""

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.dialects import guardrails, messages, tools
from spanward_processors.dialects.attributes import AttributeReader, Found
from spanward_processors.dialects.keys import KIND_FIELDS, KINDS, Kind
from spanward_processors.facts import NO_USAGE, Facts, ModelCall, Origin, ToolCall, Total, Usage
from spanward_processors.matching import AGENT, SPAN_NAME
from spanward_processors.sampling import explicit_randomness
from spanward_processors.values import count, decoded, plain, structured, text

_INFERENCE_EVENT = "gen_ai.client.inference.operation.details"
_LONGEST_NAME = 200
_ERROR = Status.STATUS_CODE_ERROR
_COMMON_FIELDS = guardrails.FIELDS | {"user", "end_user", "conversation"}
_USAGE_FIELDS = frozenset({"input_tokens", "output_tokens", "total_tokens"})

Events = dict[str, Found]
_NO_EVENTS: Events = {}
_NOTHING: Found = {}


class Reader:
    def __init__(self, attributes: AttributeReader) -> None:
        self._attributes = attributes

    def read_span(self, span: Span, origin: Origin, *, with_mentions: bool = True) -> Facts:
        """Prunes `span` to its metadata. Messages are costly to read, and needless where tool spans have content."""
        status, outcomes = span.status, [*origin.outcomes]
        facts = Facts(
            span.span_id, span.parent_span_id, span.name, span.start_time_unix_nano, span.end_time_unix_nano,
            status.code == _ERROR, origin.subjects,
        )  # fmt: skip
        found = self._attributes.take(span.attributes, outcomes)
        events = self._read_events(span, facts) if span.events else _NO_EVENTS
        if span.links:
            for link in span.links:
                self._attributes.take(link.attributes, [])
        if status_message := status.message:
            status.message = ""
        span.DiscardUnknownFields()  # they could hold anything
        if span.trace_state:
            facts.randomness = explicit_randomness(span.trace_state)

        kind = _kind_of(found)
        if kind == "model":
            facts.model_call = _model_call(facts, found, origin)
            if with_mentions or "finish_reason" not in found:
                _read_messages(facts, found | events[_INFERENCE_EVENT] if _INFERENCE_EVENT in events else found)
        elif kind == "tool":
            facts.tool_call = _tool_call(facts, found, events, status_message, origin)
            facts.failed = facts.tool_call.error is not None
        elif kind == "guardrail":
            facts.guardrail |= facts.failed or guardrails.output_reports_hit(found)
        elif kind != "lookup" and not _USAGE_FIELDS.isdisjoint(found):
            facts.total = Total(facts.span_id, _model(found), _usage(found))
        if facts.failed:
            facts.failed = facts.name != "spanward.abort"  # another gateway's, and no error of the run's own
            facts.guardrail |= _was_refused(kind, found | events.get("exception", {}), status_message)

        if not _COMMON_FIELDS.isdisjoint(found):
            _read_common(facts, found)
        if self._attributes.watched:
            outcomes += self._attributes.judge(SPAN_NAME, facts.name)
            if agent := text(found.get("agent")) or (kind == "agent" and facts.name):
                outcomes += self._attributes.judge(AGENT, agent)
            facts.outcomes = tuple(outcomes)
        return facts

    def read_log(self, log: LogRecord, origin: Origin) -> Facts:
        """Prunes the attributes of `log`."""
        at = log.time_unix_nano or log.observed_time_unix_nano
        facts = Facts(start=at, end=at, subjects=origin.subjects)
        found = self._attributes.take(log.attributes, [])
        _read_common(facts, found)
        event = log.event_name or text(found.get("event"))
        if event == _INFERENCE_EVENT:
            _read_messages(facts, found)
            identity = text(found.get("response_id")).encode() or log.span_id + at.to_bytes(8)
            facts.total = Total(identity, _model(found), _usage(found), is_call="error_type" not in found)
        elif event in ("gen_ai.choice", "gen_ai.tool.message"):
            match body := decoded(plain(log.body)):
                case {"message": answer}:
                    facts.mentions = (*messages.requested_calls(answer, at),)
                case {"content": content}:
                    facts.mentions = (*messages.tool_message(body.get("id") or body.get("tool_call_id"), content, at),)
            facts.guardrail |= messages.any_filtered(body)
        return facts

    def _read_events(self, span: Span, facts: Facts) -> Events:
        events: Events = {}
        for event in span.events[:]:
            found = events[event.name] = self._attributes.take(event.attributes, [])
            if not guardrails.FIELDS.isdisjoint(found):
                facts.guardrail |= guardrails.reports_hit(found)
        return events


def _kind_of(found: Found) -> Kind:
    for field in KIND_FIELDS:
        if field in found and (kind := KINDS.get((field, found[field].value.string_value.lower()))):
            return kind
    # Older instrumentations name no operation.
    if "tool" in found:
        return "tool"
    if "agent" in found and "response_id" not in found and "finish_reason" not in found:
        return "agent"
    has_model = "request_model" in found or "response_model" in found
    has_answer = "response_id" in found or not _USAGE_FIELDS.isdisjoint(found)
    # Only attempts that failed have a span. The call round them speaks for the one that answered.
    was_sent = "provider" in found and "attempt" not in found
    return "model" if has_model and (has_answer or was_sent) else "other"


def subjects_in(found: Found) -> tuple[str, ...]:
    """The people that the data is about."""
    return tuple(filter(None, (text(found.get("user")), text(found.get("end_user")))))


def _read_common(facts: Facts, found: Found) -> None:
    facts.guardrail |= guardrails.reports_hit(found)
    if "user" in found or "end_user" in found:
        facts.subjects += subjects_in(found)
    if "conversation" in found:
        facts.conversation = text(found["conversation"])[:_LONGEST_NAME]


def _model(found: Found) -> str:
    return text(found.get("request_model") or found.get("response_model"))[:_LONGEST_NAME]


def _usage(found: Found) -> Usage:
    spent, answered = count(found.get("input_tokens")), count(found.get("output_tokens"))
    spent = spent or max(count(found.get("total_tokens")) - answered, 0)
    if not (spent or answered):
        return NO_USAGE
    cached = count(found["cached_tokens"]) if "cached_tokens" in found else 0
    # Some providers leave cache reads out of the input count, against the convention.
    return Usage(spent + cached if cached > spent else spent, answered, cached)


def _model_call(facts: Facts, found: Found, origin: Origin) -> ModelCall:
    usage, response_id = _usage(found), text(found.get("response_id"))[:_LONGEST_NAME]
    answered = usage.output > 0 or not (facts.failed or text(found.get("error_type")))
    return ModelCall(
        facts.span_id, facts.parent_id, facts.start, facts.end,
        origin.scope, facts.name[:_LONGEST_NAME], origin.service, _model(found), response_id, usage, answered,
    )  # fmt: skip


def _read_messages(facts: Facts, found: Found) -> None:
    if "output_messages" in found:
        answers = structured(found["output_messages"])
        facts.guardrail |= messages.any_filtered(answers)
        facts.mentions += (*messages.requested_calls(answers, facts.start),)
    if "input_messages" in found:
        facts.mentions += (*messages.returned_results(structured(found["input_messages"]), facts.start),)


def _tool_call(facts: Facts, found: Found, events: Events, status_message: str, origin: Origin) -> ToolCall:
    asked, answered = events.get("gen_ai.tool.message", _NOTHING), events.get("gen_ai.choice", _NOTHING)
    arguments = text(found.get("arguments") or found.get("input") or asked.get("content"))
    recorded = found.get("result") or found.get("output") or answered.get("message")
    result, reported = tools.unwrap_result(structured(recorded))
    error = None
    if (
        facts.failed
        or reported
        or ("error_type" in found and text(found["error_type"]))
        or ("tool_status" in found and text(found["tool_status"]).lower() in ("error", "failure", "failed"))
        or tools.is_error_shaped(result)
    ):
        exception = events.get("exception", found)
        error = text(exception.get("error_message")) or status_message or tools.error_in(result)
        error = (error or text((exception | found).get("error_type")))[: tools.LONGEST_TEXT]
    name = (text(found.get("tool") or found.get("entity")) or facts.name)[:_LONGEST_NAME]
    call_id = text(found.get("call_id"))[:_LONGEST_NAME]
    return ToolCall(
        facts.span_id, facts.parent_id, facts.start, facts.end, (origin.scope,),
        name, call_id, tools.arguments_in(arguments), tools.result_hash(result), error,
    )  # fmt: skip


def _was_refused(kind: Kind, found: Found, status_message: str) -> bool:
    error = text(found.get("error_type"))
    if kind == "model":
        error += " " + (text(found.get("error_message")) or status_message)[: tools.LONGEST_TEXT]
    return guardrails.is_refusal(error)
