"""Anthropic's Messages."""

from collections import defaultdict

from spanward_processors.conventions.messages import read_part
from spanward_processors.conventions.usage import counts_in
from spanward_processors.otlp.values import as_count, decoded
from spanward_processors.proxy.api import Api, Pieces, Reply, Stream, failure_in
from spanward_processors.proxy.bodies import Json, UnreadableError, as_list, as_object, as_string


class _Events(Stream):
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, tuple[Json, dict[str, Pieces]]] = {}

    def add(self, event: Json) -> None:
        index, delta = as_count(event.get("index")), as_object(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._message = as_object(event.get("message"))
            case "content_block_start":
                self._blocks[index] = as_object(event.get("content_block")), defaultdict(Pieces)
            case "content_block_delta" if index in self._blocks:
                for key in delta.keys() & {"text", "thinking", "partial_json"}:
                    self._blocks[index][1][key].add(delta[key])
            case "message_delta":  # its counts are totals so far, and those that have not changed may be null
                counts = {key: count for key, count in as_object(event.get("usage")).items() if count}
                self._message |= delta | {"usage": as_object(self._message.get("usage")) | counts}
                self.is_complete = bool(delta.get("stop_reason"))
            case "message_stop":
                self.is_complete = self.has_ended = True
            case "error":
                self._message["error"], self.has_ended = event.get("error") or "error", True

    def whole(self) -> Json:
        content = []
        for block, pieces in self._blocks.values():
            texts = {key: as_string(block.get(key)) + str(text) for key, text in pieces.items()}
            arguments = texts.pop("partial_json", "")
            content.append(block | texts | ({"input": decoded(arguments)} if arguments else {}))
        return self._message | {"content": as_list(self._message.get("content")) + content}


class Messages(Api):
    provider, instructions_key, stream = "anthropic", "system", _Events

    def read_reply(self, body: Json) -> Reply:
        if not isinstance(body.get("content"), list) and not body.get("error"):
            raise UnreadableError("it has no content")
        tokens = counts_in(body.get("usage"))
        if cache := tokens.get("cached_tokens", 0) + tokens.get("cache_write_tokens", 0):
            tokens["input_tokens"] = tokens.get("input_tokens", 0) + cache
        return Reply(
            as_string(body.get("id")), as_string(body.get("model")), [*map(read_part, as_list(body.get("content")))],
            as_string(body.get("stop_reason")), tokens,
            failure=failure_in(body["error"], "error") if body.get("error") else None,
        )  # fmt: skip

    def error_body(self, kind: str, message: str, code: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}
