"""Side effects that were left, not undone or made twice, whether the guard or the policy tells of them."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from spanward_processors.base.wording import counted, listed
from spanward_processors.conventions.info import GuardSpan
from spanward_processors.findings.catalogue import Evidence, FindingName
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.guard_activity import Action, GuardActivity
from spanward_processors.run.records import EffectCounts
from spanward_processors.run.tally import Tally

_MAY_STAND = frozenset(
    {"started", "done", "unknown", "disputed", "partial", "held", "capturing", "undoing", "stranded"}
)
_IN_DOUBT = frozenset({"started", "unknown", "disputed"})


class Effect(Struct, eq=False):
    tool: str
    span_id: bytes
    undo_id: bytes = b""
    """The span of an attempt to undo it."""
    is_left: bool = False
    """It is or may be in effect, although its run or branch was abandoned."""
    is_irreversible: bool = False
    undo_failed: bool = False


def escalated_effects(tally: Tally, guard_activity: GuardActivity) -> list[Effect]:
    """The effects that the guard has escalated, whose state is therefore final."""
    unclean = Ancestry(tally.parents, guard_activity.unclean)

    def is_left(action: Action) -> bool:
        span = action.escalation
        if not span or span.state not in _MAY_STAND:
            return action.was_stranded
        return action.was_stranded or span.phase.startswith("roll") or bool(unclean.above(action.attempt_id))

    return [_effect(action, is_left=is_left(action)) for action in guard_activity.escalated]


def guarded_effects(tally: Tally, guard_activity: GuardActivity, *, has_died: bool) -> list[Effect]:
    """All the guarded effects. With `has_died`, those of a run that never ended count as left behind."""

    def is_left(last: GuardSpan) -> bool:
        is_unended = has_died and guard_activity.ends.get(last.run, 0) < last.end
        return is_unended and last.state in _MAY_STAND and last.timing != "transaction"

    others = [action for action in guard_activity.actions.values() if not action.escalation]
    return escalated_effects(tally, guard_activity) + [
        _effect(action, is_left=is_left(action.latest)) for action in others
    ]


def _effect(action: Action, *, is_left: bool) -> Effect:
    last, undo_failed = action.latest, bool(action.undo_id) and action.was_stranded
    is_irreversible = last.reversibility == "irreversible"
    return Effect(last.tool, action.attempt_id or last.span_id, action.undo_id, is_left, is_irreversible, undo_failed)


def left_behind(effects: Sequence[Effect]) -> Iterator[Evidence]:
    if left := [one for one in effects if one.is_left]:
        yield _about("orphaned_effect", "The run left behind {count} that it no longer wanted, of {tools}.", left)
    if stranded := [one for one in left if one.is_irreversible]:
        yield _about("stranded_action", "Work was given up after {count} that cannot be undone, of {tools}.", stranded)
    if failed := [Effect(one.tool, one.undo_id) for one in effects if one.undo_failed]:
        yield _about("failed_rollback", "The undo failed for {count}, of {tools}.", failed)


def unclean_branches(guard_activity: GuardActivity) -> Iterator[Evidence]:
    if branches := list(guard_activity.unclean.values()):
        names = listed(f'"{branch.branch}"' for branch in branches)
        message = f"The branch {names} was abandoned with effects that were not reversed."
        yield Evidence("branch_without_cleanup", message, list(guard_activity.unclean), {"count": len(branches)})


def guarded_blind_retries(guard_activity: GuardActivity) -> Iterator[Effect]:
    for steps in guard_activity.unrepeatable.values():
        is_in_doubt = False
        for step in sorted(steps, key=lambda step: (step.start, step.end)):
            if step.kind == "attempt" and is_in_doubt:
                yield Effect(step.tool, step.span_id)
            is_in_doubt = step.state in _IN_DOUBT and step.landed is None


def blind_retry(retries: Sequence[Effect]) -> Iterator[Evidence]:
    if retries:
        yield _about("blind_retry", "A call of {tools} was made again though it may have taken effect.", retries)


def effect_counts(effects: Sequence[Effect], guard_activity: GuardActivity | None) -> EffectCounts:
    return EffectCounts(
        orphaned=sum(one.is_left for one in effects),
        rollbacks=sum(bool(one.undo_id) for one in effects),
        failed_rollbacks=sum(one.undo_failed for one in effects),
        switches=guard_activity.switches if guard_activity else 0,
        unclean_switches=len(guard_activity.unclean) if guard_activity else 0,
    )


def _about(name: FindingName, sentence: str, effects: Sequence[Effect]) -> Evidence:
    message = sentence.format(count=counted(len(effects), "effect"), tools=listed(one.tool for one in effects))
    return Evidence(name, message, [one.span_id for one in effects], {"count": len(effects)})
