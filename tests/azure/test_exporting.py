import asyncio
import json
from collections import Counter

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.commands.erase import erase
from spanward_collector.exporters.backends.application_insights.exporter import ApplicationInsightsExporter
from spanward_collector.exporters.backends.application_insights.items import items_in
from spanward_collector.exporters.backends.application_insights.settings import ApplicationInsightsSettings
from spanward_collector.exporters.backends.application_insights.weights import Weights
from spanward_collector.exporters.base import Accepted, Partial, Rejected, Retry, TooLarge
from spanward_processors.otlp.signals import Signal
from tests.support.application_insights import ApplicationInsights
from tests.support.chunks import chunks_of
from tests.support.gateway import eventually
from tests.support.spans import PAYLOAD, logs, model, new_trace, request, root, span, turns
from tests.support.world import World

UNCLEAR = "which did not say what became of each item"


def export(service, chunks):
    async def once():
        exporter = ApplicationInsightsExporter(ApplicationInsightsSettings(connection_string=service.connection_string))
        try:
            return await exporter.export(Signal.TRACES, chunks)
        finally:
            await exporter.close()

    return asyncio.run(once())


def name_of(envelope):
    data = envelope["data"]["baseData"]
    return data.get("name") or data.get("message") or "exception"


def account(accepted, *errors):
    listed = [{"index": index, "statusCode": status, "message": "why"} for index, status in errors]
    return json.dumps({"itemsReceived": 2, "itemsAccepted": accepted, "errors": listed}).encode()


def test_answers_for_the_whole_request(service):
    redirected = "HTTP 307: the connection string needs the resource's own IngestionEndpoint"
    for answer, outcome in [
        (None, Accepted()),
        ((206, {}, account(1, (0, 206))), Accepted()),
        ((429, {"Retry-After": "7"}, account(0, (0, 429), (1, 429))), Retry("HTTP 429: why", 7)),
        ((439, {}, b""), Retry("HTTP 439", 60)),
        ((402, {"Retry-After": "5"}, b""), Retry("HTTP 402", 5)),
        ((500, {}, b"\xff\n"), Retry("HTTP 500: \ufffd")),
        ((307, {"Location": "/elsewhere"}, b""), Retry(redirected)),
        ((301, {"Location": "/elsewhere"}, b""), Retry(redirected.replace("307", "301"))),
        ((413, {}, b""), TooLarge("HTTP 413")),
        ((400, {}, account(0, (0, 400), (1, 400))), Rejected("HTTP 400: why")),
        ((401, {}, f"not {service.key.upper()}".encode()), Rejected("HTTP 401: not ***", is_general=True)),
        ((206, {}, b"<html>"), Rejected(f"HTTP 206, {UNCLEAR}", 2)),
        ((206, {}, account(1, (2, 500))), Rejected(f"HTTP 206, {UNCLEAR}", 2)),
        ((206, {}, account(0, (1, 500))), Rejected(f"HTTP 206, {UNCLEAR}", 2)),
        ((200, {}, account(0)), Rejected(f"HTTP 200, {UNCLEAR}", 2)),
    ]:
        service.answer = lambda answer=answer: answer
        assert export(service, chunks_of(request(*turns(new_trace(), 2)))) == outcome


def test_a_long_list_of_errors_is_read_to_its_end(service):
    service.status_of, service.retry_after = lambda envelope: name_of(envelope) == "step" and 429, "3"
    trace = new_trace()
    outcome = export(service, chunks_of(request(root(trace), *(span(trace, n) for n in range(2, 1002)))))
    assert outcome.retry == Retry("HTTP 206, with 429 for 1000 of the batch: no, ***", 3)
    assert ([chunk.new_spans for chunk in outcome.unsent], outcome.rejected) == ([1000], [])


def test_a_batch_that_grows_too_large_goes_in_several_requests(service):
    trace = new_trace()
    resource = {f"label.{number}": "x" * 8000 for number in range(7)}
    first = export(service, chunks_of(request(*turns(trace, 80), resource=resource)))
    assert isinstance(first, Partial)
    assert (first.retry, first.rejected, first.unsent[0].new_spans) == (None, [], 80 - len(service.taken))
    assert export(service, first.unsent) == Accepted()
    assert [int(one["data"]["baseData"]["id"], 16) for one in service.taken] == list(range(2, 82))


