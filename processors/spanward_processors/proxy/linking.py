"""Finds the run of a request: by the reply that it answers, and by whether the agent or a person goes on."""

import hashlib
import heapq
import re
import secrets
from typing import NamedTuple

from msgspec.structs import replace

from spanward_processors.conventions.info import Pairs
from spanward_processors.conventions.messages import Message, Part
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.conventions.tools import canonical_arguments
from spanward_processors.otlp.values import as_text, decoded
from spanward_processors.proxy.api import Reply
from spanward_processors.proxy.links import Answer, Claim, Put
from spanward_processors.proxy.requests import Request, abridged
from spanward_processors.run.message_calls import SHORTEST_UNIQUE_ID
from spanward_processors.run.records import Link

_SECONDS_TO_ANSWER, _SECONDS_TO_USE_SUMMARY = 86400, 600
_MOST_CALLS = 64
_SHORTEST_TELLING_TEXT, _END_OF_AN_ACTION = 100, 60
_SHORTEST_LINE, _LINES_OF_A_SUMMARY, _LINES_OF_A_REQUEST = 20, 4, 200
_FINAL = re.compile(r"final.?(answer|result)|structured.?output", re.I)
_ASKS_FOR_SUMMARY = re.compile(r"summar|compaction", re.I)
_NOT_IN_AN_ID = re.compile(r"[\W_]")
"""Agents replace these to suit a provider."""


class Names(NamedTuple):
    """What a request says of its sender. Any may be empty."""

    service: str = ""
    user: str = ""
    conversation: str = ""
    agent: str = ""
    attributes: Pairs = ()


class Parent(NamedTuple):
    """From a `traceparent`."""

    trace_id: bytes
    span_id: bytes


def claims_of(request: Request, names: Names) -> list[Claim]:
    """The ways to look for the reply that the request answers, the surest first."""
    answer = Answer(
        task=_digest(request.task),
        before=_digest_of(request.before),
        place=request.place,
        own=_digest(request.task, str(request.items), *map(_contents, request.after)),
        said=_digest(request.said),
    )
    calls = _first_and_last([part for part in request.answered if part.kind == "tool_call"])
    ids = [request.previous_response_id, *(call.call_id for call in calls or request.results[:_MOST_CALLS])]
    claims = [Claim(key, answer, is_unique=True) for key in map(_key_of_id, ids) if key]
    if request.previous_response_id and not claims:
        claims.append(Claim(_key(names, request.previous_response_id), answer, is_unique=False))
    claims += [Claim(_key_of_call(call, names), answer, is_unique=False) for call in calls]
    if not calls and request.stops_for_tools:
        # The result may be in a message of its own, in the model's, or with all else in one prompt.
        text = "\n".join([_text_of(request.answered), *map(_contents, request.after)])
        claims.append(Claim(_key_of_action(text.rpartition("\nObservation")[0], names), answer, is_unique=False))
    if not calls and (text := _text_of(request.answered)):
        claims.append(Claim(_key_of_text(text, answer.before, names), answer, is_unique=False))
    elif not request.answered and not request.previous_response_id:
        lines = _longest_lines("\n".join(map(_contents, request.after)), _LINES_OF_A_REQUEST)
        claims += [Claim(_key(names), replace(answer, lines=lines), is_unique=False)] if lines else []
    return claims


def continues(request: Request, link: Link) -> bool:
    """False where the request brings a new message from the person. The link is as it was before the request."""
    said = request.said
    if link.lines:  # it starts again from a summary
        return True
    if link.is_final:  # a tool may have given the final answer, and then has a result
        return not (said if request.results else any(message.role == "user" for message in request.after))
    if not said:
        return True
    if link.answer:  # only a retry has the words of the request that answered before
        return _digest(said) == link.said and (link.is_refused or _are_agents_words(request, link))
    return _are_agents_words(request, link)


def _are_agents_words(request: Request, link: Link) -> bool:
    """Some agents add words of their own after the tools' results."""
    return (
        not link.tools
        or request.is_said_with_results
        or request.is_said_before
        or link.had_words
        or _ASKS_FOR_SUMMARY.search(request.said) is not None
    )


def next_link(
    request: Request, answered: Link | None, parent: Parent | None, names: Names, now: float
) -> tuple[Link, bool]:
    """The start of the link for the reply to come, and whether that continues the run of the reply answered.

    It does so even under another `traceparent`: an agent with no span round its loop has a new trace for each call.
    """
    is_continued = answered is not None and continues(request, answered)
    if answered and is_continued:
        run = answered.trace_id, answered.agent_span_id, answered.parent_id, answered.run_started_at
    else:
        trace_id, parent_id = parent or (secrets.token_bytes(16), b"")
        run = trace_id, secrets.token_bytes(8), parent_id, now
    # A trace's own spans name its conversation, and must not find the name taken.
    conversation = names.conversation or (answered.conversation if answered else "" if parent else run[0].hex())
    link = Link(
        now, secrets.token_bytes(8), *run, conversation, task=_digest(request.task), items=request.items,
        last=_digest_of(request.after[-1] if request.after else None), had_words=bool(request.results and request.said),
    )  # fmt: skip
    return link, is_continued


