import base64
import contextlib
import json
import math
import tracemalloc
from collections import deque
from unittest.mock import Mock

import pytest
from google.protobuf.json_format import MessageToJson
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanward_collector.otlp import json_text
from spanward_collector.otlp.codec import Decoded, decode_json, decode_protobuf, encode_json
from spanward_collector.otlp.errors import MalformedError
from spanward_processors.otlp.signals import REQUEST_TYPES, Signal
from spanward_processors.otlp.wire import Envelope, field, unwrap, weight
from tests.otlp.samples import SPAN_ID, TRACE_ID, mutated, names, random_request, span, spans_of, traces

SECRET = "jane@example.com"


@pytest.fixture(autouse=True, params=[None, 150], ids=["whole", "in parts"])
def window(request, monkeypatch):
    """JSON that does not fit the window takes another way, to the same result."""
    if request.param:
        monkeypatch.setattr(json_text, "_WINDOW", request.param)


def items(request):
    return list(unwrap(request.SerializeToString()))


def from_json(*spans):
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    return decode_json(Signal.TRACES, body.encode())


def with_value(value):
    return {"attributes": [{"key": "k", "value": value}]}


@pytest.mark.parametrize("signal", Signal)
def test_every_way_of_writing_a_request_reads_back_the_same(signal):
    for seed in range(25):
        request = random_request(signal, seed)
        assert items(decode_protobuf(signal, request.SerializeToString()).parsed()) == items(request)
        for body in (
            encode_json(request),
            b"\xef\xbb\xbf" + encode_json(request),
            MessageToJson(request).encode(),  # Base64 ids and enum names.
            MessageToJson(request, preserving_proto_field_name=True).encode(),
        ):
            assert items(decode_json(signal, body).parsed()) == items(request), seed


@pytest.mark.parametrize("signal", Signal)
@pytest.mark.parametrize("decode", [decode_json, decode_protobuf])
def test_a_damaged_body_is_refused_or_gives_a_valid_request(signal, decode):
    request = random_request(signal, 1)
    body = encode_json(request) if decode is decode_json else request.SerializeToString()
    taken = []
    for seed in range(200):
        with contextlib.suppress(MalformedError):
            taken.append(decode(signal, mutated(body, seed)).parsed())
    assert 0 < len(taken) < 200
    assert [REQUEST_TYPES[signal].FromString(one.SerializeToString()) for one in taken] == taken


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"traceId": TRACE_ID.hex().upper()}, {"trace_id": TRACE_ID}),
        ({"spanId": base64.urlsafe_b64encode(SPAN_ID).decode().rstrip("=")}, {"span_id": SPAN_ID}),
        ({"startTimeUnixNano": 1700000000123456789}, {"start_time_unix_nano": 1700000000123456789}),
        ({"startTimeUnixNano": 1.7e18}, {"start_time_unix_nano": 17 * 10**17}),
        ({"status": {"code": "Error"}, "kind": "3"}, {"status": {"code": 2}, "kind": 3}),
        ({"kind": "SPAN_KIND_OF_THE_FUTURE", "future": [1]}, {}),
        ({"parentSpanId": None, "status": None, "events": None}, {}),
        ({"name": "cut \ud83d"}, {"name": "cut \ufffd"}),
        (with_value({"doubleValue": -math.inf}), with_value({"double_value": -math.inf})),
        (with_value({"arrayValue": {"values": [None]}}), with_value({"array_value": {"values": [{}]}})),
    ],
)
def test_json_as_it_is_really_written(written, meant):
    assert spans_of(from_json(written).parsed()) == spans_of(traces(meant))


@pytest.mark.parametrize("written", [math.nan, "NaN"])
def test_not_a_number_survives(written):
    assert b'{"doubleValue":"NaN"}' in encode_json(from_json(with_value({"doubleValue": written})).parsed())


def test_the_names_from_before_scopes():
    old = {"instrumentationLibrary": {"name": "library"}, "spans": [{"name": "a"}]}
    body = json.dumps({"resourceSpans": [{"instrumentationLibrarySpans": [old]}]}).encode()
    [scope] = decode_json(Signal.TRACES, body).parsed().resource_spans[0].scope_spans
    assert (scope.scope.name, scope.spans[0].name) == ("library", "a")


