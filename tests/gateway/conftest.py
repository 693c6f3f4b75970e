import contextlib

import pytest

from tests.support.backend import Backend
from tests.support.gateway import ForkedGateway


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One gateway for the tests that leave it as they found it. It has a backend, and a local copy, for each tier."""
    with contextlib.ExitStack() as stack:
        backends = {name: stack.enter_context(contextlib.closing(Backend())) for name in ("hot", "cold", "breaker")}
        workspaces = {name: backend.workspace() | {"local": True} for name, backend in backends.items()}
        policy = {"workspaces": workspaces, "limits": {"request_size": "8MiB"}}
        gateway = stack.enter_context(ForkedGateway(tmp_path_factory.mktemp("shared"), policy))
        vars(gateway).update(backends)
        yield gateway
