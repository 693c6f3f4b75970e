"""What becomes of the backlogs when a policy changes the destinations.

A destination is named for the first workspace that it serves, so a backend can get a new name. Its backlog follows it.
"""

import logging
import math
import time
from collections.abc import Mapping

from spanward_collector.exporters.settings import Destination
from spanward_collector.exporters.webhook.grouping import as_chunks
from spanward_collector.exporters.webhook.sender import take_held
from spanward_collector.spool.outbox import HELD, NOT_OFFERED, URGENT, WAITING
from spanward_collector.spool.store import Store

log = logging.getLogger(__name__)


async def hand_over_backlogs(store: Store, wanted: Mapping[str, Destination]) -> None:
    """Call it while the senders of the destinations that change are stopped."""
    outbox = store.outbox
    backends = {name: store.cipher.index_of(one.backend.identity) for name, one in wanted.items() if one.backend}
    for name, _ in outbox.queues([HELD]):
        if name not in wanted:
            for message in take_held(store, name).release(math.inf):
                outbox.put(name, URGENT, as_chunks(message), time.time())
    before = outbox.backends()
    successors = {name: _successor(name, before.get(name), backends, wanted) for name, _ in outbox.queues()}
    moves = {name: successor for name, successor in successors.items() if successor != name}
    moving = [(moves[name], outbox.ids(name, queue)) for name, queue in outbox.queues() if name in moves]
    store.ledger.open_accounts(wanted)
    for name, successor in moves.items():
        if successor:
            log.info("%s takes over the backlog of %s", successor, name)
        elif outbox.backlog(name, WAITING):
            log.warning("%s has left the policy with a backlog; see `spanward rejected`", name)
    for successor, numbers in moving:
        for number in numbers:
            _move(store, number, successor)
            await store.committer.caught_up()
    outbox.note_backends(backends)


def _successor(name: str, backend: bytes | None, backends: dict[str, bytes], wanted: Mapping[str, Destination]) -> str:
    """The same backend, or the same name, or a backend of the same kind for the same workspace. Empty if none."""
    if same := [successor for successor, its_backend in backends.items() if its_backend == backend]:
        return same[0]
    if name in wanted:
        return name
    workspace, _, kind = name.partition("/")
    return next(
        (
            successor
            for successor in backends
            if successor.endswith(f"/{kind}") and workspace in wanted[successor].route.workspaces
        ),
        "",
    )


def _move(store: Store, number: int, successor: str) -> None:
    """Whether a backlog may go anywhere but to a successor is a person's decision."""
    entry = store.outbox.get(number)
    if entry and successor:
        store.outbox.remove(entry)
        store.outbox.put(successor, entry.queue, entry.chunks, entry.at, entry.rejection, number)
        store.ledger.hand_over(entry.spans, entry.destination, successor)
    elif entry and entry.queue != NOT_OFFERED:
        store.outbox.remove(entry)
        at, why = (
            (entry.at, entry.rejection) if entry.rejection else (time.time(), "the destination has left the policy")
        )
        store.outbox.put(entry.destination, NOT_OFFERED, entry.chunks, at, why, number)
