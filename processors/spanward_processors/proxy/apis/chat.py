"""OpenAI's Chat Completions, which most other servers also speak."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec
import orjson

from spanward_processors.conventions.messages import Part, read_messages
from spanward_processors.conventions.usage import cost_in, counts_in
from spanward_processors.otlp.values import as_count, as_text
from spanward_processors.proxy.api import Api, Pieces, Reply, Stream, failure_in
from spanward_processors.proxy.bodies import Json, UnreadableError, as_list, as_object, as_string

_TEXT_KEYS = ("reasoning", "reasoning_content", "content", "refusal")


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: Pieces = field(default_factory=Pieces)

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Some servers give every call the index 0 and one id, and others repeat a call's name in each chunk."""
        begins_again = arguments.startswith("{") and self.arguments.ends_with(b"}")
        return bool(name and self.name) and (name != self.name or call_id not in ("", self.id) or begins_again)


class _Choice:
    def __init__(self) -> None:
        self.finish_reason = ""
        self._texts = defaultdict[str, Pieces](Pieces)
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}

    def add(self, choice: Json) -> None:
        delta = as_object(choice.get("delta"))
        for key in _TEXT_KEYS:
            if delta.get(key):
                self._texts[key].add(delta[key])
        for call in as_list(delta.get("tool_calls")):
            self._add_to_call(as_object(call))
        if delta.get("function_call"):
            self._add_to_call({"function": delta["function_call"]})
        self.finish_reason = as_string(choice.get("finish_reason")) or self.finish_reason

    def whole(self) -> Json:
        calls = [{"id": call.id, "name": call.name, "arguments": str(call.arguments)} for call in self._calls]
        message = {key: str(text) for key, text in self._texts.items()} | {"tool_calls": calls}
        return {"message": message, "finish_reason": self.finish_reason}

    def _add_to_call(self, delta: Json) -> None:
        index, call_id = as_count(delta.get("index")), as_string(delta.get("id"))
        function, call = as_object(delta.get("function") or delta.get("custom")), self._by_index.get(index)
        name, arguments = as_string(function.get("name")), as_text(function.get("arguments", function.get("input")))
        if not call or call.is_followed_by(call_id, name, arguments):
            self._calls.append(call := _Call(call_id))
            self._by_index[index] = call
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.add(arguments)


class _Chunks(Stream):
    def __init__(self) -> None:
        self._body: Json = {}
        self._choices = defaultdict[int, _Choice](_Choice)

    def add(self, event: Json) -> None:
        for key in ("id", "model", "usage", "error"):
            if event.get(key):
                self._body[key] = event[key]
        for choice in map(as_object, as_list(event.get("choices"))):
            self._choices[as_count(choice.get("index"))].add(choice)
        if event.get("choices"):
            self.is_complete = all(choice.finish_reason for choice in self._choices.values())
        elif event.get("usage"):
            self.is_complete = True
        self.has_ended = "error" in self._body

    def whole(self) -> Json:
        return self._body | {"choices": [self._choices[index].whole() for index in sorted(self._choices)]}


class ChatCompletions(Api):
    provider, stream = "openai", _Chunks

    def read_reply(self, body: Json) -> Reply:
        if not isinstance(body.get("choices"), list) and not body.get("error"):
            raise UnreadableError("it has no choices")
        reply, *others = [_read_choice(as_object(one)) for one in as_list(body.get("choices"))] or [Reply()]
        usage = as_object(body.get("usage"))
        reply.id, reply.model, reply.other_choices = as_string(body.get("id")), as_string(body.get("model")), others
        reply.tokens, reply.cost = counts_in(usage), cost_in(usage.get("cost"))
        reply.failure = failure_in(body["error"], "error") if body.get("error") else None
        return reply


def _read_choice(choice: Json) -> Reply:
    message = as_object(choice.get("message"))
    parts = [part for one in read_messages(message | {"role": "assistant"}, "") for part in one.parts]
    if reasoning := as_string(message.get("reasoning_content") or message.get("reasoning")):
        parts.insert(0, Part("reasoning", reasoning))
    if refusal := as_string(message.get("refusal")):
        parts.append(Part("text", refusal))
    return Reply(parts=parts, finish_reason="refusal" if refusal else as_string(choice.get("finish_reason")))


def omits_usage(request: Json) -> bool:
    """A stream reports its usage only if the request asks for that."""
    return request.get("stream") is True and not as_object(request.get("stream_options")).get("include_usage")


def asking_for_usage(body: bytes, request: Json) -> bytes:
    """The other fields keep their bytes."""
    options = as_object(request.get("stream_options")) | {"include_usage": True}
    if "stream_options" not in request:
        return b"".join([memoryview(body)[: body.rindex(b"}")], b',"stream_options":%b}' % orjson.dumps(options)])
    try:
        return msgspec.json.encode(msgspec.json.decode(body, type=dict[str, msgspec.Raw]) | {"stream_options": options})
    except msgspec.DecodeError:  # half a surrogate pair
        return msgspec.json.encode(request | {"stream_options": options})


def is_only_usage(event: Json) -> bool:
    choices = map(as_object, as_list(event.get("choices")))
    return bool(event.get("usage")) and not any(
        choice.get("finish_reason")
        or any(value for key, value in as_object(choice.get("delta")).items() if key != "role")
        for choice in choices
    )
