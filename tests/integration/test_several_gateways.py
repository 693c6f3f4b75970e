"""Two gateways that list each other, behind the real Collector, whose filters split the traffic by trace id."""

import itertools
import json
import secrets

import pytest

from spanward_collector.net.ring import Ring
from tests.integration.test_collector import address, send_grpc
from tests.support.console import Console
from tests.support.gateway import ForkedGateway, eventually
from tests.support.otelcol import free_addresses
from tests.support.provider import Provider
from tests.support.proxied import Agent
from tests.support.spans import logs, model, new_trace, request, root, tool, turns

NAMES = ["gateway-0:4317", "gateway-1:4317"]


def trace_of(owner, *, split_to=None):
    traces = iter(new_trace, None)
    return next(
        trace
        for trace in traces
        if Ring(NAMES).owner_of(trace) == NAMES[owner] and split_to in (None, int(trace.hex()[-1] >= "8"))
    )


@pytest.fixture
def backend(new_backend):
    return new_backend()


@pytest.fixture
def pair(tmp_path, cleanup, backend):
    urls = [f"http://{one}" for one in free_addresses(2)]
    cluster = {"secret": secrets.token_hex(), "peers": dict(zip(NAMES, urls, strict=True)), "timeout": "1s"}
    shared = {
        "budgets": [{"name": "research", "when": {"agent": "researcher"}, "turns": 20}],
        "workspaces": {name: backend.workspace() for name in ("hot", "cold", "breaker")},
        "scrub": {"paths": [{"path": "$..member", "action": "hash"}]},
    }
    gateways = []
    for number, name in enumerate(NAMES):
        (folder := tmp_path / str(number)).mkdir()
        gateways.append(gateway := ForkedGateway(folder, policy := shared | {"cluster": cluster | {"name": name}}))
        gateway.http, gateway.policy = urls[number], policy
        cleanup.enter_context(gateway)
    return gateways


def test_an_agent_named_to_another_gateway_chooses_the_budget_and_outlasts_a_restart_of_the_owner(pair):
    assert pair[1].checkpoint(trace := trace_of(0), "model", agent="researcher")["remaining"]["turns"] == 19
    pair[0].kill()
    pair[0].start()
    assert pair[0].checkpoint(trace, "model")["remaining"]["turns"] == 18


def test_a_budget_is_whole_wherever_spans_and_checkpoints_arrive(pair, run_collector, backend):
    variables = {f"SPANWARD_{number}_GRPC": address(gateway.grpc) for number, gateway in enumerate(pair)}
    collector = run_collector("split.yaml", **variables)
    for owner in (0, 1):  # where the Collector agrees with the gateways, nothing takes a second hop
        trace = trace_of(owner, split_to=owner)
        send_grpc(collector, request(tool(trace, 2, {"member": "the same person"}, error="no"), root(trace)))
        eventually(lambda trace=trace: backend.made(trace, "summary"))
    assert [gateway.metric("spans_accepted_total") for gateway in pair] == [2, 2]
    assert not any(gateway.metric("forwarded_total") for gateway in pair)
    hashed = {str(span.attributes) for span in backend.spans(name="execute_tool search")}
    assert len(hashed) == 1 and "the same person" not in backend

    for owner, split_to in ((0, 0), (0, 1), (1, 0), (1, 1)):
        trace, before = trace_of(owner, split_to=split_to), pair[owner].metric("spans_accepted_total")
        assert pair[1].checkpoint(trace, "model")["remaining"]["turns"] == 7  # before any span
        send_grpc(collector, request(*turns(trace, 4)))
        send_grpc(collector, logs(trace, f"a log of {trace.hex()}"))
        eventually(lambda gateway=pair[owner], then=before: gateway.metric("spans_accepted_total") == then + 4)
        pair[0].send(model(trace, 6))
        pair[1].send(model(trace, 7))
        assert pair[0].checkpoint(trace, "model", model(trace, 7), model(trace, 8))["remaining"]["turns"] == 0
        reply = pair[1].checkpoint(trace, "model", model(trace, 9), root(bystander := trace_of(1 - owner)))
        assert reply["abort"]["rule"] == "turns" and reply["spans_stored"]
        eventually(lambda trace=trace: f"a log of {trace.hex()}" in backend and backend.made(trace, "abort"))
        eventually(lambda trace=trace: backend.numbers(trace) == list(range(2, 10)))
        eventually(lambda bystander=bystander: backend.numbers(bystander) == [1])

    pair[0].command_as_process("lift", trace.hex())
    assert not pair[0].checkpoint(trace, "model")["abort"]
    pair[0].command_as_process("abort", trace.hex())
    assert pair[1].checkpoint(trace, "tool")["abort"]["rule"] == "manual"
    assert "stopped already" in pair[0].command_as_process("abort", trace.hex(), check=False).stderr


def test_no_gateway_stands_in_for_another(pair):
    first, second = pair
    trace, own = trace_of(1), trace_of(0)

    def refusals():
        checkpoint = first.post(f"/v1/checkpoint?trace_id={trace.hex()}&next=model")
        export = first.post("/v1/traces", request(model(trace, 2)).SerializeToString())
        assert checkpoint[0] == export[0] == 503
        return json.loads(checkpoint[1])["message"]

    stopped, console, note = trace_of(1), Console(first), {"by": "ana", "reason": "Enough."}
    first.checkpoint(stopped, "model")
    assert console.ask(f"runs/{stopped.hex()}/abort", note)[0] == 200
    assert second.checkpoint(stopped, "tool")["abort"]["message"] == "Enough."
    assert console.ask(f"runs/{stopped.hex()}/lift", note)[0] == 200
    assert "no stopped run" in first.command_as_process("lift", stopped.hex(), check=False).stderr

    assert second.post("/v1/peer", b"\x80")[0] == 401
    cluster = second.policy["cluster"]
    swapped = cluster | {"name": NAMES[0]}
    second.set_policy(second.policy | {"cluster": swapped})
    eventually(lambda: "reloaded" in second.log)
    assert "cluster.peers differ" in refusals()

    second.kill()
    assert "cannot be reached" in refusals()
    assert not first.checkpoint(own, "model")["abort"]
    second.set_policy(second.policy | {"cluster": cluster | {"secret": secrets.token_hex()}})
    second.start()
    assert "cluster.secret differs" in refusals()
    assert not first.metric("spans_accepted_total") and not second.metric("spans_accepted_total")


def test_a_run_through_the_proxy_is_one_run_on_any_gateway_and_outlives_an_owner(pair, new_backend, backend):
    provider = new_backend(Provider)
    for gateway in pair:
        gateway.set_policy(gateway.policy | {"proxy": {"models": {"upstream": provider.url}}})
    eventually(lambda: all("reloaded" in gateway.log for gateway in pair))
    bases = itertools.cycle(f"{gateway.http}/proxy/models" for gateway in pair)
    agents = [Agent(next(bases), stream=True) for _ in range(6)]
    for agent in agents:
        agent.tidy = lambda agent: vars(agent).update(base=next(bases))
    assert [agent.run() for agent in agents] == [8] * 6
    eventually(lambda: len(backend.spans(name="spanward.abort")) == 6)

    trace = trace_of(0)
    agent = Agent(f"{pair[1].http}/proxy/models", headers={"traceparent": f"00-{trace.hex()}-{'1' * 16}-01"})
    assert agent.run(2) == 2
    pair[1].command("abort", trace.hex())
    assert agent.run() == 0
    pair[1].command("lift", trace.hex())
    pair[0].kill()
    assert agent.run(1) == 1 and pair[1].metric("proxy_gaps_total", gap="unchecked") == 1
