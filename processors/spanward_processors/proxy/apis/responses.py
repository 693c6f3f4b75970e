"""OpenAI's Responses."""

from collections.abc import Iterator

from spanward_processors.conventions.messages import Part, read_part
from spanward_processors.conventions.usage import cost_in, counts_in
from spanward_processors.proxy.api import Api, Pieces, Reply, Stream, failure_in
from spanward_processors.proxy.bodies import Json, UnreadableError, as_list, as_object, as_string

_KEPT = ("id", "model", "status", "output", "usage", "error", "incomplete_details")
"""A response also repeats the request's instructions and tools."""


class _Events(Stream):
    def __init__(self) -> None:
        self._response: Json = {}
        self._items: list[Json] = []
        self._unfinished = Pieces()

    def add(self, event: Json) -> None:
        kind = as_string(event.get("type"))
        if response := as_object(event.get("response")):
            self._response = {key: response.get(key) for key in _KEPT}
            self.is_complete = self.has_ended = kind in ("response.completed", "response.incomplete", "response.failed")
        elif kind == "response.output_item.done":
            self._items.append(as_object(event.get("item")))
            self._unfinished = Pieces()
        elif kind == "response.output_text.delta":
            self._unfinished.add(event.get("delta"))
        elif kind == "error":
            self._response["error"], self.has_ended = event.get("error") or event, True

    def whole(self) -> Json:
        """Some servers leave the output out of the last event."""
        unfinished = [{"type": "message", "content": [text]}] if (text := str(self._unfinished)) else []
        return self._response | {"output": self._response.get("output") or self._items + unfinished}


class Responses(Api):
    provider, history_key, instructions_key, stream = "openai", "input", "instructions", _Events
    keeps_history = True

    def read_reply(self, body: Json) -> Reply:
        if not isinstance(body.get("output"), list) and not body.get("error"):
            raise UnreadableError("it has no output")
        parts = list(_parts_of([as_object(item) for item in as_list(body.get("output"))]))
        status, usage = as_string(body.get("status")), as_object(body.get("usage"))
        finish_reason = as_string(as_object(body.get("incomplete_details")).get("reason"))
        if any(as_object(part.value).get("type") == "refusal" for part in parts if part.kind == "other"):
            finish_reason = "refusal"
        return Reply(
            as_string(body.get("id")), as_string(body.get("model")), parts,
            finish_reason or ("stop" if status == "completed" else status), counts_in(usage),
            cost_in(usage.get("cost")), failure_in(body["error"], "error") if body.get("error") else None,
        )  # fmt: skip


def _parts_of(output: list[Json]) -> Iterator[Part]:
    answered = {as_string(item.get("call_id")) for item in output if as_string(item.get("type")).endswith("_output")}
    for item in output:
        is_run_by_provider = item.get("type") == "mcp_call" or as_string(item.get("call_id")) in answered
        if item.get("type") == "message":
            yield from map(read_part, as_list(item.get("content")))
        elif (part := read_part(item)).kind in ("tool_call", "tool_result") and is_run_by_provider:
            yield Part("other", item)
        else:
            yield part
