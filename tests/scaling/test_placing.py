import math
import random
from collections import Counter

import pytest
from pydantic import ValidationError

from spanward_collector.cluster.kafka.partitioning import partition_of, place
from spanward_collector.cluster.kafka.streams import Mark, Streams
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.net.ring import Ring
from spanward_processors.otlp.signals import REQUEST_TYPES, RawRequest, Signal, spans_in
from tests.support.spans import request, root, tool

LISTED = {"secret": "s" * 32, "name": "a", "peers": {"a": "http://a:1"}}


@pytest.mark.parametrize("seed", range(20))
def test_a_request_is_placed_whole_in_records_of_one_trace(seed):
    chance = random.Random(seed)
    traces = [chance.randbytes(16) for _ in range(4)]
    spans = [tool(chance.choice(traces), number, result="x" * chance.randrange(2500)) for number in range(2, 40)]
    found = []
    for placed in place(RawRequest.of(request(*spans)), 12, 2000, 1 << 20):
        own = list(spans_in(REQUEST_TYPES[Signal.TRACES].FromString(placed.value)))
        assert {span.trace_id.hex().encode() for span in own} == {placed.key}
        assert placed.partition == partition_of(placed.trace_id, 12) and placed.items == len(own)
        assert len(placed.value) <= 2000 or len(own) == 1
        found += own
    assert sorted(found, key=lambda span: span.span_id) == spans


def test_a_large_resource_is_not_copied_without_end():
    message = request(*(root(number.to_bytes(16)) for number in range(1, 1000)), resource={"large": "x" * 100_000})
    with pytest.raises(match=r"limits\.request_size"):
        list(place(RawRequest.of(message), 12, 1_000_000, 1 << 20))


@pytest.mark.parametrize("gateways", [2, 3, 8])
def test_a_new_gateway_takes_its_share_and_next_to_nothing_else_moves(gateways):
    chance, names = random.Random(gateways), [f"gateway-{number}:4317" for number in range(gateways + 1)]
    before, after, shuffled = Ring(names[:-1]), Ring(names), Ring(reversed(names))
    traces = [chance.randbytes(16) for _ in range(5000)]
    moved = Counter(after.owner_of(trace) for trace in traces if after.owner_of(trace) != before.owner_of(trace))
    assert moved.pop(names[-1]) / len(traces) == pytest.approx(1 / len(names), rel=0.4)
    assert moved.total() < len(traces) / 200
    assert all(after.owner_of(trace) == shuffled.owner_of(trace) for trace in traces)


def test_time_goes_by_the_slowest_partition_until_all_are_read():
    streams = Streams()
    spans, *others = streams.add(0)
    assert streams.horizon(1000) == -math.inf
    for stream in others:
        stream.is_behind = False
    assert [streams.time_of(spans, stamped, 1000) for stamped in (100, 50, 200)] == [100, 100, 200]
    streams.advance({spans: 3}, 1000)
    assert streams.horizon(1001) == 200
    spans.is_behind = False
    assert streams.horizon(5000) == 1000, "a worker that has stopped listening knows nothing later"
    assert [streams.time_of(spans, stamped, 1001) for stamped in (-1, 9999)] == [1000, 1001]


def test_an_end_that_was_fetched_during_a_pause_does_not_pass_for_the_present():
    streams = Streams()
    busy, *_ = streams.add(0)
    for stream in streams:
        stream.is_behind = False
    streams.advance({}, 100)
    assert streams.time_of(busy, 110, 5000) == 110
    busy.is_behind = False
    streams.advance({busy: 500}, 5000, is_all=False)
    assert streams.horizon(5000) == 110 and streams.time_of(busy, 111, 5000) == 111
    busy.is_behind = False
    streams.advance({busy: 501}, 5001)
    assert streams.horizon(5002) == 5001


@pytest.mark.parametrize(("paused", "horizon"), [(Signal.TRACES, 100), (Signal.LOGS, 200), (Signal.METRICS, 200)])
def test_runs_wait_for_spans_that_are_pushed_back_and_for_no_other_signal(paused, horizon):
    streams = Streams()
    for stream in streams.add(0):
        stream.is_behind = False
    streams.advance({}, 100)
    streams.pause(streams.get(paused, 0))
    streams.advance({}, 200)
    assert (streams.horizon(200), streams.lag(200)) == (horizon, 100)


def test_marks_move_only_past_what_was_read_before_the_pages_were_written():
    streams = Streams()
    spans = streams.add(0)[0]
    spans.mark, spans.clock = Mark(0, 0), 1
    streams.advance({spans: 10}, 1)
    move_marks = streams.snapshot()
    streams.advance({spans: 20}, 2)
    move_marks(lambda _: 4)
    assert streams.progress.marks == {(Signal.TRACES, 0): Mark(4, 10)}
    streams.snapshot()(lambda _: 25)  # a checkpoint's spans, taken ahead of their turn
    assert spans.mark == Mark(20, 20)


@pytest.mark.parametrize(
    ("offset", "metadata", "mark"),
    [(4, Mark(4, 10).metadata, (4, 10)), (4, "", (4, 4)), (4, "77", (4, 4)), (-1001, None, (0, 0))],
)
def test_an_offset_that_a_person_set_is_where_reading_goes_on(offset, metadata, mark):
    assert Mark.committed_as(offset, metadata) == mark


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"cluster": {"secret": "short"}}, "at least 32"),
        ({"cluster": LISTED | {"name": "b"}}, "which of the peers"),
        ({"cluster": LISTED | {"peers": {"a": "a:4318"}}}, "expected the URL"),
        ({"cluster": LISTED, "kafka": {"brokers": "k:1"}}, "left out"),
        ({"kafka": {"brokers": "kafka://k:9092"}}, "HOST:PORT"),
        ({"kafka": {"brokers": "k:1", "topics": {"logs": "otlp_spans"}}}, "a name of its own"),
    ],
)
def test_settings_that_cannot_work_are_refused(policy, complaint):
    with pytest.raises(ValidationError, match=complaint):
        GatewayPolicy.model_validate(policy)
