"""Finds what is wrong with the tools in the record of a trial, whatever the scenario expects."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spanward_guard.journal.history import IN_DOUBT, Phase, State
from spanward_guard.telemetry import describe_error
from spanward_guard.testing.record import StepRecord, TrialRecord, UndoRecord
from spanward_guard.testing.report import Finding
from spanward_guard.testing.state import StateCopy, changed, contrast, resembles
from spanward_guard.tools.failures import classify_error

FOR_REVIEW = {"escalation", "irreversible", "compensation", "unobserved", "criterion", "degradation"}
_UNKNOWN = "the guard cannot tell whether it took effect, and calls a person; a probe would spare that"


def _at(step: StepRecord, kind: str, message: str) -> Finding:
    return Finding(kind=kind, message=message, step=step.number, tool=step.step.tool)


def in_rehearsal(record: TrialRecord) -> Iterator[Finding]:
    if record.error is not None and not record.refused:
        step = next((one for one in record.steps if one.error is not None), None)
        what = f"it fails with no failure put in: {describe_error(record.error)}"
        yield (_at(step, "broken_step", what) if step else Finding(kind="broken_step", message=f"at the commit {what}"))
        return
    yield from _unregistered(record)
    for step in record.steps if record.error is None else ():
        tool, touched = step.registered.tool, changed(step.before, step.after)
        if tool.effect != "read" and not tool.deferred and not touched:
            yield _at(step, "unobserved", "it changes no declared state, so its rollback cannot be checked")
        if record.plan.finds_cuts and len(touched) > 1 and not step.cut:
            what = f"it changes {' and '.join(sorted(touched))} in one statement, so it was not stopped between them"
            yield _at(step, "unobserved", what)


@dataclass(frozen=True)
class Judge:
    rehearsals: tuple[TrialRecord, TrialRecord]
    asserted: Collection[str] = ()
    """The pieces of state of which the scenario says what a compensation must leave."""

    def findings(self, record: TrialRecord) -> Iterator[Finding]:
        yield from _unregistered(record)
        if record.plan.step and len(record.steps) >= record.plan.step:
            yield from self._in_retry(record, record.steps[record.plan.step - 1])
        if record.phase is Phase.ROLLED_BACK:
            yield from self._in_rollback(record)
        else:  # a deferred call failed at the commit
            yield from (_at(step, "escalation", _UNKNOWN) for step in record.steps if _is_in_doubt(step))

    def _in_retry(self, record: TrialRecord, step: StepRecord) -> Iterator[Finding]:
        """However the guard got past the failure, the call must have happened once, and wholly."""
        is_taken_as_done = step.error is None and record.error is None
        if len(step.attempts) < 2 and not is_taken_as_done:
            return
        one, other = (_outcome(rehearsal, rehearsal.steps[step.number - 1]) for rehearsal in self.rehearsals)
        last = _outcome(record, step)
        wrong = {name for name in last if not resembles(last[name], one[name], other[name])}
        first = step.attempts[0] if step.attempts else last
        if doubled := wrong & changed(step.before, first) & changed(first, last):
            once = one if record.plan.cut else first
            yield _at(step, "doubled_write", f"the retry wrote again: {contrast(doubled, last, once)}")
        elif wrong and is_taken_as_done and (record.plan.cut or not step.attempts):
            yield _at(step, "lost_write", f"it did not finish, and is taken as done: {contrast(wrong, last, one)}")

    def _in_rollback(self, record: TrialRecord) -> Iterator[Finding]:
        """Newest first. What one step has left is not held against the older ones."""
        spoiled: set[str] = set()
        for step in reversed(record.steps):
            undos = _first_successes(step)
            state = undos[-1].after if undos else step.undos[-1].after if step.undos else step.after
            left = changed(step.before, state) - spoiled
            yield from self._in_step(record, step, contrast(left, state, step.before), left, is_hindered=bool(spoiled))
            for undo in undos:
                yield from _in_repeat(step, undo)
            spoiled |= left
            for undo in step.undos:
                spoiled |= changed(undo.after, undo.after_repeat or undo.after)
            if step.number == record.plan.failing_undo:
                return  # older undos may well be refused while this call stands
        if left := changed(record.before, record.after) - spoiled:
            what = f"the run is rolled back, but {contrast(left, record.after, record.before)}"
            yield Finding(kind="silent_failure", message=what)

    def _in_step(
        self, record: TrialRecord, step: StepRecord, remains: str, left: set[str], *, is_hindered: bool
    ) -> Iterator[Finding]:
        stranded = [action for action in step.actions if action.state is State.STRANDED]
        undos, is_sabotaged = _first_successes(step), step.number == record.plan.failing_undo
        detail = f": {remains}" if left else ""
        standing = [action for action in step.actions if action in stranded or (left and action.may_stand)]
        if bare := [action.tool for action in standing if action.declared["reversibility"] == "irreversible"]:
            kind = "irreversible" if step.step.irreversible else "missing_undo"
            yield _at(step, kind, f"{bare[0]} has no undo, so the rollback is left to a person{detail}")
        elif _is_in_doubt(step):
            yield _at(step, "escalation", _UNKNOWN)
        elif stranded and is_hindered and not is_sabotaged:
            yield _at(step, "escalation", "its undo fails while what a later step left is still there")
        elif stranded and not (is_sabotaged and all(undo.way != "fallback" for undo in step.undos)):
            yield _at(step, "incomplete_undo", f"its undo fails ({stranded[0].content.get('error')}){detail}")
        elif stranded or not left:
            return
        elif not undos:
            why = "its undo failed and its check passed" if step.undos else "no rollback is declared for what it did"
            yield _at(step, "silent_failure", f"{why}, and nobody is told{detail}")
        elif undos[-1].way == "undo" or (undos[-1].way == "compensate" and undos[-1].before == undos[-1].after):
            yield _at(step, "incomplete_undo", f"its undo returns and leaves something{detail}")
        elif not (step.registered.tool.verify or (left <= set(self.asserted) and not is_sabotaged)):
            yield _at(step, "compensation", f"no verify= or assertion says that this is what should be left{detail}")


def _is_in_doubt(step: StepRecord) -> bool:
    return any(action.writes and action.state in IN_DOUBT for action in step.actions)


def _outcome(record: TrialRecord, step: StepRecord) -> StateCopy:
    """The state when its tool had run for the last time."""
    return step.attempts[-1] if step.attempts else record.after if step.registered.tool.deferred else step.after


def _first_successes(step: StepRecord) -> list[UndoRecord]:
    """The first undo of each call that returned. The guard's further attempts would hide what the first one left."""
    first: dict[str, UndoRecord] = {}
    for undo in step.undos:
        if undo.error is None:
            first.setdefault(undo.key, undo)
    return list(first.values())


def _in_repeat(step: StepRecord, undo: UndoRecord) -> Iterator[Finding]:
    again, error = undo.after_repeat or undo.after, undo.repeat_error
    if moved := changed(undo.after, again):
        yield _at(step, "undo_not_idempotent", f"after its undo runs again, {contrast(moved, again, undo.after)}")
    elif error is not None and not (undo.way == "undo" and classify_error(error).is_not_found):  # as the guard has it
        yield _at(step, "undo_not_idempotent", f"its undo raises when it runs again: {describe_error(error)}")


def _unregistered(record: TrialRecord) -> Iterator[Finding]:
    for name in record.refused:
        yield Finding(kind="unregistered_tool", message=f"{name} was called and not run: the test did not register it")
