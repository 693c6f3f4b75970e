"""One run or several as a conversation: each message once, and each turn with the tool calls that it asked for."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from spanward_collector.console.parameters import Conversation, PageOfEntries
from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.listing import row
from spanward_collector.console.views.messages import described_message, error_of, tool_content
from spanward_collector.console.views.open_index import open_index
from spanward_collector.console.views.sources import Live, Sources
from spanward_collector.console.views.stored import AgentSpans, load_run
from spanward_collector.console.views.values import Json, shortened
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_processors.conventions.info import ToolCall
from spanward_processors.conventions.messages import Message, Part
from spanward_processors.conventions.tools import canonical_arguments
from spanward_processors.otlp.values import decoded
from spanward_processors.run.turns import Turn

_LONGEST_TEXT, _MOST_RUNS, _SIDE_BY_SIDE = 20_000, 1000, 8
_OF_TOOLS = ("tool_call", "tool_result")


def of_run(sources: Sources, trace_id: bytes, live: Live | None, page: PageOfEntries) -> Json:
    return _page(_Reader().entries(load_run(sources, trace_id, live).spans, trace_id), page)


def of_runs(sources: Sources, asked: Conversation) -> Json:
    found = find_runs(sources.folder, Query({"conversation": asked.id}), _MOST_RUNS, None, open_index(sources).runs)
    if not found:
        raise RefusalError(404, "this gateway has no run of that conversation")

    def entries() -> Iterator[Json]:
        reader = _Reader()
        for listed in reversed(found):
            spans = None
            with suppress(RefusalError):  # it is open, and nothing of it has been scrubbed
                spans = load_run(sources, listed.entry.trace_id, None).spans
            is_full = bool(spans and any(step.is_full for step in spans.steps.values()))
            yield {"kind": "run", "has_payloads": is_full, **row(listed)}
            yield from reader.entries(spans, listed.entry.trace_id) if spans else ()

    ours = [one.entry for one in found if one.entry.currency in ("", sources.policy.currency)]
    return _page(entries(), asked) | {
        "runs": len(found),
        "is_partial": len(found) == _MOST_RUNS,
        "turns": sum(one.entry.turns or 0 for one in found),
        "tokens": sum(one.entry.tokens for one in found),
        "min_cost": (cost := round(sum(entry.min_cost for entry in ours), 9)),
        "cost": cost if len(ours) == len(found) and all(entry.cost is not None for entry in ours) else None,
        "currency": sources.policy.currency,
    }


def _page(entries: Iterable[Json], page: PageOfEntries) -> Json:
    end = page.after + page.limit
    found = list(islice(entries, page.after, end + 1))
    return {"entries": found[: page.limit], "next": end if len(found) > page.limit else None}


class _Reader:
    """Every prompt repeats the history. A part is new if its prompt has it more often than any before."""

    def __init__(self) -> None:
        self._seen = Counter[Hashable]()

    def entries(self, spans: AgentSpans, trace_id: bytes) -> Iterator[Json]:
        calls, number = _calls_by_turn(spans), 0
        if early := calls.get(-1):
            yield {"kind": "calls", "trace_id": trace_id.hex(), "calls": _described_calls(spans, early, [])}
        for index, turn in enumerate(spans.turns):
            sent, answered = spans.exchange_of(turn)
            for message in self._news(sent, answered, opens_run=index == 0):
                yield {"kind": "message", **described_message(message, _LONGEST_TEXT)}
            number += turn.answered
            yield {
                "kind": "turn",
                "trace_id": trace_id.hex(),
                "number": number if turn.answered else None,
                **_described_turn(spans, turn, answered, calls.get(index, [])),
            }

    def _news(self, sent: list[Message], answered: list[Message], *, opens_run: bool) -> list[Message]:
        here, news = Counter[Hashable](), []
        for message in sent:
            parts = []
            for part in message.parts:
                here[key := _key(message, part)] += 1
                # A run starts with a message even if it has been said before, which a prompt with no history hides.
                is_opening = opens_run and message is sent[-1] and message.role == "user"
                is_folded = part.kind in _OF_TOOLS and not opens_run
                if (here[key] > self._seen[key] or is_opening) and not is_folded:
                    parts.append(part)
            if parts:
                news.append(message._replace(parts=parts))
        here.update(_key(message, part) for message in answered for part in message.parts)
        for key, count in here.items():
            self._seen[key] = max(count, self._seen[key])
        return news


def _key(message: Message, part: Part) -> Hashable:
    if part.kind == "tool_call":
        return part.kind, part.name, canonical_arguments(decoded(part.value))
    return message.role, hash(shortened(part.value, _LONGEST_TEXT).strip())


def _calls_by_turn(spans: AgentSpans) -> dict[int, list[ToolCall]]:
    """A call belongs to the latest turn before it that can have asked for it, and to -1 if there is none."""
    by_turn: dict[int, list[ToolCall]] = {}
    for call in spans.recounted.tally.spending.tool_calls.in_order:
        index = bisect_left(spans.turns, call.start, key=lambda turn: turn.start) - 1
        if index > 0 and spans.turns[index - 1].end > spans.turns[index].start:  # agents work side by side
            asking = (
                at for at in range(index, max(index - _SIDE_BY_SIDE, -1), -1) if _asks(spans, spans.turns[at], call)
            )
            index = next(asking, index)
        by_turn.setdefault(index, []).append(call)
    return by_turn


def _asks(spans: AgentSpans, turn: Turn, call: ToolCall) -> bool:
    parts = (part for message in spans.exchange_of(turn).output for part in message.parts)
    return bool(call.call_id) and any(part.call_id == call.call_id for part in parts)


def _described_turn(spans: AgentSpans, turn: Turn, answered: list[Message], calls: list[ToolCall]) -> Json:
    span_id, parts = spans.main_span(turn), [part for message in answered for part in message.parts]
    said = Message("assistant", [part for part in parts if part.kind != "tool_call" and part.value != ""])
    asked = {part.call_id or id(part): part for part in parts if part.kind == "tool_call"}
    step, usage = spans.steps.get(span_id), turn.usage
    return {
        "span_id": span_id.hex(),
        "agent": turn.agent or None,
        "model": turn.consumer[1] or None,
        "input_tokens": usage.input if usage.tokens else None,
        "output_tokens": usage.output if usage.tokens else None,
        "cost": usage.known_cost if usage.tokens else None,
        "error": step and error_of(step, spans.info[span_id], _LONGEST_TEXT),
        "parts": described_message(said, _LONGEST_TEXT)["parts"],
        "calls": _described_calls(spans, calls, list(asked.values())),
    }


def _described_calls(spans: AgentSpans, calls: list[ToolCall], asked: list[Part]) -> list[Json]:
    """Also those that the model asked for, and of whose running there is no sign."""
    described = []
    for call in calls:
        content = tool_content(spans, call, _LONGEST_TEXT)
        alike = [part for part in asked if part.name == call.name or (call.call_id and part.call_id == call.call_id)]
        if request := next((part for part in alike if part.call_id == call.call_id), next(iter(alike), None)):
            asked.remove(request)
            content["arguments"] = content["arguments"] or shortened(request.value, _LONGEST_TEXT) or None
        described.append({"tool": call.name, "span_id": call.span_id.hex(), **content})
    unrun = dict.fromkeys(("span_id", "result", "error"))
    for part in asked:
        described.append(
            {"tool": shortened(part.name, 200), "arguments": shortened(part.value, _LONGEST_TEXT), **unrun}
        )
    return described
