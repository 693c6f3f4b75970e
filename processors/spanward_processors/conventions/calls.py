"""Reads the span of a model call or a tool call, and why a span failed."""

import re

from spanward_processors.base.effort import spend
from spanward_processors.base.matching import Patterns, matches
from spanward_processors.conventions import guardrails, tools
from spanward_processors.conventions.attributes import Found, Layout
from spanward_processors.conventions.info import NO_USAGE, ModelCall, SpanInfo, ToolCall, ToolContent
from spanward_processors.conventions.labels import Labels, asks_for_tools, name_in
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.conventions.usage import usage_in_response, usage_of
from spanward_processors.otlp.values import as_text, structured, text

Events = dict[str, Found]
"""Of a span, by name."""

_NOTHING: Found = {}
_FINISH_REASON = re.compile(rb"""[rR]eason["']: ?["']([\w-]+)""")
_FINISH_REASON_KEYS = (
    b'"finish_', b"'finish_", b'"stop_', b'"finish', b'"stop', b'"block_', b'"block',
    b'"incomplete_details":{"', b'"incomplete_details": {"',
)  # fmt: skip
_THROTTLED = re.compile(
    r"(?<![\w.,-])429(?![\w-]|[.,]\d)|rate.?limit|too.?many.?requests|throttl|resource.?exhausted", re.I
)
_EXCEPTION_NAME = re.compile(r"(?:\w+\.)*(\w+)(?:[:(]|\Z)")
_VARIES = re.compile(r"^(?!\W*[45]\d\d\W*\Z).*[\d@]")
_OPERATION = re.compile(r".*(?:tools/call|execute_tool) ?")


def read_model_call(info: SpanInfo, layout: Layout, found: Found, labels: Labels) -> ModelCall:
    usage, model, response_id = usage_of(found), labels.model, text(found.get("response_id"))[:LONGEST_NAME]
    response, wants_tools = found.get("output_messages") or found.get("output"), labels.asks_for_tools
    has_answer = "finish_reason" in found or "output_messages" in found or "output_messages" in layout.spread
    if response and "finish_reason" not in found:
        for reason in finish_reasons_in(response):
            info.guardrail |= guardrails.is_filtered(reason)
            has_answer, wants_tools = True, wants_tools or asks_for_tools(reason)
    if response and usage == NO_USAGE and b"sage" in response:
        usage, named = usage_in_response(structured(response))
        model = model or named[:LONGEST_NAME]
    info.failed = (
        info.failed or labels.reports_failure or ("error_message" in found and bool(text(found["error_message"])))
    )
    answered = labels.kind == "model" and (usage.output > 0 or not info.failed)
    shows_nothing = answered and usage == NO_USAGE and not has_answer
    may_be_poll = shows_nothing and "input_messages" not in found and "input_messages" not in layout.spread
    return ModelCall(
        info.span_id, info.parent_id, info.start, info.end,
        info.origin.scope, info.name[:LONGEST_NAME], info.origin.service, model, response_id, usage, answered,
        labels.agent, labels.deployment, labels.served_by,
        shows_nothing and not response_id, wants_tools, may_be_poll, labels.provider,
    )  # fmt: skip


def finish_reasons_in(response: bytes) -> list[str]:
    """Found without parsing the response. In the model's own text the quotes would be escaped."""
    spend((count := response.count(b"eason")) / 4)
    found = _FINISH_REASON.finditer(response) if count else ()
    return [one[1].decode() for one in found if response.endswith(_FINISH_REASON_KEYS, 0, one.start())]


def read_tool_call(
    info: SpanInfo, found: Found, labels: Labels, events: Events, status_message: str, *, with_content: bool
) -> ToolCall:
    arguments, recorded = found.get("arguments") or found.get("input"), found.get("result") or found.get("output")
    if events:
        arguments = arguments or events.get("gen_ai.tool.message", _NOTHING).get("content")
        recorded = recorded or events.get("gen_ai.choice", _NOTHING).get("message")
    result, reported = tools.unwrap_result(structured(recorded))
    reported = reported or ("outcome" in found and tools.is_error_shaped(structured(found["outcome"])))
    error = None
    if info.failed or reported or labels.reports_failure or tools.is_error_shaped(result):
        exception = events.get("exception", found)
        error = text(exception.get("error_message")) or status_message or tools.error_in(result)
        error = (error or text((exception | found).get("error_type"))).partition("\n\nTraceback")[0][
            : tools.LONGEST_TEXT
        ]
        info.failed = True
    call = ToolCall(
        info.span_id, info.parent_id, info.start, info.end, (info.origin.scope,),
        labels.tool or _OPERATION.sub("", info.name[:LONGEST_NAME]), text(found.get("call_id"))[:LONGEST_NAME],
        tools.arguments_in(text(arguments)), tools.comparable(result), error, info.origin.service, labels.agent,
        labels.kind == "tool_part",
    )  # fmt: skip
    if call.result == b"{}" == call.arguments:  # as LangSmith and Google ADK write them when content is off
        call.arguments = call.result = None
    if with_content:
        info.content = ToolContent(call, text(arguments), as_text(result) if error is None else "")
    return call


def read_failure(info: SpanInfo, found: Found, status_message: str, pauses: Patterns) -> None:
    error = kind = text(found.get("error_type"))[: tools.LONGEST_TEXT]
    message = (text(found.get("error_message")) or status_message)[: tools.LONGEST_TEXT]
    names = (_EXCEPTION_NAME.match(one[:LONGEST_NAME]) for one in (error, message, status_message))
    if any(name and matches(pauses, name[1]) for name in names):
        info.failed = False
        if call := info.tool_call:
            call.error = call.result = None
        return
    if model_call := info.model_call:
        error += " " + message
        is_throttled = _THROTTLED.search(f"{name_in(found.get('http_status'))} {error}")
        model_call.was_throttled = not model_call.answered and bool(is_throttled)
    if info.failed:
        info.failed = info.name != "spanward.abort"  # another gateway's, and no error of the run's own
        info.guardrail |= guardrails.is_refusal(error)
        if call := info.tool_call:
            info.error = error_hash(call.name, call.error or "")
        else:
            info.error = error_hash(info.name, f"{kind} {message}")


def error_hash(where: str, what: str) -> int:
    """Without the words that hold ids, times and counts. A status code is part of the error."""
    words = f"{where[:LONGEST_NAME]} {what[: tools.LONGEST_TEXT]}".split()
    return hash(tuple([word for word in words if not _VARIES.search(word)]))
