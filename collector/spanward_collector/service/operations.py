"""What an operator can do to a gateway's data. Each takes and returns plain JSON values."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from spanward_collector.errors import UserError
from spanward_collector.exporters.base import Rejected
from spanward_collector.exporters.batching import by_signal, spans_in
from spanward_collector.service.caps import lift_caps, list_caps
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.users import user_hashes
from spanward_collector.spool.outbox import HELD, SET_ASIDE, WAITING
from spanward_collector.spool.register import EVERY_TRACE
from spanward_collector.spool.store import Store
from spanward_processors.pipeline import control
from spanward_processors.run.records import Form, Spans

Json = dict[str, Any]


async def _control(act: Callable[..., None], gateway: Gateway, trace: str, by: str, reason: str) -> Json:
    await gateway.fetch(bytes.fromhex(trace))
    try:
        act(gateway.pipeline, bytes.fromhex(trace), by, reason, gateway.now())
    except control.RefusedError as refusal:
        raise UserError(str(refusal)) from None
    gateway.wake()
    await gateway.store.committer.caught_up()
    return {}


async def hash_user(gateway: Gateway, user: str) -> Json:
    return {"hashes": user_hashes(gateway.policy, gateway.store.cipher, user)}


async def list_rejected(gateway: Gateway) -> Json:
    outbox, exports = gateway.store.outbox, []
    for destination, queue in outbox.queues(SET_ASIDE):
        for entry in outbox.oldest_first(destination, queue):
            traces = sorted({chunk.trace_id.hex() for chunk in entry.chunks if chunk.trace_id})
            about = {"id": entry.id, "destination": destination, "at": entry.at, "why": entry.rejection}
            exports.append(about | {"traces": traces})
            await gateway.store.committer.caught_up()
    return {"exports": exports}


async def settle_rejected(gateway: Gateway, ids: list[int], resend: bool) -> Json:
    """Resends or discards those with these ids, or all of them. One that has nowhere to go is left."""
    outbox, count, left = gateway.store.outbox, 0, 0
    async with gateway.rearranging:
        numbers = [one for queue in outbox.queues(SET_ASIDE) for one in outbox.ids(*queue) if not ids or one in ids]
        for entry in filter(None, map(outbox.get, numbers)):
            successor = gateway.destinations.successor_of(entry.destination) if resend else None
            if resend and not successor:
                left += 1
            else:
                count += 1
                outbox.remove(entry)
            if successor:
                for batch in by_signal(entry.chunks).values():
                    successor.rejected.add(batch, Rejected(entry.rejection), entry.at, wait=0)
            await gateway.store.committer.caught_up()
    return {"exports": count, "left": left}


async def erase(gateway: Gateway, traces: list[str], subjects: list[str]) -> Json:
    store = gateway.store
    await store.committer.synced()
    trace_ids = {bytes.fromhex(trace) for trace in traces}.union(*map(store.register.traces_of, subjects))
    async with gateway.exports_paused():
        await store.committer.synced()
        backends = _backends_sent_to(gateway, trace_ids)
        places = {"the spool": sum([await _erase_from_spool(gateway, trace_id) for trace_id in trace_ids])}
        caps = sum(gateway.pipeline.pools.erase(user_hashes(gateway.policy, store.cipher, one)) for one in subjects)
    # From the spool outwards, so that nothing moves from a place not yet erased to one that is.
    async with gateway.rearranging:
        places |= await _erase_from_outbox(gateway, trace_ids)
    for name, workspace in gateway.destinations.local.items():
        places[f"{name}/local"] = await workspace.erase(trace_ids)
    # The register goes last, so that an erasure which a crash cut short can be repeated.
    store.register.erase(trace_ids)
    await store.committer.synced()
    await store.wipe_deleted()
    erased = {place: count for place, count in places.items() if count}
    return {
        "traces": sorted(trace_id.hex() for trace_id in trace_ids),
        "erased": erased,
        "caps": caps,
        "backends": backends,
    }


def _backends_sent_to(gateway: Gateway, trace_ids: set[bytes]) -> list[Json]:
    had: dict[tuple[str, str], list[str]] = {}
    of_every_trace = gateway.store.register.exports_of(EVERY_TRACE)
    for trace_id in sorted(trace_ids):
        exports = gateway.store.register.exports_of(trace_id)
        in_full = {endpoint for endpoint, form in exports if form == Form.FULL}
        for endpoint, form in exports + of_every_trace:
            if form == Form.FULL or endpoint not in in_full:
                had.setdefault((endpoint, form), []).append(trace_id.hex())
    return [{"endpoint": endpoint, "form": form, "traces": ids} for (endpoint, form), ids in sorted(had.items())]


def undelivered_spans(gateway: Gateway, trace_id: bytes) -> dict[str, int]:
    """By destination, the spans of a run that the ledger counts as neither queued nor pruned yet."""
    run, waiting = gateway.pipeline.runs[trace_id], {}
    records = gateway.store.runs.read(trace_id, payloads=False)
    counts = [(position, record.count) for position, record in records if isinstance(record, Spans)]
    for route in gateway.pipeline.routes:
        if route.takes_runs:
            cursor = run.export.cursors.get(route.destination)
            had = cursor.upto[Form.METADATA] if cursor else 0
            accounted = max(had, route.denied_to(run.export))
            waiting[route.destination] = sum(count for position, count in counts if position > accounted)
    return waiting


async def _erase_from_spool(gateway: Gateway, trace_id: bytes) -> bool:
    """Returns whether the spool had the run."""
    await gateway.fetch(trace_id)
    ledger, was_there = gateway.store.ledger, any(gateway.store.runs.read(trace_id, payloads=False))
    ledger.add("settled", gateway.pipeline.runs[trace_id].unsettled_spans)
    for destination, spans in undelivered_spans(gateway, trace_id).items():
        ledger.add("queued", spans, destination)
        ledger.add("dropped", spans, destination)
    gateway.pipeline.release(trace_id, None, gateway.now())
    return was_there


async def _erase_from_outbox(gateway: Gateway, trace_ids: set[bytes]) -> dict[str, int]:
    places = {}
    for destination in {destination for destination, _ in gateway.store.outbox.queues([HELD, *WAITING, *SET_ASIDE])}:
        sender = gateway.destinations.senders.get(destination)
        async with sender.attempts.paused() if sender else nullcontext():
            for place, queues in {"backlog": (HELD, *WAITING), "rejected exports": SET_ASIDE}.items():
                found = [await _erase_from_queue(gateway.store, destination, queue, trace_ids) for queue in queues]
                places[f"the {place} of {destination}"] = len(set().union(*found))
    return places


async def _erase_from_queue(store: Store, destination: str, queue: str, trace_ids: set[bytes]) -> set[bytes]:
    found = set()
    for entry in store.outbox.oldest_first(destination, queue):
        if here := trace_ids & {chunk.trace_id for chunk in entry.chunks}:
            found |= here
            kept = [chunk for chunk in entry.chunks if chunk.trace_id not in trace_ids]
            store.outbox.remove(entry)
            if queue not in SET_ASIDE:
                store.ledger.add("dropped", entry.spans - spans_in(kept), destination)
            if kept:
                store.outbox.put(destination, queue, kept, entry.at, entry.rejection, entry.id)
        await store.committer.caught_up()
    return found


OPERATIONS: dict[str, Callable[..., Awaitable[Json]]] = {
    "abort": partial(_control, control.abort),
    "lift": partial(_control, control.lift),
    **{
        operation.__name__: operation
        for operation in (hash_user, list_caps, lift_caps, list_rejected, settle_rejected, erase)
    },
}
