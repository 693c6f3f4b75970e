"""The budget holds, and the spans arrive in the end, when a real gateway cannot take them as they are."""

import os

import pytest

from spanward_guard import Aborted
from spanward_guard.gateway import backlog
from tests.support.gateway import eventually
from tests.support.spans import attributes_of, new_trace, root


@pytest.fixture
def cold(new_backend):
    return new_backend()


@pytest.fixture
def hot(new_backend):
    return new_backend()


@pytest.fixture
def start(serve, hot, cold, new_guard, provider):
    def start(*, pushing_back, **limits):
        workspaces = {"hot": hot.workspace(), "cold": cold.workspace() | {"max_backlog": "1KiB"}}
        gateway = serve({"limits": limits, "workspaces": workspaces if pushing_back else {"hot": hot.workspace()}})
        if pushing_back:
            cold.go_down()
            gateway.send(*[root(new_trace()) for _ in range(100)])
            eventually(lambda: not is_ready(gateway))
        return gateway, new_guard(gateway.http, timeout_seconds=60, on_unavailable="abort")

    yield start
    provider.force_flush()


def is_ready(gateway):
    return gateway.fetch(f"{gateway.admin}/readyz")[0] == 200


@pytest.fixture
def call_model(provider):
    def call_model(tokens, size=10):
        usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}
        prompt = {"input.value": "word " * (size // 5) + os.urandom(2).hex()}
        provider.get_tracer("agent").start_span("chat", attributes=usage | prompt).end()

    return call_model


def calls_in(hot, run):
    """For each model call that has arrived, whether it is whole."""
    return [
        "spanward.payload_lost" not in attributes_of(span) for span in hot.spans(bytes.fromhex(run.trace_id), "chat")
    ]


@pytest.mark.parametrize("most_whole", [100, 2])
def test_a_restart_during_push_back_gives_nothing_back(start, call_model, hot, provider, monkeypatch, most_whole):
    monkeypatch.setattr(backlog, "MOST_WHOLE_SPANS", most_whole)
    gateway, guard = start(pushing_back=True)
    with pytest.raises(Aborted, match="tokens"), guard.run() as run:
        for turn in range(6):
            if turn == 3:
                gateway.restart()
            assert run.checkpoint("model") == {"turns": 7 - turn, "tokens": 50_000 - 9_000 * turn}
            call_model(9_000, size=500_000)
        run.checkpoint("tool")
    assert not provider.force_flush()
    gateway.set_policy({"workspaces": {"hot": hot.workspace()}})
    eventually(provider.force_flush)
    eventually(lambda: len(calls_in(hot, run)) == 6)
    assert sum(calls_in(hot, run)) == (6 if most_whole > 6 else 1)  # the root takes the other place


@pytest.mark.parametrize("pushing_back", [False, True])
@pytest.mark.parametrize("limit", ["request_size", "attribute_size"])
def test_a_span_that_is_too_large_counts(start, call_model, provider, hot, limit, pushing_back):
    gateway, guard = start(pushing_back=pushing_back, **{limit: "100kB"})
    with pytest.raises(Aborted, match="tokens"), guard.run() as run:
        call_model(10_000)
        call_model(20_000, size=200_000)
        provider.force_flush()
        assert run.checkpoint("model")["tokens"] == 20_000
        call_model(30_000, size=200_000)
        run.checkpoint("tool")
    gateway.set_policy({"limits": {limit: "100kB"}, "workspaces": {"hot": hot.workspace()}})
    eventually(provider.force_flush)
    eventually(lambda: sorted(calls_in(hot, run)) == [False, False, True])
