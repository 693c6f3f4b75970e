"""An agent with no tracing and no guard. It calls the model at OPENAI_BASE_URL until the model has an answer."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any

SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"page": {"type": "integer"}}}}


def ask_model(messages: list[dict[str, Any]]) -> Any:
    body = {"model": "gpt-4o", "messages": messages, "tools": [{"type": "function", "function": SEARCH}]}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}"}
    url = os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions"
    try:
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)["choices"][0]["message"]
    except urllib.error.HTTPError as refusal:
        sys.exit(f"The model's API answered {refusal.code}: {json.load(refusal)['error']['message']}")


def main() -> None:
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Find the cheapest flight. I am robin@example.org."}]
    while (message := ask_model(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            print("search", arguments := call["function"]["arguments"], flush=True)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Dearer flights for {arguments}."})
    print(message["content"])


if __name__ == "__main__":
    main()
