"""The trials of one call of the harness, on a guard and a journal of their own."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from opentelemetry.trace import NoOpTracerProvider

from spanward_guard.guard import Guard
from spanward_guard.testing import expectations
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.judging import FOR_REVIEW, Judge, in_rehearsal
from spanward_guard.testing.record import Plan, TrialRecord
from spanward_guard.testing.report import Finding, Report, merged
from spanward_guard.testing.scenario import FAILURES, InjectedFailure, Scenario
from spanward_guard.testing.state import Readers, call_blocking
from spanward_guard.testing.trial import Trial
from spanward_guard.tools.vetting import in_harness

logging.getLogger("spanward_guard").addFilter(lambda record: record.levelno < logging.ERROR or not in_harness.get())


@contextmanager
def scratch_guard() -> Iterator[Guard]:
    """Its failures are made up, so it sends no span and calls no person."""
    with tempfile.TemporaryDirectory(prefix="spanward-") as folder:
        guard = Guard(journal=f"sqlite:///{folder}/journal.db")
        guard._services.journal.database.is_durable = False
        guard._services.telemetry.use(NoOpTracerProvider())
        token = in_harness.set(True)
        try:
            yield guard
        finally:
            in_harness.reset(token)
            guard._services.journal.database.disconnect()


@dataclass
class TrialSeries:
    guard: Guard
    tools: Mapping[str, RegisteredTool]
    readers: Readers
    reset: Callable[[], object]
    scenario: Scenario
    trials: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        scenario = self.scenario
        if not (rehearsals := self._rehearse(finds_cuts=scenario.failure == "partial_write")):
            return
        judge = Judge(rehearsals, expectations.asserted(scenario, self.readers))
        record = self._try(judge, _plan(rehearsals[0], scenario.failing_number, scenario.failure))
        self._note(record, expectations.unmet(scenario, self.tools, record, rehearsals[0]))
        self._fail_each_undo(judge, record)

    def sweep(self) -> None:
        if not (rehearsals := self._rehearse(finds_cuts=True)):
            return
        judge = Judge(rehearsals)
        for step in rehearsals[0].steps:
            for failure in FAILURES:
                self._try(judge, _plan(rehearsals[0], step.number, failure))
        self._fail_each_undo(judge, self._try(judge, Plan()))

    def report(self) -> Report:
        findings = merged(self.findings)
        return Report(
            trials=tuple(self.trials),
            problems=tuple(one for one in findings if one.kind not in FOR_REVIEW),
            needs_review=tuple(one for one in findings if one.kind in FOR_REVIEW),
        )

    def _rehearse(self, *, finds_cuts: bool) -> tuple[TrialRecord, TrialRecord] | None:
        """Twice, to learn which parts of the state differ from run to run. None if the steps do not work at all."""
        first = self._play(Plan(is_rehearsal=True, finds_cuts=finds_cuts))
        self._note(first, in_rehearsal(first))
        if first.error is not None or first.refused:
            return None
        second = self._play(Plan(is_rehearsal=True))
        for name, value in first.before.items():
            if isinstance(value, Sized) and not isinstance(value, str) and len(value) != len(second.before[name]):
                raise ValueError(f"reset does not put {name} back as it was")
        if second.error is not None:
            raise ValueError("the steps work only once, so reset does not put everything back") from second.error
        return first, second

    def _fail_each_undo(self, judge: Judge, usual: TrialRecord) -> None:
        for step in reversed(usual.steps):
            if step.undos:
                record = self._try(judge, replace(usual.plan, failing_undo=step.number))
                self._note(record, expectations.out_of_order(record, usual))

    def _try(self, judge: Judge, plan: Plan) -> TrialRecord:
        record = self._play(plan)
        self._note(record, judge.findings(record))
        return record

    def _play(self, plan: Plan) -> TrialRecord:
        call_blocking(self.reset)
        self.trials.append(str(plan))
        return Trial(self.guard, self.tools, self.readers, plan).play(self.scenario.steps)

    def _note(self, record: TrialRecord, findings: Iterable[Finding]) -> None:
        self.findings += [replace(one, trials=(str(record.plan),)) for one in findings]


def _plan(rehearsal: TrialRecord, step: int, failure: InjectedFailure | None) -> Plan:
    return Plan(step, failure, rehearsal.steps[step - 1].cut if failure == "partial_write" else None)