@pytest.mark.parametrize(
    "bad",
    [
        SECRET,
        {"traceId": SECRET},
        {"traceId": 7},
        {"links": [{"spanId": "abc"}]},
        {"name": [SECRET]},
        {"attributes": {SECRET: SECRET}},
        {"startTimeUnixNano": SECRET},
        {"startTimeUnixNano": -1},
        {"status": SECRET},
        with_value({"intValue": 2**63}),
        with_value({"intValue": 1.5}),
        with_value({"intValue": True}),
        with_value({"boolValue": "false"}),
        with_value({"bytesValue": SECRET}),
        with_value({"doubleValue": 10**400}),
    ],
)
def test_a_bad_json_span_costs_only_itself(bad):
    decoded = from_json({"name": "a"}, bad, {"name": "b"})
    assert (names(decoded.parsed()), decoded.rejected.total()) == (["a", "b"], 1)
    assert SECRET not in str(decoded.rejected)


def test_invalid_utf8_in_a_protobuf_span_costs_only_itself():
    body = traces(span("a"), span("????"), span("b")).SerializeToString().replace(b"????", b"\xff" * 4)
    decoded = decode_protobuf(Signal.TRACES, body)
    assert (names(decoded.parsed()), decoded.rejected.total()) == (["a", "b"], 1)


def test_a_bad_resource_costs_only_its_own_spans():
    bad = traces(span("a"), span("b"))
    bad.resource_spans[0].resource.attributes.add(key="????")
    body = bad.SerializeToString().replace(b"????", b"\xff" * 4) + traces(span("c")).SerializeToString()
    decoded = decode_protobuf(Signal.TRACES, body)
    assert (names(decoded.parsed()), decoded.rejected.total()) == (["c"], 2)


@pytest.mark.parametrize("in_event", [False, True])
@pytest.mark.parametrize("levels", [46, 47, 48, 49, 60])
def test_both_encodings_keep_just_the_nesting_that_protobuf_can_read_again(levels, in_event):
    request = traces(span("a"), span("deep"))
    deep = spans_of(request)[1]
    value = (deep.events.add() if in_event else deep).attributes.add().value
    for _ in range(levels):
        value = value.array_value.values.add()
    value.int_value = 1
    for decode, body in (decode_protobuf, request.SerializeToString()), (decode_json, encode_json(request)):
        decoded = decode(Signal.TRACES, body)
        assert decoded.rejected.total() == (levels > 47)
        assert type(request).FromString(decoded.parsed().SerializeToString()) == decoded.parsed()


