import json
import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.exporters.backends.application_insights.envelopes import envelope_of
from spanward_collector.exporters.backends.application_insights.items import as_chunks, items_in
from spanward_collector.exporters.backends.application_insights.weights import Weights
from spanward_processors.otlp.trace_state import with_threshold
from spanward_processors.otlp.values import key_values
from spanward_processors.sampling.settings import SamplingSettings
from tests.support.application_insights import fault_in
from tests.support.chunks import chunks_of
from tests.support.spans import logs, model, new_trace, request, root, span

NOW = 1_800_000_000 * 10**9
TRACE = new_trace()


def convert(chunks):
    envelopes = [envelope_of(item, "key", NOW) for item in items_in(chunks, Weights())]
    assert [fault for one in envelopes if (fault := fault_in(one))] == []
    return envelopes


def data_of(*spans):
    return [one["data"]["baseData"] for one in convert(chunks_of(request(*spans)))]


def event(name, attributes):
    return Span.Event(name=name, attributes=key_values(attributes))


def test_a_run_becomes_a_tree_of_a_request_dependencies_exceptions_and_traces():
    raised = {"exception.type": "Timeout", "exception.message": "too slow", "exception.stacktrace": "at line 1"}
    call = model(TRACE, 2, error="failed", events=[event("exception", raised), event("retrying", {"attempt": 2})])
    resource = {"service.namespace": "eu", "service.instance.id": "pod-1", "deployment.environment.name": "live"}
    spans = request(root(TRACE, kind=Span.SPAN_KIND_SERVER), call, resource=resource)
    said = logs(TRACE, "hello", span_id=call.span_id, severity_number=13)
    envelopes = convert(chunks_of(spans, said))
    assert [(one["data"]["baseType"], one["tags"].get("ai.operation.parentId")) for one in envelopes] == [
        ("RequestData", None),
        ("RemoteDependencyData", "0000000000000001"),
        ("ExceptionData", "0000000000000002"),
        ("MessageData", "0000000000000002"),
        ("MessageData", "0000000000000002"),
    ]
    assert {one["tags"]["ai.operation.id"] for one in envelopes} == {TRACE.hex()}
    assert {"ai.cloud.role": "eu.shop", "ai.cloud.roleInstance": "pod-1"}.items() <= envelopes[0]["tags"].items()
    run, dependency, exception, retrying, log = (one["data"]["baseData"] for one in envelopes)
    assert (run["id"], run["success"], run["duration"]) == ("0000000000000001", True, "0.00:00:01.000000")
    assert (dependency["id"], dependency["success"]) == ("0000000000000002", False)
    expected = {"gen_ai.usage.input_tokens": "100", "otel.status_description": "failed"}
    assert (expected | {"deployment.environment.name": "live"}).items() <= dependency["properties"].items()
    assert exception["exceptions"] == [
        {"typeName": "Timeout", "message": "too slow", "stack": "at line 1", "hasFullStack": True}
    ]
    assert (retrying["message"], retrying["properties"]["attempt"]) == ("retrying", "2")
    assert (log["message"], log["severityLevel"]) == ("hello", "Warning")


@pytest.mark.parametrize(
    ("kind", "attributes", "fields"),
    [
        ("INTERNAL", {}, {"type": "InProc", "resultCode": "0"}),
        ("CLIENT", {"gen_ai.system": "openai", "server.address": "a"}, {"type": "GenAI | openai", "target": "a"}),
        ("CLIENT", {"http.method": "GET", "http.url": "http://a/b"}, {"type": "HTTP", "data": "http://a/b"}),
        ("CLIENT", {"db.system": "redis", "server.address": "a", "server.port": 9}, {"type": "redis", "target": "a:9"}),
        ("PRODUCER", {"messaging.system": "kafka"}, {"type": "Queue Message | kafka"}),
        ("CONSUMER", {}, {"responseCode": "0", "success": True}),
        ("SERVER", {"http.response.status_code": 404}, {"responseCode": "404", "success": False}),
    ],
)  # fmt: skip
def test_a_spans_kind_and_attributes_choose_its_fields(kind, attributes, fields):
    assert fields.items() <= data_of(span(TRACE, 2, attributes, kind=f"SPAN_KIND_{kind}"))[0].items()


@pytest.mark.parametrize(
    ("start", "end", "time", "duration"),
    [
        (NOW + 123_456_789, NOW + 90_061_623_457_789, "2027-01-15T08:00:00.1234567Z", "1.01:01:01.500001"),
        (NOW, 0, "2027-01-15T08:00:00.0000000Z", "0.00:00:00.000000"),
        (0, 2**64 - 1, "2027-01-15T08:00:00.0000000Z", "999.23:59:59.999999"),
    ],
)
def test_times(start, end, time, duration):
    one = Span(trace_id=TRACE, span_id=b"12345678", start_time_unix_nano=start, end_time_unix_nano=end)
    [envelope] = convert(chunks_of(request(one)))
    assert (envelope["time"], envelope["data"]["baseData"]["duration"]) == (time, duration)


