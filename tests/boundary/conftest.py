"""One real gateway serves all the tests of screening and guardrails."""

import contextlib
import secrets

import pytest

from tests.guard.conftest import journal, new_guard, own_environment, provider, spans, world  # noqa: F401
from tests.support.backend import Backend
from tests.support.gateway import ForkedGateway, eventually


@pytest.fixture(scope="package")
def hot():
    with contextlib.closing(Backend()) as backend:
        yield backend


@pytest.fixture(scope="package")
def cold():
    with contextlib.closing(Backend()) as backend:
        yield backend


@pytest.fixture(scope="package")
def policy(hot, cold):
    paths = [
        {"path": "$..fullName"},
        {"path": "$.account.holder.health.diagnosis", "action": "remove"},
        {"path": "$.note", "tool": "claims_*", "type": "NOTE"},
        {"path": "$", "tool": "vault"},
    ]
    keep = {"name": "labelled", "when": {"attributes": {"spanward.screen.outcome": "labelled"}}}
    return {
        "access": {"send_tokens": [secrets.token_hex()]},
        "sampling": {"keep_successes": 0, "keep": [keep]},
        "scrub": {"paths": paths, "max_size": "64KiB", "max_depth": 4},
        "workspaces": {"hot": hot.workspace(), "cold": cold.workspace()},
    }


@pytest.fixture(scope="package")
def gateway(policy, tmp_path_factory):
    with ForkedGateway(tmp_path_factory.mktemp("gateway"), policy) as gateway:
        yield gateway


@pytest.fixture
def token(policy):
    return {"Authorization": f"Bearer {policy['access']['send_tokens'][0]}"}


@pytest.fixture
def guard(new_guard, gateway, token, provider):  # noqa: F811
    yield new_guard(gateway.http, headers=token, timeout_seconds=60)
    provider.shutdown()


@pytest.fixture
def reasons(hot, provider):  # noqa: F811
    """Waits until the gateway has kept the run, and tells why."""

    def reasons(run):
        provider.force_flush()
        trace = bytes.fromhex(run.trace_id)
        return eventually(
            lambda: sorted({why for one in hot.made(trace, "summary") for why in one["spanward.reasons"]})
        )

    return reasons
