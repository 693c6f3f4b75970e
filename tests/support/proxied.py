"""An agent's loop over plain HTTP, for tests of the model proxy."""

import http.client
import io
import json
import secrets
from urllib.parse import urlsplit

from tests.support.provider import CHAT, CODECS, MESSAGES, RESPONSES

KEY = "made-up-" + secrets.token_hex(16)


def ask(url, body, headers=None, method="POST"):
    """Returns the response unread. The path is sent as it is written."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    sent = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}", "Connection": "close"}
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method, url.partition(parts.netloc)[2], data, sent | (headers or {}))
    return connection.getresponse()


class Agent:
    """`tool(name, arguments)` returns a result. `tidy(agent)` may rewrite the history after each turn."""

    def __init__(self, base, api=CHAT, task="Find the order of ines@example.org.", *, headers=None, **options):
        self.base, self.api, self.headers, self.options = base, api, headers or {}, options
        self.history, self.refusal, self.response_id = [], None, ""
        self.tool = lambda name, arguments: f"row {secrets.token_hex(4)} of the orders"
        self.tidy = lambda agent: None
        self.say(task)

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def run(self, most=20):
        """How many calls were answered before a refusal, the final answer or `most`."""
        for done in range(most):
            if (calls := self.step()) is None:
                return done
            if not calls:
                return done + 1
        return most

    def send(self):
        body = {"model": "gpt-4o", "input" if self.api == RESPONSES else "messages": self.history} | self.options
        codec = CODECS.get(self.headers.get("Content-Encoding"))
        return ask(self.base + self.api, codec.compress(json.dumps(body).encode()) if codec else body, self.headers)

    def step(self):
        """Returns the calls that the model made, or None if the request was refused."""
        with self.send() as reply:
            body = reply.read()
        if reply.status != 200:
            self.refusal = json.loads(body)["error"] | {"status": reply.status}
            return None
        if codec := CODECS.get(reply.getheader("Content-Encoding")):
            body = codec.open(io.BytesIO(body), "rb").read()
        if self.options.get("stream"):
            lines = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")]
            whole = {CHAT: _chat, RESPONSES: lambda events: events[-1]["response"], MESSAGES: _message}[self.api]
            calls = self._take(whole([json.loads(line) for line in lines]))
        else:
            calls = self._take(json.loads(body))
        self.tidy(self)
        return calls

    def _take(self, reply):
        self.response_id = reply["id"]
        if self.api == CHAT:
            self.history.append(message := reply["choices"][0]["message"])
            for call in (calls := message.get("tool_calls", [])):
                result = self.tool(call["function"]["name"], json.loads(call["function"]["arguments"]))
                self.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        elif self.api == RESPONSES:
            self.history += reply["output"]
            for call in (calls := [item for item in reply["output"] if "call_id" in item]):
                result = self.tool(call["name"], json.loads(call["arguments"]))
                self.history.append({"type": "function_call_output", "call_id": call["call_id"], "output": result})
        else:
            self.history.append({"role": "assistant", "content": reply["content"]})
            if calls := [block for block in reply["content"] if block["type"] == "tool_use"]:
                results = [
                    {"type": "tool_result", "tool_use_id": one["id"], "content": self.tool(one["name"], one["input"])}
                    for one in calls
                ]
                self.history.append({"role": "user", "content": results})
        return calls


def _chat(events):
    text, calls = "", []
    for delta in (choice["delta"] for event in events for choice in event["choices"]):
        text += delta.get("content", "")
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                calls.append(call)
            else:
                calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    message = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    return {"id": events[0]["id"], "choices": [{"message": message}]}


def _message(events):
    blocks = [event["content_block"] for event in events if event["type"] == "content_block_start"]
    for index, block in enumerate(blocks):
        deltas = [event["delta"] for event in events if event.get("index") == index and "delta" in event]
        text = "".join(delta.get("text") or delta.get("partial_json") for delta in deltas)
        block |= {"input": json.loads(text)} if "input" in block else {"text": text}
    return {"id": events[0]["message"]["id"], "content": blocks}
