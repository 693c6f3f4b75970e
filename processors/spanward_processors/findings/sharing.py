"""What goes wrong between subagents: whom they act as, and the state that they share."""

from collections.abc import Iterator

from spanward_processors.base.wording import counted, listed
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.guard_activity import GuardActivity
from spanward_processors.run.tally import Tally


def acted_as_service(tally: Tally, guard_activity: GuardActivity) -> Iterator[Evidence]:
    bound = Ancestry(tally.parents, guard_activity.bound)
    unbound = [span for span in guard_activity.as_nobody if bound.above(span.span_id)] if guard_activity.bound else []
    if calls := guard_activity.as_service + unbound:
        message = f"A run bound to a user called {listed(call.tool for call in calls)} as the service."
        yield Evidence("acted_as_service", message, [call.span_id for call in calls], {"count": len(calls)})


def lost_update(guard_activity: GuardActivity) -> Iterator[Evidence]:
    if writes := guard_activity.lost_updates:
        first = writes[0]
        message = (
            f"A writer that had read version {first.read_version} of a document replaced version {first.version - 1}."
        )
        ids = [write.span_id for write in writes]
        yield Evidence("lost_update", message, ids, {"count": len(writes), "state_id": first.document})


def expired_lock(guard_activity: GuardActivity) -> Iterator[Evidence]:
    if locks := list(guard_activity.expired_locks.values()):
        message = f"The run held {counted(len(locks), 'lock')} past the end of the lease."
        ids = [lock.span_id for lock in locks]
        yield Evidence("expired_lock", message, ids, {"count": len(locks), "lock_id": locks[0].lock})
