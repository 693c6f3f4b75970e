import contextlib
import secrets

import pytest

from tests.support.backend import Backend
from tests.support.gateway import ForkedGateway, eventually
from tests.support.provider import Provider
from tests.support.spans import attributes_of


class Proxied:
    """A gateway in front of a provider, with a backend that gets every run in full."""

    def __init__(self, stack, folder, policy=None, upstream=None, kind=ForkedGateway):
        self.provider, self.backend = (stack.enter_context(contextlib.closing(one())) for one in (Provider, Backend))
        self.policy = {
            "proxy": {"models": {"upstream": self.provider.url} | (upstream or {})},
            "sampling": {"keep_successes": 1},
            "workspaces": {"hot": self.backend.workspace() | {"local": True}},
        } | (policy or {})
        self.gateway = stack.enter_context(kind(folder, self.policy))
        self.name_service()

    def name_service(self):
        """Each test of a shared gateway sees only its own runs."""
        self.service = f"shop-{secrets.token_hex(4)}"
        self.base = f"{self.gateway.http}/proxy/models/service={self.service}"

    def spans(self, name=""):
        """Each once, by their start."""
        groups = [group for request in list(self.backend.requests) for group in request.resource_spans]
        own = [group for group in groups if attributes_of(group.resource).get("service.name") == self.service]
        spans = {one.span_id: one for group in own for scope in group.scope_spans for one in scope.spans}
        return sorted(
            (one for one in spans.values() if one.name.startswith(name)), key=lambda one: one.start_time_unix_nano
        )

    def wait_for(self, name, count=1):
        """The attributes of the spans whose names begin so."""
        eventually(lambda: len(self.spans(name)) >= count)
        return [attributes_of(one) for one in self.spans(name)]


@pytest.fixture(scope="session")
def shared_proxy(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Proxied(stack, tmp_path_factory.mktemp("proxy"), {"limits": {"request_size": "2MiB"}})


@pytest.fixture
def proxied(shared_proxy):
    shared_proxy.provider.reset()
    shared_proxy.name_service()
    return shared_proxy


@pytest.fixture
def new_proxied(cleanup, tmp_path):
    return lambda policy=None, **options: Proxied(cleanup, tmp_path, policy, **options)
