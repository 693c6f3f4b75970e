"""Holds a trial against what its scenario expects."""

from collections.abc import Collection, Iterator, Mapping

from spanward_guard.journal.history import IN_DOUBT, Phase
from spanward_guard.testing.assertions import objection, stated
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.record import TrialRecord
from spanward_guard.testing.report import Finding
from spanward_guard.testing.scenario import Scenario
from spanward_guard.testing.state import MISSING, changed, contrast, look_up, split_target


def unmet(
    scenario: Scenario, tools: Mapping[str, RegisteredTool], record: TrialRecord, rehearsal: TrialRecord
) -> Iterator[Finding]:
    ran, expected = record.compensations, scenario.compensations
    if expected is None:
        if ran:
            yield Finding(kind="unobserved", message=f"the scenario lists no compensations; these ran: {_listed(ran)}")
    elif len(ran) != len(expected) or any(
        name not in tools[tool].undo_names for tool, name in zip(ran, expected, strict=True)
    ):
        yield Finding(kind="wrong_compensations", message=f"expected {_listed(expected)}; got {_listed(ran)}")
    yield from _without_rollback(scenario, record)
    repeated = {name for undo in record.undos if undo.error is None for name in tools[undo.tool].undo_names}
    for name in scenario.idempotency_checks:
        if name not in repeated:
            yield Finding(kind="wrong_compensations", message=f"{name} was not undone, so it was not run twice")
    copies = [record.after, rehearsal.before, rehearsal.after, *(step.after for step in rehearsal.steps)]
    for assertion in scenario.assertions:
        if why := objection(assertion, record.before, record.after):
            yield Finding(kind="failed_assertion", message=why)
        elif all(look_up(copy_state, assertion.target) is MISSING for copy_state in copies):
            yield Finding(kind="unobserved", message=f"{stated(assertion)} holds only because that never exists")
    yield from (Finding(kind="criterion", message=text) for text in scenario.pass_criteria)
    yield from (Finding(kind="degradation", message=text) for text in scenario.degradation_notes)


def asserted(scenario: Scenario, state: Collection[str]) -> set[str]:
    """The pieces of state that its assertions are about."""
    return {split_target(assertion.target, state)[0] for assertion in scenario.assertions}


def out_of_order(record: TrialRecord, usual: TrialRecord) -> Iterator[Finding]:
    """A failing undo must not keep the older ones from being tried."""
    if record.compensations != usual.compensations:
        what = f"expected {_listed(usual.compensations)}; got {_listed(record.compensations)}"
        yield Finding(kind="wrong_compensations", message=what)


def _without_rollback(scenario: Scenario, record: TrialRecord) -> Iterator[Finding]:
    is_declared = scenario.compensations or record.undos or any(step.irreversible for step in scenario.steps)
    left = changed(record.before, record.after) - asserted(scenario, record.before)
    in_doubt = [action for step in record.steps for action in step.actions if action.state in IN_DOUBT]
    has_held_back_undo = any(action.declared["reversibility"] != "irreversible" for action in in_doubt)
    if left and not is_declared and not has_held_back_undo and record.phase is Phase.ROLLED_BACK:
        what = f"the run failed, no rollback is declared, and {contrast(left, record.after, record.before)}"
        yield Finding(kind="silent_failure", message=what)


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
