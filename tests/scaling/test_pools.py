"""Pools on three real gateways."""

import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import pytest

from spanward_collector.net.ring import Ring
from tests.gateway.test_caps import POLICY, caps, spend
from tests.support.gateway import ForkedGateway, eventually
from tests.support.otelcol import free_addresses
from tests.support.spans import model, new_trace

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    peers, secret = (
        {name: f"http://{one}" for name, one in zip(NAMES, free_addresses(3), strict=True)},
        secrets.token_hex(),
    )
    with ExitStack() as stack:
        gateways = []
        for name, url in peers.items():
            policy = POLICY | {"cluster": {"secret": secret, "peers": peers, "name": name, "timeout": "4s"}}
            gateways.append(gateway := ForkedGateway(tmp_path_factory.mktemp(name), policy))
            gateway.http = url
            stack.enter_context(gateway)
        yield gateways


def trace_of(name):
    return next(trace for trace in iter(new_trace, None) if Ring(NAMES).owner_of(trace) == name)


def test_a_cap_is_one_total_that_any_gateway_lists_and_lifts(cluster):
    def rules(user):
        return [spend(gateway, 100, user, team=user) for gateway, _ in zip(cycle(cluster), range(10))]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(rules, ("ada", "bob"))) == [[None] * 9 + ["spend"]] * 2
    listed = [caps(gateway, "ada", "--per", "user") for gateway in cluster]
    assert (listed[0][0]["used"], listed) == (1, [listed[0]] * 3)
    assert sum(gateway.metric("caps_near_total") for gateway in cluster) == 2
    cluster[1].command("caps", "ada", "--lift")
    assert [spend(gateway, 100, user) for gateway in cluster for user in ("ada", "bob")] == [None, "spend"] * 3
    assert {one["hash"] for one in caps(cluster[2])} >= {listed[0][0]["hash"]}


def test_spans_that_come_with_no_checkpoint_are_added_up_too(cluster):
    traces = [trace_of(name) for name in NAMES]
    cluster[0].send(*(model(trace, 2, 400, {"user.id": "carol"}) for trace in traces))
    eventually(lambda: [one["used"] for one in caps(cluster[0], "carol")] == [1.2])
    assert {cluster[0].checkpoint(trace, "model")["abort"]["rule"] for trace in traces} == {"spend"}


def test_checkpoints_are_answered_while_owners_are_frozen_and_nothing_is_lost(cluster):
    users = [f"user-{number}" for number in range(12)]
    for frozen in cluster[1:]:
        frozen.process.send_signal(signal.SIGSTOP)
    try:
        for user in users:
            assert not cluster[0].checkpoint(trace := trace_of("a"), "none", model(trace, 2, 600), user_id=user)[
                "abort"
            ]
    finally:
        for frozen in cluster[1:]:
            frozen.process.send_signal(signal.SIGCONT)
    assert cluster[0].metric("pool_reports_unanswered_total")
    eventually(lambda: all(caps(cluster[1], user) for user in users))
    assert {spend(cluster[2], 400, user, team=user) for user in users} == {"spend"}
