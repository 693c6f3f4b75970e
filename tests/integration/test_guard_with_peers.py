"""The guard in front of two gateways, one of which dies while both push back."""

import secrets
from contextlib import contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard import Aborted, Guard
from tests.integration.test_several_gateways import NAMES, trace_of
from tests.support.gateway import ForkedGateway, eventually
from tests.support.otelcol import free_addresses
from tests.support.spans import root


@contextmanager
def in_trace(trace_id):
    parent = trace.SpanContext(int.from_bytes(trace_id), 1, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    with trace.use_span(trace.NonRecordingSpan(parent)):
        yield


def test_a_dead_member_frees_no_other_trace_and_the_next_owner_counts_the_unstored_spans(
    tmp_path, cleanup, new_backend
):
    (cold := new_backend()).go_down()
    peers = {name: f"http://{address}" for name, address in zip(NAMES, free_addresses(2), strict=True)}
    cluster = {"secret": secrets.token_hex(), "peers": peers, "timeout": "1s"}
    workspaces, gateways = {"cold": cold.workspace() | {"max_backlog": "1KiB"}}, []
    for number, name in enumerate(NAMES):
        (folder := tmp_path / str(number)).mkdir()
        gateways.append(
            gateway := ForkedGateway(folder, {"workspaces": workspaces, "cluster": cluster | {"name": name}})
        )
        gateway.http = peers[name]
        cleanup.enter_context(gateway).send(*[root(trace_of(number)) for _ in range(100)])
        eventually(lambda gateway=gateway: gateway.fetch(f"{gateway.admin}/readyz")[0] == 503)
    survivor, doomed = gateways
    provider, orphan = TracerProvider(shutdown_on_exit=False), trace_of(1)
    guard = Guard(survivor.http, timeout_seconds=60, journal=f"sqlite:///{tmp_path}/effects.db")
    guard.instrument(provider)

    def spend(trace_id, tokens):
        with in_trace(trace_id):
            usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}
            provider.get_tracer("agent").start_span("chat", attributes=usage).end()
            return guard.checkpoint("tool").get("tokens")

    assert [spend(orphan, 10_000) for _ in range(2)] == [40_000, 30_000]
    doomed.kill()
    assert spend(orphan, 10_000) is None
    with pytest.raises(Aborted, match="tokens"):
        spend(trace_of(0), 60_000)

    alone = cluster | {"name": NAMES[0], "peers": {NAMES[0]: survivor.http}}
    survivor.set_policy({"workspaces": workspaces, "cluster": alone})
    with in_trace(orphan):
        assert eventually(lambda: guard.checkpoint("none"))["tokens"] == 20_000
    survivor.set_policy({"cluster": alone})
    eventually(provider.force_flush)