def test_a_gateway_delivers_each_item_once_through_partial_answers(serve, service, new_backend):
    breaker = new_backend(ApplicationInsights)
    gateway = serve({"workspaces": {"hot": service.workspace(), "breaker": breaker.workspace()}})
    assert service.endpoint in gateway.log

    sampled, looping = new_trace(sampled=True), new_trace()
    gateway.send(logs(sampled, "thinking"))
    gateway.send(model(sampled, 2), root(sampled))
    gateway.send(*turns(looping, 9), root(looping))
    eventually(lambda: len(service.of(sampled)) == 4 and len(service.of(looping)) == 12)
    assert {one["sampleRate"] for one in service.of(sampled)} == {5}
    assert {one["sampleRate"] for one in service.of(looping)} == {100}
    assert PAYLOAD in json.dumps(service.of(looping))
    assert [name_of(one) for one in eventually(lambda: breaker.of(looping))] == ["spanward.abort"]

    # One span is throttled but its event is not, another's event is but it is not, and a third is refused.
    verdicts = {"throttled": 429, "its event": 500, "refused": 400}
    service.status_of = lambda envelope: verdicts.get(name_of(envelope))
    failing = new_trace()
    gateway.send(
        span(failing, 2, name="throttled", events=[Span.Event(name="taken event")]),
        span(failing, 3, name="taken", events=[Span.Event(name="its event")]),
        span(failing, 4, name="refused"),
        root(failing, error="wrote to jane.doe@example.com"),
    )

    def ledger():
        kinds = "delivered_total", "waiting", "rejected_total", "dropped_total"
        return [gateway.metric(f"spans_{kind}", destination="hot/application_insights") for kind in kinds]

    eventually(lambda: ledger() == [14, 1, 1, 0])
    del verdicts["throttled"], verdicts["its event"]
    eventually(lambda: ledger() == [15, 0, 1, 0] and len(service.of(failing)) == 6)
    names = ["its event", "run", "spanward.summary", "taken", "taken event", "throttled"]
    assert sorted(map(name_of, service.of(failing))) == names
    offered = Counter(map(name_of, service.offered))
    assert [offered[name] for name in ("taken", "taken event", "refused")] == [1, 1, 1]
    assert "jane.doe" not in json.dumps(service.offered)

    assert "rejected an export of traces (HTTP 206, with 400 for 1 of the batch: no, ***)" in gateway.log
    told = gateway.command("erase", "--trace", failing.hex()).stdout
    assert f"{service.endpoint} (hot/application_insights) was to get these in full" in told
    assert service.key not in gateway.log + told + gateway.fetch(f"{gateway.admin}/metrics")[1].decode()


def test_erase_says_what_a_webhook_had(monkeypatch, capsys):
    report = {
        "erased": {},
        "caps": 0,
        "backends": [{"endpoint": "alerts/oncall", "form": "metadata", "traces": ["ab" * 16]}],
    }
    monkeypatch.setattr("spanward_collector.admin.client.ask_gateway_or_folder", lambda *_, **__: report)
    erase(["ab" * 16])
    assert "The webhook oncall may have had alerts that name these" in capsys.readouterr().out


def test_users_are_tagged_only_as_far_as_pruning_and_scrubbing_let_them_through(serve, service, new_backend):
    cold, failed, fine = new_backend(ApplicationInsights), new_trace(), new_trace()
    scrub = {"paths": [{"path": "$..name"}, {"path": "$", "attribute": "user.id", "action": "hash", "type": "USER"}]}
    gateway = serve({"workspaces": {"hot": service.workspace(), "cold": cold.workspace()}, "scrub": scrub})
    person = {"session.id": "s-1", "enduser.pseudo.id": 4711, "enduser.id": "jane.doe@example.com"}
    gateway.send(logs(failed, "", {"microsoft.custom_event.name": "paid", "user.id": "u-1"}))
    gateway.send(root(failed, person, error="no"), root(fine, person))

    def identities(backend, trace, name):
        [envelope] = eventually(lambda: [one for one in backend.of(trace) if name_of(one) == name])
        return {tag: text for tag, text in envelope["tags"].items() if tag.startswith(("ai.user", "ai.session"))}

    assert identities(service, failed, "run") == {"ai.session.id": "s-1", "ai.user.id": "4711"}
    assert identities(service, failed, "paid")["ai.user.authUserId"].startswith("<USER:")
    assert identities(cold, fine, "run") == {"ai.session.id": "s-1"}


def test_a_log_record_has_its_runs_rate_when_it_is_sent_before_the_spans():
    world, trace = World(), new_trace(sampled=True)
    world.send(logs(trace, "thinking"))
    world.send(model(trace, 2), root(trace))
    world.settle()
    own = [chunk for chunk in world.chunks["hot/local"] if chunk.signal is Signal.LOGS]
    assert [item.weight for item in items_in(own, Weights())] == [20]
