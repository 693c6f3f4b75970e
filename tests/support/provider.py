"""A scripted provider of models on loopback, which speaks Chat Completions, Responses and Anthropic's Messages."""

import gzip
import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

CHAT, RESPONSES, MESSAGES = APIS = "/v1/chat/completions", "/v1/responses", "/v1/messages"
OUTPUT_TOKENS = 10
CODECS = {"gzip": gzip, "zstd": zstandard}


@dataclass(frozen=True)
class Turn:
    """What the model does: it calls tools, each a name and the arguments, or else it answers."""

    calls: tuple = ()
    text: str = "Your order arrives on Friday."
    tokens: int = 100
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    """In place of the reply."""
    between: Callable[[int], bool] = lambda number: True
    """Called before each piece of the reply. False breaks the connection."""


def looking_up(number, request=None, **options):
    return Turn((("lookup", {"order": number}),), **options)


@dataclass(frozen=True)
class Heard:
    method: str
    path: str
    headers: object
    body: bytes


class Provider:
    """`script(number, request)` returns a `Turn`. By default it calls one more tool each time."""

    def __init__(self, tls=None):
        self.reset()
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.script, self.encoding = looking_up, ""
        self.new_id = lambda prefix: f"{prefix}_{secrets.token_hex(12)}"
        self.heard: list[Heard] = []
        self.sent: list[bytes] = []
        self.hang_ups = 0

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A gateway that is killed hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, provider, *arguments):
        self.provider = provider
        super().__init__(*arguments)

    def do_POST(self):
        provider, body = self.provider, self._body()
        provider.heard.append(Heard(self.command, self.path, self.headers, body))
        path, codec = self.path.partition("?")[0], CODECS.get(self.headers["Content-Encoding"])
        try:
            request = json.loads(codec.decompress(body) if codec else body)
        except ValueError:
            request = {}
        api = next((api for api in APIS if path.endswith(api.removeprefix("/v1"))), None)
        turn = provider.script(len(provider.heard), request) if api else Turn(body=b'{"data": []}')
        is_stream = bool(request.get("stream")) and turn.status == 200
        if turn.body is None and turn.status == 200:
            pieces = reply_of(api, request, turn, provider.new_id)
        else:
            pieces = [turn.body or b'{"error": {"message": "Try again later.", "type": "server_error"}}']
        if provider.encoding:
            pieces = [CODECS[provider.encoding].compress(piece) for piece in pieces]
        provider.sent.append(b"".join(pieces))
        self.send_response(turn.status)
        headers = {"Content-Type": "text/event-stream" if is_stream else "application/json"} | turn.headers
        headers |= {"Transfer-Encoding": "chunked"} if is_stream else {"Content-Length": len(pieces[0])}
        for name, value in (headers | ({"Content-Encoding": provider.encoding} if provider.encoding else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        try:
            for number, piece in enumerate([*pieces, b""] if is_stream else pieces):
                if not turn.between(number):
                    self.close_connection = True
                    return
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_stream else piece)
        except OSError:
            provider.hang_ups += 1

    do_GET = do_HEAD = do_POST  # noqa: N815

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


def reply_of(api, request, turn, new_id):
    """The body, or each event of the stream."""
    calls = [(new_id("call"), name, arguments) for name, arguments in turn.calls]
    whole, events = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages}[api](request, turn, calls, new_id)
    if not request.get("stream"):
        return [json.dumps(whole).encode()]
    if api == CHAT:
        return [f"data: {one}\n\n".encode() for one in [*map(json.dumps, events), "[DONE]"]]
    return [f"event: {one['type']}\ndata: {json.dumps(one)}\n\n".encode() for one in events]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(request, turn, calls, new_id):
    head = {"id": new_id("chatcmpl"), "created": 1, "model": request.get("model", "deployed")}
    read, reason = turn.tokens - OUTPUT_TOKENS, "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS, "total_tokens": turn.tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": read // 2}
    message, deltas = {"role": "assistant", "content": None if calls else turn.text}, [{"role": "assistant"}]
    for index, (call_id, name, arguments) in enumerate(calls):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message.setdefault("tool_calls", []).append(call)
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        for half in _halves(json.dumps(arguments)):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    deltas += [] if calls else [{"content": half} for half in _halves(turn.text)]
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(request, turn, calls, new_id):
    read = turn.tokens - OUTPUT_TOKENS
    usage = {"input_tokens": read, "output_tokens": OUTPUT_TOKENS, "total_tokens": turn.tokens}
    usage |= {"input_tokens_details": {"cached_tokens": read // 2}, "output_tokens_details": {"reasoning_tokens": 0}}
    text = {"type": "output_text", "text": turn.text, "annotations": []}
    output = [
        {"type": "function_call", "id": new_id("fc"), "call_id": call_id, "name": name, "arguments": json.dumps(given)}
        for call_id, name, given in calls
    ] or [{"type": "message", "id": new_id("msg"), "role": "assistant", "content": [text]}]
    output = [item | {"status": "completed"} for item in output]
    begun = {"id": new_id("resp"), "object": "response", "created_at": 1, "model": request.get("model")}
    whole = begun | {"status": "completed", "output": output, "usage": usage}
    events = [{"type": "response.created", "response": begun | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = {"arguments": ""} if calls else {"content": []}
        events.append({"type": "response.output_item.added", "item": item | empty} | at)
        events += [] if calls else [{"type": "response.content_part.added", "part": text | {"text": ""}} | at]
        kind = f"response.{'function_call_arguments' if calls else 'output_text'}.delta"
        events += [{"type": kind, "delta": half} | at for half in _halves(item.get("arguments", turn.text))]
        events.append({"type": "response.output_item.done", "item": item} | at)
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _messages(request, turn, calls, new_id):
    read, reason = turn.tokens - OUTPUT_TOKENS, "tool_use" if calls else "end_turn"
    usage = {"input_tokens": read - read // 2 - 5, "cache_read_input_tokens": read // 2}
    usage |= {"cache_creation_input_tokens": 5, "output_tokens": OUTPUT_TOKENS}
    content = [{"type": "tool_use", "id": call_id, "name": name, "input": given} for call_id, name, given in calls]
    content = content or [{"type": "text", "text": turn.text}]
    begun = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.get("model")}
    events = [{"type": "message_start", "message": begun | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(content):
        empty, kind, key = ({"input": {}}, "input_json", "partial_json") if calls else ({"text": ""}, "text", "text")
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        for half in _halves(json.dumps(block["input"]) if calls else turn.text):
            events.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", key: half}}
            )
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS, "input_tokens": None}}
    events += {"type": "message_delta"} | ending, {"type": "message_stop"}
    return begun | {"content": content, "stop_reason": reason, "usage": usage}, events
