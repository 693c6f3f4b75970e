"""The console's API, as a script would call it."""

import json
from urllib.parse import urlencode

from tests.support.gateway import eventually


class Console:
    def __init__(self, gateway, token=None):
        self.gateway = gateway
        self.headers = {"Authorization": f"Bearer {token or gateway.admin_token}"}

    def ask(self, path, body=None, headers=None, **query):
        """The status and the JSON of the answer."""
        usual = self.headers if body is None else self.headers | {"Content-Type": "application/json"}
        url = f"{self.gateway.admin}/api/v1/{path}?{urlencode(query)}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        status, reply, _ = self.gateway.fetch(url, data, usual | (headers or {}))
        return status, json.loads(reply)

    def get(self, path, **query):
        status, answer = self.ask(path, **query)
        assert status == 200, answer
        return answer

    def run(self, trace):
        return self.get(f"runs/{trace.hex()}")

    def settled(self, trace):
        """The run, once cold has it."""
        eventually(lambda: "cold" in self.run(trace)["workspaces"])
        return self.run(trace)

    def every(self, path, key="runs", **query):
        """The items of every page."""
        page = self.get(path, **query)
        return page[key] + (self.every(path, key, **query | {"after": page["next"]}) if page["next"] else [])