def is_final(request: Request, reply: Reply) -> bool:
    """Whether the reply ends its run, as far as can be told."""
    if calls := reply.calls:
        return request.forces_a_tool or all(_FINAL.fullmatch(call.name) for call in calls)
    if request.stops_for_tools:
        return _FINAL.search(reply.text) is not None
    return reply.finish_reason != "pause_turn"


def is_summary(request: Request, reply: Reply) -> bool:
    """Whether the agent has had its history summarised in the middle of its work."""
    return bool(request.results and not reply.calls and _ASKS_FOR_SUMMARY.search(request.said))


def puts_of(request: Request, reply: Reply, link: Link, names: Names, now: float, *, by_id: bool) -> list[Put]:
    """The reply's link under each key that its answer may give. `by_id` is for an API that keeps the history itself."""
    tools = {call.call_id[:LONGEST_NAME]: call.name[:LONGEST_NAME] for call in reply.calls[:_MOST_CALLS]}
    link = replace(link, at=now, until=now + _SECONDS_TO_ANSWER, tools=tools, is_final=is_final(request, reply))
    keys = [_key_of_id(call.call_id) or _key_of_call(call, names) for call in _first_and_last(reply.calls)]
    if not keys and (text := _text_of(reply.parts)):
        keys.append(_key_of_text(text, link.last, names))
        keys += [_key_of_action(text, names)] if request.stops_for_tools and not link.is_final else []
    if by_id and reply.id:
        keys.append(_key_of_id(reply.id) or _key(names, reply.id))
    puts = [Put(key, link) for key in dict.fromkeys(keys)]
    if is_summary(request, reply) and (lines := _summary_lines(reply.text)):
        puts.append(Put(_key(names), replace(link, lines=lines, until=now + _SECONDS_TO_USE_SUMMARY)))
    return puts


def _first_and_last(calls: list[Part]) -> list[Part]:
    """An agent may drop some parallel calls from its history, or give each a message of its own."""
    return calls[:1] + calls[1:][-1:]


def _key_of_id(name: str) -> bytes:
    """Empty for an id such as `call_0`."""
    is_unique = len(name) >= SHORTEST_UNIQUE_ID and len(set(name[-8:])) > 2 and not re.search(r"[:._-]\d{1,3}\Z", name)
    return _key(Names(), "id", _NOT_IN_AN_ID.sub("", name)) if is_unique else b""


def _key_of_call(call: Part, names: Names) -> bytes:
    return _key(names, call.name, (canonical_arguments(decoded(call.value)) or b"{}").decode())


def _key_of_text(text: str, before: int, names: Names) -> bytes:
    """Many replies say "Yes", and so may an example in a prompt, so a short one is known by its question too."""
    return _key(names, text, str(before) if len(text) < _SHORTEST_TELLING_TEXT else "")


def _key_of_action(text: str, names: Names) -> bytes:
    """For a call in plain text. Only the end of its last line counts, since an agent may put words before it."""
    return _key(names, "action", text.rstrip()[-_END_OF_AN_ACTION:].rpartition("\n")[2])


def _key(names: Names, *texts: str) -> bytes:
    """As long as a trace id, so that it has an owner among several gateways in the same way."""
    return _hash(16, "link", names.service, names.user, names.conversation, *texts)


def _summary_lines(summary: str) -> tuple[int, ...]:
    """From both halves, since an agent may drop the model's analysis that comes first."""
    middle = summary.find("\n", len(summary) // 2) + 1
    return _longest_lines(summary[:middle], _LINES_OF_A_SUMMARY) + _longest_lines(summary[middle:], _LINES_OF_A_SUMMARY)


def _longest_lines(text: str, most: int) -> tuple[int, ...]:
    """Each is known by its end, since an agent may put a label before the first."""
    lines = [line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE]
    return tuple(_digest(line[-2 * _SHORTEST_LINE :]) for line in heapq.nlargest(most, lines, key=len))


def _text_of(parts: list[Part]) -> str:
    return abridged("".join(part.value for part in parts if part.kind == "text").strip())


def _contents(message: Message) -> str:
    """Without the marks for caching, which an agent moves along its history."""
    results = [part.value for part in message.parts if part.kind == "tool_result"]
    blocks = [block for result in results for block in (result if isinstance(result, list) else [result])]
    texts = [as_text(block.get("text") if isinstance(block, dict) else block) for block in blocks]
    return "".join(map(abridged, [*texts, message.text]))


def _digest_of(message: Message | None) -> int:
    return _digest(_contents(message).strip()) if message else 0


def _digest(*texts: str) -> int:
    return int.from_bytes(_hash(7, *texts)) if any(texts) else 0


def _hash(size: int, *texts: str) -> bytes:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=size).digest()