def test_long_text_is_cut_and_short_text_is_kept_before_it():
    many = {f"llm.input_messages.{number}.message.content": "x" * 9000 for number in range(30)}
    long_keys = {"k" * 200 + end: end for end in "ab"}
    [few, crowded] = data_of(
        model(TRACE, 2, attributes={"gen_ai.input.messages": "y" * 300_000, "note": "z" * 9000} | long_keys),
        model(TRACE, 3, attributes=many),
    )
    properties = few["properties"]
    assert list(properties.items())[-1] == ("gen_ai.input.messages", "y" * 262_143 + "…")
    assert properties["note"] == "z" * 8191 + "…"
    assert [value for key, value in properties.items() if key.startswith("kk")] == ["a", "b"]
    assert crowded["properties"]["gen_ai.usage.input_tokens"] == "100"
    assert all(len(crowded["properties"][key]) > 1900 for key in many)


@pytest.mark.parametrize(
    ("body", "attributes", "name", "properties"),
    [
        ("", {"microsoft.custom_event.name": "paid", "plan": "pro"}, "paid", {"plan": "pro"}),
        ("by card", {"microsoft.custom_event.name": "paid"}, "paid", {"message": "by card"}),
        ("paid", {"APPLICATION_INSIGHTS_EVENT_MARKER_ATTRIBUTE": True}, "paid", {}),
    ],
)
def test_a_custom_event_keeps_its_name(body, attributes, name, properties):
    [envelope] = convert(chunks_of(logs(TRACE, body, attributes)))
    assert envelope["name"] == "Microsoft.ApplicationInsights.Event"
    assert envelope["data"] == {"baseType": "EventData", "baseData": {"ver": 2, "name": name, "properties": properties}}


@pytest.mark.parametrize(
    ("given", "numbers", "stays"),
    [
        ('{"score": 0.5, "n": 2}', {"score": 0.5, "n": 2}, False),
        ('{"score": 0.5, "ok": true, "": 1}', {"score": 0.5}, True),
        ("[1]", None, True),
        ("none", None, True),
    ],
)
def test_measurements_are_numbers_and_the_rest_stays_text(given, numbers, stays):
    [data] = data_of(span(TRACE, 2, {"microsoft.custom_measurements": given}))
    assert (data.get("measurements"), given in data["properties"].values()) == (numbers, stays)


def test_an_event_has_its_spans_session_and_long_ids_stay_distinct():
    events = [event("inherits", {}), event("has its own", {"session.id": "s" * 70 + "b"})]
    envelopes = convert(chunks_of(request(span(TRACE, 2, {"session.id": "s" * 70 + "a"}, events=events))))
    own, inherited, other = (one["tags"]["ai.session.id"] for one in envelopes)
    assert own == inherited != other


def test_links_name_their_operations():
    links = [Span.Link(trace_id=TRACE, span_id=b"12345678")] * 300
    linked = json.loads(data_of(span(TRACE, 2, links=links))[0]["properties"]["_MS.links"])
    assert linked == [{"operation_Id": TRACE.hex(), "id": b"12345678".hex()}] * 100


@pytest.mark.parametrize("seed", range(15))
def test_any_span_fits_the_schema_and_is_the_same_when_put_together_again(seed):
    chance = random.Random(seed)

    def words():
        return chance.choice(["a", " ", '"', "\0", "é", "😀"]) * chance.choice([0, 1, 100, 1025, 9000, 70_000])

    def attributes(*keys):
        return {key: words() for key in keys if chance.random() < 0.7}

    own = attributes(
        "url.full", "server.address", "http.status_code", "gen_ai.system", "gen_ai.input.messages", words()
    )
    own |= attributes("session.id", "enduser.id", "enduser.pseudo.id")
    own |= {"microsoft.custom_measurements": json.dumps({f"{number}{words()}": number for number in range(30)})}
    own |= {f"key.{number}": "v" * 30 for number in range(chance.choice([0, 0, 2000]))}
    raised = attributes("exception.type", "exception.message", "exception.stacktrace", "event.name")
    events = [event("exception", raised), event(words(), attributes(words(), words(), "microsoft.custom_event.name"))]
    one = root(TRACE, own, name=words(), error=words(), kind=chance.randrange(7), events=events, trace_state="ot=th:c")
    resource = attributes("service.version", "service.instance.id", "service.namespace", "other")
    chunks = chunks_of(request(one, service=words(), resource=resource), logs(TRACE, words(), raised))
    envelopes = convert(chunks)
    assert len(envelopes) == 4
    assert [convert(as_chunks([item]))[0] for item in items_in(chunks, Weights())] == envelopes


@pytest.mark.parametrize("share", [0.001, 0.05, 0.3, 0.75, 1])
def test_weights_are_whole_and_add_up_to_the_runs_that_there_were(share):
    state, chance = with_threshold("", SamplingSettings(keep_successes=share).threshold), random.Random(1)
    weights = [Weights().of(Span(trace_id=chance.randbytes(16), trace_state=state)) for _ in range(3000)]
    assert {type(weight) for weight in weights} == {int}
    assert sum(weights) == pytest.approx(3000 / share, rel=0.02)


@pytest.mark.parametrize(
    ("state", "stated", "rate"),
    [("", None, 100), ("a=b,ot=rv:0;th:f333", None, 5), ("ot=th:8", 10.0, 5), ("ot=th:x", "nan", 100), ("", 0, 100)],
)
def test_a_runs_events_and_logs_have_the_rate_of_its_spans(state, stated, rate):
    one = root(TRACE, {"_MS.sampleRate": stated}, trace_state=state, events=[event("note", {})])
    chunks = chunks_of(request(one), logs(TRACE, "its own"), logs(new_trace(), "another's"))
    assert [envelope["sampleRate"] for envelope in convert(chunks)] == [rate, rate, rate, 100]
