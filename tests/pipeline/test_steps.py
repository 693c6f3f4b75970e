"""Long runs are rebuilt in steps and judged in another thread, with the results that one piece would have."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from msgspec.structs import astuple

from spanward_processors.breaker import rules
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import AcceptResult, RawRequest
from spanward_processors.pipeline import control
from spanward_processors.pipeline.steps import finish
from spanward_processors.scrubbing.jobs import unchanged
from tests.support.spans import model, new_trace, request, root, span, tool
from tests.support.world import World

NO_LIMITS = [{"turns": None, "tokens": None}]
LONG, SLICE = 1200, 100


class Held:
    """An executor whose work is done when the test says so."""

    def __init__(self):
        self.waiting = []

    def submit(self, work):
        self.waiting.append((work, future := Future()))
        return future

    def work(self):
        while self.waiting:
            work, future = self.waiting.pop()
            future.set_result(work())


def calls(trace, count, first=2):
    return [tool(trace, n, {"page": n}, f"page {n}") if n % 2 else model(trace, n) for n in range(first, first + count)]


def world_with(*spans):
    world = World(budgets=NO_LIMITS)
    for start in range(0, len(spans), SLICE):
        world.send(*spans[start : start + SLICE])
    return world


def tables_of(world):
    return [{labels: astuple(one) for labels, one in table.items()} for table in world.pipeline.meter.tables]


def spans_read_in_each(steps, world, monkeypatch):
    reader, counts = world.pipeline.intake.reader, [0]
    read_span = type(reader).read_span

    def counting(*arguments):
        counts[-1] += 1
        return read_span(*arguments)

    monkeypatch.setattr(type(reader), "read_span", counting)
    for _ in steps:
        counts.append(0)
    return counts


def next_spans(world, traces):
    spans = RawRequest.of(request(*[span(trace, 5000) for trace in traces]))
    return world.pipeline.accepting(spans, lambda: world.now, AcceptResult())


WAYS_BACK = {
    "recovery": lambda world, _: world.pipeline.settling(lambda: world.now),
    "spans": next_spans,
    "checkpoints": lambda world, traces: (
        step
        for trace in traces
        for step in control.preparing(world.pipeline, control.CheckpointRequest(trace, "model"), lambda: world.now)
    ),
}


@pytest.mark.parametrize("way", WAYS_BACK)
@pytest.mark.parametrize("runs", [1, 20])
def test_no_step_rebuilds_more_than_a_few_hundred_spans(way, runs, monkeypatch):
    traces = [new_trace() for _ in range(runs)]
    world = world_with(*[one for trace in traces for one in calls(trace, LONG // runs)])
    before = [world.pipeline.runs[trace].tally.totals() for trace in traces]
    world.restart()
    counts = spans_read_in_each(WAYS_BACK[way](world, traces), world, monkeypatch)
    assert max(counts) < 3.1 * SLICE
    assert LONG <= sum(counts) <= LONG + runs
    assert [world.pipeline.runs.in_memory(trace).tally.totals() for trace in traces] == before


def test_an_export_rebuilds_its_run_in_steps(monkeypatch):
    world = world_with(*calls(trace := new_trace(), LONG))
    world.pipeline.accept(RawRequest.of(request(root(trace, error="no"))), world.now)
    world.pipeline.advance(world.now)
    world.pipeline.configure(world.pipeline.policy, world.pipeline.routes)
    steps = world.pipeline.exports.starting(jobs := [], Priority.BULK, lambda: world.now)
    assert max(spans_read_in_each(steps, world, monkeypatch)) < 3 * SLICE
    assert [job.trace_id for job in jobs] == [trace]


def test_spans_that_come_between_two_steps_of_a_rebuild_count_once():
    world = world_with(*calls(trace := new_trace(), LONG))
    world.restart()
    next(steps := world.pipeline.fetching(trace))
    world.send(*calls(trace, 4, first=LONG))
    finish(steps)
    assert world.pipeline.runs[trace].tally.totals().turns == LONG // 2 + 1


def test_a_run_that_is_erased_while_it_is_rebuilt_stays_erased():
    world = world_with(*calls(trace := new_trace(), LONG))
    world.restart()
    next(steps := world.pipeline.settling(lambda: world.now))
    world.pipeline.release(trace, None, world.now)
    finish(steps)
    assert world.pipeline.known_run(trace) is None


def test_a_long_run_is_judged_in_another_thread_with_the_same_result(monkeypatch):
    trace, results, threads = new_trace(), [], set()
    loop = [tool(trace, number, {"page": 1}, "the same") for number in range(2000, 2004)]
    spans = [*calls(trace, LONG), *loop, model(trace, 2005, at=200_000), root(trace)]
    find_loop = rules.no_progress_loop
    monkeypatch.setattr(
        rules, "no_progress_loop", lambda *it: threads.add(threading.current_thread()) or find_loop(*it)
    )
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            world = World(budgets=NO_LIMITS)
            world.pipeline.threads.judging = executor
            threads.clear()
            world.send(*spans)
            world.settle()
            world.send(model(trace, 2006))
            world.settle()
            results.append((world.trip(trace), world.cold.spans(trace, "spanward.summary"), tables_of(world)))
    assert threads
    assert threading.current_thread() not in threads
    assert results[0][0] == "no_progress"
    assert results[0] == results[1]


@pytest.fixture
def settling():
    """A world in which a long run is being analysed."""
    world = world_with(*calls(trace := new_trace(), LONG), root(trace))
    world.pipeline.threads.judging, world.now = Held(), world.now + 3
    steps = world.pipeline.settling(lambda: world.now)
    assert not next(steps).done()
    return world, trace, steps


def test_other_runs_go_on_while_one_is_analysed_and_its_own_spans_wait(settling):
    world, trace, steps = settling
    pipeline = world.pipeline
    assert not control.checkpoint(pipeline, control.CheckpointRequest(new_trace(), "model"), world.now).abort
    late = pipeline.accepting(RawRequest.of(request(model(trace, 5000))), lambda: world.now, AcceptResult())
    assert not next(filter(None, late)).done()
    pipeline.threads.judging.work()
    pipeline.threads.judging = None
    finish(late)
    finish(steps)
    assert (pipeline.runs[trace].settlings, pipeline.runs[trace].is_open) == (1, True)
    world.settle()
    assert sum(series.turns for series in pipeline.meter.tables.models.values()) == LONG // 2 + 1


def test_a_run_settles_once_if_the_policy_changes_while_it_is_analysed(settling):
    world, trace, steps = settling
    world.pipeline.configure(world.pipeline.policy, world.pipeline.routes)
    world.pipeline.threads.judging.work()
    world.pipeline.threads.judging = None
    finish(steps)
    world.settle()
    assert len(world.cold.made(trace, "summary")) == 1
    assert sum(series.turns for series in world.pipeline.meter.tables.models.values()) == LONG // 2


def test_a_checkpoint_has_the_calls_of_a_rebuilt_run_checked_aside_and_only_once():
    trace = new_trace()
    world = world_with(
        *[tool(trace, number, {"page": 1}, "the same") for number in range(2, 6)], *calls(trace, LONG, 6)
    )
    world.restart()
    pipeline, question = world.pipeline, control.CheckpointRequest(trace, "model")
    pipeline.threads.judging = Held()
    steps = control.preparing(pipeline, question, lambda: world.now)
    assert next(filter(None, steps))
    pipeline.threads.judging.work()
    finish(steps)
    assert not any(control.preparing(pipeline, question, lambda: world.now))
    assert pipeline.runs[trace].breaker.trip.rule == "no_progress"


def test_a_long_run_that_is_in_the_way_is_settled_in_steps_though_it_has_not_gone_quiet():
    world = world_with(*calls(trace := new_trace(), LONG))
    with ThreadPoolExecutor(1) as world.pipeline.threads.judging:
        world.pipeline.settle(world.pipeline.runs[trace], world.now)
        assert not world.pipeline.runs[trace].settlings
        world.wait(0)
    assert world.summary(trace)["turns"] == LONG // 2


def test_a_run_that_changes_while_another_is_rebuilt_is_exported_once():
    world, short, long = World(), new_trace(), new_trace()

    def accept(*spans):
        world.pipeline.accept(RawRequest.of(request(*spans)), world.now)
        world.pipeline.advance(world.now)

    accept(span(short, 2, error="no"))
    for number in range(2, 500):
        accept(span(long, number, error="no"))
    world.pipeline.runs.forget(long)
    steps = world.pipeline.exports.starting(started := [], Priority.BULK, lambda: world.now)
    next(steps)
    accept(span(short, 3))
    finish(steps)
    assert [job.trace_id for job in started] == [short, long]
    world.pipeline.exports.finish(started, [unchanged(job.scrub) for job in started], world.now)
    world.wait(0)
    assert world.hot.numbers(short) == [3]  # the first job, which the test did not deliver, had the other


def with_new_keys(one):
    for number in range(3000):
        one.events.add().attributes.add(key=f"{one.span_id.hex()}.{number}x")
    return one


def held_threads(world):
    world.pipeline.threads.judging = world.pipeline.threads.reading = threads = Held()
    return threads


def finished_in_a_thread(steps, threads):
    """Returns how often something was left to the thread."""
    count = 0
    for awaited in steps:
        count += bool(awaited)
        threads.work()
    return count


def test_a_span_with_thousands_of_new_keys_is_read_in_a_thread_and_counts_once():
    world, trace, result = World(budgets=NO_LIMITS), new_trace(), AcceptResult()
    pipeline, clock = world.pipeline, lambda: world.now
    threads = held_threads(world)
    spans = RawRequest.of(request(span(bytes(16), 1), model(trace, 2), with_new_keys(model(trace, 3))))
    assert finished_in_a_thread(pipeline.accepting(spans, clock, result), threads) == 1
    assert (result.rejected.total(), pipeline.runs[trace].tally.totals().turns) == (1, 2)
    assert not finished_in_a_thread(pipeline.accepting(RawRequest.of(request(model(trace, 4))), clock, result), threads)

    pipeline.configure(pipeline.policy, pipeline.routes)
    assert finished_in_a_thread(pipeline.fetching(trace), threads) == 1
    assert pipeline.runs[trace].tally.totals().turns == 3

    unstored = RawRequest.of(request(with_new_keys(model(trace, 5))))
    assert finished_in_a_thread(pipeline.counting_only(unstored, trace, clock), threads) == 1
    assert pipeline.runs[trace].tally.totals().turns == 4


def test_spans_that_were_read_before_a_reload_are_judged_by_the_new_policy():
    world, trace = World(budgets=NO_LIMITS), new_trace()
    spans = RawRequest.of(request(*[model(trace, n, attributes={"tier": "free"}) for n in (2, 3, 4)]))
    next(steps := world.pipeline.accepting(spans, lambda: world.now, AcceptResult()))
    stricter = World(budgets=[{"when": {"attributes": {"tier": "free"}}, "turns": 2}]).pipeline.policy
    world.pipeline.configure(stricter, world.pipeline.routes)
    finish(steps)
    world.pipeline.advance(world.now)
    assert world.pipeline.runs[trace].breaker.trip.rule == "turns"


def test_nobody_waits_for_a_long_run_only_to_see_whether_it_is_open():
    world = world_with(*calls(trace := new_trace(), LONG))
    world.restart()
    assert world.pipeline.open_run(trace) is None
    finish(world.pipeline.fetching(trace))
    assert world.pipeline.open_run(trace).is_open


def told_failures(trace, padding):
    """Two failed calls that only a prompt tells of, beside parts that take long to read."""
    asked = [{"type": "tool_call", "id": f"call-{n}", "name": "pay", "arguments": {"to": "shop"}} for n in (1, 2)]
    answers = [{"type": "tool_call_response", "id": f"call-{n}", "response": "Error: card refused"} for n in (1, 2)]
    history = [{"role": "assistant", "parts": [*asked, *[{}] * padding]}, {"role": "tool", "parts": answers}]
    return model(trace, 2, attributes={"gen_ai.input.messages": json.dumps(history)})


@pytest.mark.parametrize(("padding", "in_a_thread"), [(0, 0), (10_000, 1)])
def test_messages_that_are_slow_to_read_count_alike_from_a_thread(padding, in_a_thread):
    world, trace = World(budgets=NO_LIMITS), new_trace()
    pipeline, clock = world.pipeline, lambda: world.now
    threads = held_threads(world)
    finish(pipeline.accepting(RawRequest.of(request(told_failures(trace, padding))), clock, AcceptResult()))
    assert finished_in_a_thread(pipeline.evaluating(clock), threads) == in_a_thread
    assert (pipeline.runs[trace].tally.totals().tool_failures, "error" in pipeline.runs[trace].reasons) == (2, True)

    pipeline.configure(pipeline.policy, pipeline.routes)
    assert finished_in_a_thread(pipeline.fetching(trace), threads) == in_a_thread
    assert pipeline.runs[trace].tally.totals().tool_failures == 2


def test_a_checkpoint_waits_for_its_own_runs_slow_messages():
    world, trace = World(budgets=[{"tool_calls": 2, "repeated_failures": None}]), new_trace()
    pipeline, clock, question = world.pipeline, lambda: world.now, control.CheckpointRequest(trace, "tool")
    threads = held_threads(world)
    finish(pipeline.counting_only(RawRequest.of(request(told_failures(trace, 10_000))), trace, clock))
    assert finished_in_a_thread(control.preparing(pipeline, question, clock), threads) == 1
    assert control.checkpoint(pipeline, question, world.now).abort.rule == "tool_calls"


SLOW_USAGE = {
    "as Python writes it": {"langfuse.observation.usage_details": repr({"input": 7, "rest": [1] * 12_000})},
    "wide": {"gen_ai.output.messages": json.dumps({"usage": {"input_tokens": 7, **dict.fromkeys(range(20_000), 1)}})},
}


@pytest.mark.parametrize("shape", SLOW_USAGE)
def test_usage_that_is_slow_to_find_is_found_in_a_thread(shape):
    world, trace = World(), new_trace()
    threads = held_threads(world)
    none = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}
    spans = RawRequest.of(request(model(trace, 2, attributes=none | SLOW_USAGE[shape])))
    assert finished_in_a_thread(world.pipeline.accepting(spans, lambda: world.now, AcceptResult()), threads) == 1
    assert world.pipeline.runs[trace].tally.totals().tokens == 7


def test_failures_with_large_arguments_are_compared_in_a_thread():
    world, trace = World(), new_trace()
    threads = held_threads(world)
    failures = [tool(trace, n, {f"key{key}": n for key in range(250)}, error="no such") for n in range(2, 40)]
    world.pipeline.accept(RawRequest.of(request(*failures)), world.now)
    assert finished_in_a_thread(world.pipeline.evaluating(lambda: world.now), threads) == 1


def test_metadata_of_megabytes_is_not_stored_twice():
    world, trace = World(), new_trace()
    world.send(span(trace, 2, {"gen_ai.tool.name": "search"}, name="x" * 2_000_000))
    ((_, record),) = world.spool.read(trace)
    assert len(record.metadata) < 1000 < 2_000_000 < len(record.payload)
    assert b"search" in record.metadata and b"<UNSCRUBBED_TOO_LARGE>" in record.metadata


def test_slow_messages_that_cannot_be_read_cost_only_themselves():
    world, trace = World(), new_trace()
    messages = {
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{}] * 3000}]),
        "gen_ai.input.messages": '[{"type": ' + "[" * 300 + "]" * 300 + "}]",
    }
    world.send(model(trace, 2, attributes=messages), root(trace))
    world.restart()
    world.settle()
    assert (len(world.cold.made(trace, "summary")), world.pipeline.runs[trace].tally.totals().turns) == (1, 1)


def test_runs_that_a_cancelled_request_has_not_judged_are_judged_later():
    world, traces = World(), [new_trace() for _ in range(3)]
    failures = [tool(trace, n, {"to": "shop"}, error="card refused") for trace in traces for n in (2, 3)]
    world.pipeline.accept(RawRequest.of(request(*failures)), world.now)
    next(steps := world.pipeline.evaluating(lambda: world.now))
    steps.close()
    world.pipeline.advance(world.now)
    assert [world.pipeline.runs[trace].breaker.trip.rule for trace in traces] == ["repeated_failures"] * 3


def test_a_quota_stops_no_other_run_while_the_heaviest_is_read_back():
    world = World(budgets=NO_LIMITS, pools=[{"service": "shop", "tokens_per_minute": 10_000}])
    heavy, light = new_trace(), new_trace()
    for first in range(3, LONG, SLICE):
        world.send(*[span(heavy, number) for number in range(first, first + SLICE)])
    world.send(model(heavy, 2, tokens=5500))
    world.restart()
    world.pipeline.accept(RawRequest.of(request(model(light, 2, tokens=3000))), world.now)
    world.pipeline.advance(world.now)
    world.send(model(light, 3))
    assert [bool(world.pipeline.runs[trace].breaker.trip) for trace in (heavy, light)] == [True, False]


def test_a_rebuild_pauses_between_records_that_are_each_a_little_slow(monkeypatch):
    world, trace = World(budgets=NO_LIMITS), new_trace()
    answer = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{}] * 2000}])}
    for number in range(2, 22):
        world.send(model(trace, number, attributes=answer))
    world.restart()
    assert max(spans_read_in_each(world.pipeline.fetching(trace), world, monkeypatch)) <= 2


def test_an_abort_does_not_wait_for_its_runs_slow_messages():
    world, trace = World(budgets=NO_LIMITS), new_trace()
    world.pipeline.accept(RawRequest.of(request(told_failures(trace, 10_000))), world.now)
    control.abort(world.pipeline, trace, "on-call", "runaway", world.now)
    assert [job.trace_id for job in world.pipeline.exports.start(Priority.URGENT, world.now)] == [trace]


def test_nothing_leaves_before_its_large_arguments_have_been_checked():
    schemas = {"tools": {"search": {"arguments": {"required": ["query"]}}}, "on_violation": "withhold"}
    world, trace = World(findings={"schemas": schemas}), new_trace()
    world.send(span(trace, 2, error="no"))
    pipeline, threads = world.pipeline, held_threads(world)
    pipeline.accept(RawRequest.of(request(tool(trace, 3, {"text": "x" * 100_000}))), world.now)
    pipeline.queues.failing[trace] = None
    assert not pipeline.exports.start(Priority.BULK, world.now)
    assert finished_in_a_thread(pipeline.evaluating(lambda: world.now), threads) == 1
    assert "schema_violation" in pipeline.runs[trace].reasons
    assert pipeline.queues.has_work(Priority.BULK)
