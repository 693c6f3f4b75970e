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


class _Chunks(Stream):
    def __init__(self) -> None:
        self._body: Json = {}
        self._texts = defaultdict[str, Pieces](Pieces)
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._finish_reason = ""

    def add(self, event: Json) -> None:
        for key in ("id", "model", "usage", "error"):
            if event.get(key):
                self._body[key] = event[key]
        choice = _first_choice(event)
        delta = as_object(choice.get("delta"))
        for key in _TEXT_KEYS:
            if delta.get(key):
                self._texts[key].add(delta[key])
        for call in as_list(delta.get("tool_calls")):
            self._add_to_call(as_object(call))
        if delta.get("function_call"):
            self._add_to_call({"function": delta["function_call"]})
        self._finish_reason = as_string(choice.get("finish_reason")) or self._finish_reason
        self.is_complete = self.is_complete or bool(self._finish_reason) or is_only_usage(event)
        self.has_ended = "error" in self._body

    def whole(self) -> Json:
        calls = [{"id": call.id, "name": call.name, "arguments": str(call.arguments)} for call in self._calls]
        message = {key: str(text) for key, text in self._texts.items()} | {"tool_calls": calls}
        return self._body | {"choices": [{"message": message, "finish_reason": self._finish_reason}]}

    def _add_to_call(self, delta: Json) -> None:
        index, call_id = as_count(delta.get("index")), as_string(delta.get("id"))
        function, call = as_object(delta.get("function")), self._by_index.get(index)
        # Some servers give every call the index 0.
        if not call or (function.get("name") and call.name and call_id not in ("", call.id)):
            self._calls.append(call := _Call(call_id))
            self._by_index[index] = call
        call.id, call.name = call.id or call_id, call.name or as_string(function.get("name"))
        call.arguments.add(as_text(function.get("arguments")))


class ChatCompletions(Api):
    provider, stream = "openai", _Chunks

    def read_reply(self, body: Json) -> Reply:
        if not isinstance(body.get("choices"), list) and not body.get("error"):
            raise UnreadableError("it has no choices")
        choice, usage = _first_choice(body), as_object(body.get("usage"))
        message = as_object(choice.get("message"))
        parts = [part for one in read_messages(message | {"role": "assistant"}, "") for part in one.parts]
        if reasoning := as_string(message.get("reasoning_content") or message.get("reasoning")):
            parts.insert(0, Part("reasoning", reasoning))
        if refusal := as_string(message.get("refusal")):
            parts.append(Part("text", refusal))
        return Reply(
            as_string(body.get("id")), as_string(body.get("model")), parts,
            "refusal" if refusal else as_string(choice.get("finish_reason")), counts_in(usage),
            cost_in(usage.get("cost")), failure_in(body["error"], "error") if body.get("error") else None,
        )  # fmt: skip


def omits_usage(request: Json) -> bool:
    """A stream reports its usage only if the request asks for that."""
    return request.get("stream") is True and not as_object(request.get("stream_options")).get("include_usage")


def asking_for_usage(body: bytes, request: Json) -> bytes:
    """The other fields keep their bytes."""
    options = as_object(request.get("stream_options")) | {"include_usage": True}
    if "stream_options" not in request:
        return b'%b,"stream_options":%b}' % (body.rstrip()[:-1], orjson.dumps(options))
    try:
        return msgspec.json.encode(msgspec.json.decode(body, type=dict[str, msgspec.Raw]) | {"stream_options": options})
    except msgspec.DecodeError:  # half a surrogate pair
        return orjson.dumps(request | {"stream_options": options})


def is_only_usage(event: Json) -> bool:
    choices = map(as_object, as_list(event.get("choices")))
    return bool(event.get("usage")) and not any(
        choice.get("finish_reason")
        or any(value for key, value in as_object(choice.get("delta")).items() if key != "role")
        for choice in choices
    )


def _first_choice(body: Json) -> Json:
    return next(
        (choice for choice in as_list(body.get("choices")) if as_object(choice) and not choice.get("index")), {}
    )
