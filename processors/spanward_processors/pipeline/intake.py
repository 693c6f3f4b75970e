"""Turns what a request has for one run into a record for the spool, and adds what it says to the run's tally."""

from collections.abc import Iterable
from functools import partial
from itertools import compress
from operator import attrgetter

from spanward_processors.base.effort import UNITS_A_STEP, spend
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.reader import Reader
from spanward_processors.findings.schemas import Schemas
from spanward_processors.otlp.lazy import lazy_span
from spanward_processors.otlp.signals import AcceptResult, Signal
from spanward_processors.otlp.wire import unwrap, wrap_all
from spanward_processors.pipeline.reading import Arrival, RequestReader
from spanward_processors.policy import Policy
from spanward_processors.run.prices import Pricer
from spanward_processors.run.records import Logs, Spans
from spanward_processors.run.state import Run

_CHECKED_AT_ONCE = 32 << 10
_span_id = attrgetter("span_id")


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._most_spans, self.pricer = policy.limits.spans_per_trace, Pricer(policy.prices, policy.currency)
        wanted = policy.findings.schemas
        is_on = (wanted.from_traces or wanted.tools) and "schema_violation" not in policy.findings.disabled
        self._schemas = Schemas(wanted) if is_on else None
        self.reader = Reader(
            policy.conventions,
            policy.metadata.keys,
            policy.conditions,
            kept=policy.cap_keys,
            with_content=bool(is_on),
            with_definitions=wanted.from_traces,
        )
        self.requests = RequestReader(self.reader, policy.limits)

    def take(self, run: Run, arrival: Arrival, result: AcceptResult, now: float) -> Spans | Logs | None:
        """None if nothing in it is new to the run."""
        if arrival.log_digest:
            return self._take_logs(run, arrival, result, now)
        tally = run.tally
        new = len(set(map(_span_id, arrival.infos)).difference(tally.parents))
        if new < len(arrival.infos) or len(tally.parents) + new > self._most_spans:
            if not any(chosen := self._are_new(run, arrival.infos, result)):
                return None
            arrival = arrival.only(chosen)
        known, infos, payload = tally.attributes, arrival.infos, arrival.payload
        subjects = self.tally(run, infos, result)
        learned = () if tally.attributes is known else tuple(tally.attributes.items())
        return Spans(now, len(infos), arrival.metadata, payload, subjects, arrival.escalations, len(payload), learned)

    def count_only(self, run: Run, infos: list[SpanInfo]) -> None:
        """Adds only what the spans spent, so that they are still new to the run when they come again."""
        tally = run.tally
        for info in (new := list(compress(infos, self._are_new(run, infos, AcceptResult())))):
            tally.spending.add(info, self.pricer)
            tally.learn(info.attributes)
            tally.end, tally.conversation = max(tally.end, info.end), tally.conversation or info.conversation
        tally.read_messages(new)

    def recount(self, run: Run, signal: Signal, request: bytes) -> None:
        """Tallies spans or log records that were taken before."""
        self.tally(run, self.requests.read_again(signal, request))
        run.tally.finish_deferred()

    def tally(self, run: Run, infos: list[SpanInfo], result: AcceptResult | None = None) -> tuple[str, ...]:
        """Returns the people that the items are about."""
        subjects: list[str] = []
        tally, with_messages = run.tally, []
        for info in infos:
            tally.add(info, self.pricer)
            subjects += info.subjects
            if info.mentions:
                with_messages.append(info)
        # A log record may come before the spans that would show whether it is needed.
        if with_messages and (tally.spending.tool_calls.need_messages or not infos[0].span_id):
            tally.read_messages(with_messages)
        if self._schemas:
            check, size = partial(self._schemas.check, infos=infos, result=result), sum(map(_content_size, infos))
            if tally.deferred or size > _CHECKED_AT_ONCE:
                tally.deferred += (check,)
            else:
                spend(size / _CHECKED_AT_ONCE * UNITS_A_STEP)
                check(tally)
        return tuple(set(subjects)) if subjects else ()

    def prune(self, payload: bytes) -> bytes:
        """The metadata copy of a serialized request of spans."""
        pruned = []
        for envelope, data in unwrap(payload):
            self.reader.read_span(span := lazy_span(data), origin := self.reader.origin_of(envelope))
            pruned.append((origin.pruned, span.SerializeToString()))
        return wrap_all(pruned)

    def _take_logs(self, run: Run, logs: Arrival, result: AcceptResult, now: float) -> Logs | None:
        if logs.log_digest in run.tally.log_digests:
            return None
        if run.tally.logs >= (most := self._most_spans):
            result.rejected[f"the trace has {most:,} log records already (limits.spans_per_trace)"] += len(logs.infos)
            return None
        return Logs(now, len(logs.infos), logs.log_digest, logs.payload, self.tally(run, logs.infos, result))

    def _are_new(self, run: Run, infos: Iterable[SpanInfo], result: AcceptResult) -> list[bool]:
        """For each span, whether the run lacks it and has room for it."""
        seen, most, new_ids, answers = run.tally.parents, self._most_spans, set[bytes](), []
        for span_id in map(_span_id, infos):
            is_new = span_id not in seen and span_id not in new_ids
            if is_new and len(seen) + len(new_ids) >= most:
                result.rejected[f"the trace has {most:,} spans already (limits.spans_per_trace)"] += 1
                is_new = False
            if is_new:
                new_ids.add(span_id)
            answers.append(is_new)
        return answers


def _content_size(info: SpanInfo) -> int:
    """Of what a schema may be checked against."""
    return len(info.content.arguments) + len(info.content.result) if info.content else 0
