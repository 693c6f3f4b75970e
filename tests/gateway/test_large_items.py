"""An item or a resource that is too large to handle at once keeps its place, and loses its largest values."""

import tracemalloc

import pytest

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.otlp.codec import decode_json, decode_protobuf, encode_json
from spanward_collector.otlp.protocol import read_partial_success
from spanward_processors.otlp.signals import Signal, signal_of, spans_in
from spanward_processors.otlp.values import key_values
from spanward_processors.otlp.wire import Envelope, field
from tests.support.gateway import eventually
from tests.support.spans import attributes_of, logs, model, new_trace, request, root, span, tool

MB, MARKER = 1_000_000, "<UNSCRUBBED_TOO_LARGE>"


def decoded(message, **policy):
    return decode_protobuf(signal_of(message), message.SerializeToString(), GatewayPolicy.model_validate(policy))


def test_the_largest_values_go_wherever_they_are_and_the_rest_stays_as_it_was():
    def made(large):
        event = {"name": "said", "attributes": key_values({"text": large, "small": "y" * 300})}
        values = {"list": large if large == MARKER else (large,), "kept": "k" * 4 * MB, "count": 7}
        return request(root(trace, values, error=large, name=large, events=[event]), span(trace, 2))

    trace = new_trace()
    result = decoded(made("x" * 5 * MB))
    assert (result.replaced, result.rejected) == (4, {})
    assert list(spans_in(result.parsed())) == list(spans_in(made(MARKER)))


@pytest.mark.parametrize(("max_size", "is_whole"), [("4MiB", False), ("1kB", False), ("12MB", True)])
def test_a_policy_that_scrubs_longer_texts_gets_them(max_size, is_whole):
    result = decoded(logs(new_trace(), "x" * 12 * MB), scrub={"max_size": max_size})
    body = result.parsed().resource_logs[0].scope_logs[0].log_records[0].body.string_value
    assert (len(body), body[:30]) == ((12 * MB, "x" * 30) if is_whole else (len(MARKER), MARKER))


def test_what_cannot_be_made_small_is_refused_alone():
    trace, unknown_fields = new_trace(), field(99, b"x" * 200) * 100_000
    over = root(trace, {"large": "x" * 17 * MB}).SerializeToString()
    body = Envelope().wrap([over, unknown_fields, span(trace, 2).SerializeToString()])
    result = decode_protobuf(Signal.TRACES, body, GatewayPolicy())
    assert list(spans_in(result.parsed())) == [span(trace, 2)]
    assert [("attribute_size" in why, "small values" in why) for why in result.rejected] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(("decode", "most"), [(decode_protobuf, 0.5), (decode_json, 3)])
def test_a_large_span_is_not_copied_again_and_again(decode, most):
    message, policy = request(root(new_trace(), dict.fromkeys("abcd", "x" * 9 * MB))), GatewayPolicy()
    body = encode_json(message) if decode is decode_json else message.SerializeToString()
    tracemalloc.start()
    try:
        assert decode(Signal.TRACES, body, policy).replaced == 4
        assert tracemalloc.get_traced_memory()[1] < most * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("size", "traces", "whole"), [(3000, 3000, 3000), (100_000, 1, 3000), (100_000, 3000, 52), (2 * MB, 1, 0)]
)
def test_copies_of_a_resource_take_a_few_times_the_request_and_no_span_is_lost(size, traces, whole):
    ids = [new_trace() for _ in range(traces)]
    spans = [span(ids[number % traces], number + 2) for number in range(3000 if traces > 1 else 1000)]
    groups = decoded(request(*spans, resource={"notes": "x" * size})).parsed().resource_spans
    notes = [attributes_of(one.resource)["notes"] for one in groups for _ in one.scope_spans[0].spans]
    assert {attributes_of(one.resource)["service.name"] for one in groups} == {"shop"}
    assert len(notes) == len(spans)
    assert len(notes) - notes.count(MARKER) == pytest.approx(min(whole, len(spans)), abs=3)


def test_a_resource_of_small_values_is_not_copied_without_end():
    resource = {f"key{number}": "value" for number in range(5000)}
    result = decoded(request(*(root(new_trace()) for _ in range(1000)), resource=resource))
    assert 0 < len(list(spans_in(result.parsed()))) == 1000 - result.rejected.total() < 100


def test_such_spans_are_counted_and_delivered_and_their_sender_is_told(serve, new_backend):
    hot, trace = new_backend(), new_trace()
    gateway = serve({"workspaces": {"hot": hot.workspace()}})
    for number in range(2, 10, 2):  # the same marker each time is no repeated call
        call = tool(trace, number + 1, {"text": str(number) * 9 * MB}, "done")
        refused, why = read_partial_success(Signal.TRACES, gateway.send(model(trace, number), call))
        assert (refused, MARKER in why) == (0, True)
    reply = gateway.checkpoint(trace, "tool", model(trace, 20, attributes={"input.value": "x" * 9 * MB}))
    assert (reply["abort"], reply["remaining"]["turns"], reply["spans_stored"]) == (None, 3, True)
    gateway.send(root(trace, error="no"))
    eventually(lambda: hot.numbers(trace) == [*range(1, 10), 20])
    assert MARKER in hot and gateway.metric("removals_total", type="UNSCRUBBED_TOO_LARGE") == 4