@pytest.mark.parametrize(
    ("decode", "body", "cause"),
    [
        (decode_protobuf, b"\xff\xff\xff\xff", "not valid protobuf"),
        (decode_protobuf, traces(span(SECRET)).SerializeToString()[:-1], "not valid protobuf"),
        (decode_json, f'{{"resourceSpans": ["{SECRET}'.encode(), "not valid JSON"),
        (decode_json, f'{{"resourceSpans": "{SECRET}"}}'.encode(), "resourceSpans is not a JSON array"),
        (decode_json, b'{"resourceSpans": []} {}', "extra data"),
        (decode_json, b'{"resourceSpans": [{}, ]}', "not valid JSON"),
        (decode_json, b'{"resourceSpans": [{} {}]}', "not valid JSON"),
        (decode_json, b"[]", "not a JSON object"),
        (decode_json, b'{"future":' + b"[" * 1_000_000, "nested too deeply"),
        (decode_json, b'{"resourceLogs": []}', "holds logs, not traces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_without_being_quoted(decode, body, cause):
    with pytest.raises(MalformedError, match=cause) as raised:
        decode(Signal.TRACES, body)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("body", [b"", b"{}", b'{"resourceSpans": null, "future": 1}'])
def test_an_empty_request_is_valid(body):
    assert decode_json(Signal.TRACES, body) == Decoded(Signal.TRACES)


def test_json_is_written_as_the_specification_asks():
    written = json.loads(encode_json(span("a", kind="SPAN_KIND_CLIENT", end_time_unix_nano=5)))
    ids = {"traceId": TRACE_ID.hex(), "spanId": SPAN_ID.hex()}
    assert written == ids | {"name": "a", "kind": 3, "endTimeUnixNano": "5"}


def test_responses_and_errors_are_written_too():
    response = ExportTraceServiceResponse(partial_success={"rejected_spans": 2})
    assert encode_json(response) == b'{"partialSuccess":{"rejectedSpans":"2"}}'
    status = Status(code=14)
    status.details.add().Pack(RetryInfo(retry_delay={"seconds": 2}))
    assert json.loads(encode_json(status))["details"][0]["retryDelay"] == "2s"


def attribute_list(count):
    return field(9, field(2, field(5, field(1, b"") * count)))


@pytest.mark.parametrize(
    ("spans", "least_slices"),
    [([b""] * 5000, 13), ([field(11, b"") * 30_000] * 5, 5), ([field(5, b"x" * 300_000)] * 10, 4)],
    ids=["many", "crowded", "large"],
)
def test_a_request_is_cut_into_slices_that_are_quick_to_take(spans, least_slices):
    envelope = Envelope(field(1, field(1, b"key")), field(1, b"scope"), b"one", b"two")
    decoded = decode_protobuf(Signal.TRACES, envelope.wrap(spans))
    assert [item for one in decoded.slices for item in unwrap(one.data)] == [(envelope, one) for one in spans]
    assert len(decoded.slices) >= least_slices
    assert max(weight(one.data) for one in decoded.slices) < 41_000


def test_an_item_with_too_many_values_is_refused_unparsed_and_text_is_not_mistaken_for_them():
    lines = field(5, b"\n" * 2_000_000)
    decoded = decode_protobuf(Signal.TRACES, Envelope().wrap([attribute_list(500_000), attribute_list(400_000), lines]))
    assert (len(spans_of(decoded.parsed())), decoded.rejected) == (2, {"more than 500,000 values": 1})


@pytest.mark.parametrize(
    ("buckets", "is_taken"),
    [(field(2, b"!" * 400_000), True), (field(2, b"!" * 2_000_000), False), (b"\x10!" * 600_000, False)],
    ids=["fewer", "packed", "one by one"],
)
def test_a_histograms_buckets_count_as_values(buckets, is_taken):
    decoded = decode_protobuf(Signal.METRICS, Envelope().wrap([field(10, field(1, field(8, buckets)))]))
    assert decoded.rejected == ({} if is_taken else {"more than 500,000 values": 1})


def test_a_large_resource_makes_for_slices_of_few_items():
    decoded = decode_protobuf(Signal.TRACES, Envelope(field(1, field(1, b"k" * 100_000))).wrap([b""] * 100))
    assert [len(list(unwrap(one.data))) for one in decoded.slices] == [41, 41, 18]


def test_one_emoji_does_not_multiply_the_memory_that_json_takes():
    body = json.dumps(["word " * 1000] * 1000 + ["\N{GRINNING FACE}"], ensure_ascii=False).encode()
    tracemalloc.start()
    try:
        last = deque(json_text.Scanner(body).value(), maxlen=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (last[0], peak < 2 * len(body)) == ("\N{GRINNING FACE}", True)


def test_deep_json_is_not_parsed_again_at_each_level(monkeypatch):
    monkeypatch.setattr(json_text, "FORGIVING", parser := Mock(wraps=json_text.FORGIVING))
    decode_json(Signal.TRACES, b'{"future":' + b"[" * 200 + b'"%b"' % (b"x" * 300_000) + b"]" * 200 + b"}")
    assert parser.raw_decode.call_count < 50


def test_a_resource_with_too_many_attributes_costs_only_its_own_items():
    body = Envelope(field(1, b"") * 50_000).wrap([b"", b""]) + traces(span("c")).SerializeToString()
    decoded = decode_protobuf(Signal.TRACES, body)
    assert (names(decoded.parsed()), decoded.rejected) == (["c"], {"Resource has more than 20,000 attributes": 2})


def test_in_json_a_resource_may_follow_its_spans_and_a_bad_one_costs_only_those():
    def group(value):
        return {"scopeSpans": [{"spans": [{"name": "a" * 200}] * 3}], "resource": with_value(value)}

    body = json.dumps({"resourceSpans": [group({"intValue": SECRET}), group({"intValue": 7})]}).encode()
    decoded = decode_json(Signal.TRACES, body)
    [taken] = decoded.parsed().resource_spans
    assert (taken.resource.attributes[0].value.int_value, len(taken.scope_spans[0].spans)) == (7, 3)
    assert decoded.rejected.total() == 3
