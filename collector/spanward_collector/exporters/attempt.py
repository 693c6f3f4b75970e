"""One attempt to send some chunks to a destination, in as many requests as that takes."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import assert_never

from spanward_collector.errors import describe_safely
from spanward_collector.exporters.base import Accepted, Exporter, Outcome, Partial, Rejected, Retry, TooLarge
from spanward_collector.exporters.batching import Batch, BatchLimit, by_signal, halves, size_of, spans_in
from spanward_processors.export.chunks import Chunk

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    """The result of an attempt."""

    delivered: int = 0
    """The number of spans."""
    is_any_accepted: bool = False
    rejected: list[tuple[Batch, Rejected]] = field(default_factory=list)
    unsent: list[Chunk] = field(default_factory=list)
    retry: Retry | None = None
    """Why the unsent have to wait."""
    blocking: Batch = ()
    """Also unsent, and perhaps the cause. It is to wait behind the others."""


async def attempt(exporter: Exporter, chunks: Batch, limit: BatchLimit, *, may_split: bool) -> Attempt:
    result, batches = Attempt(), list[Batch](reversed(by_signal(chunks).values()))

    def split(batch: Batch) -> bool:
        batches.extend(reversed(smaller := halves(batch) if may_split else []))
        return bool(smaller)

    while batches and not result.retry:
        batch, began = batches.pop(), time.monotonic()
        if size_of(batch) > limit.size and split(batch):
            continue
        match outcome := await export(exporter, batch, limit.timeout):
            case Accepted():
                limit.succeeded(batch, time.monotonic() - began)
                result.is_any_accepted = True
                result.delivered += spans_in(batch)
            case Rejected(items=items):
                result.delivered += max(spans_in(batch) - items, 0) if items else 0
                result.rejected.append((batch, outcome))
            case Partial(unsent, retry, rejected, why):
                result.is_any_accepted, result.retry = True, retry
                result.delivered += spans_in(batch) - spans_in(unsent) - spans_in(rejected)
                result.rejected += [(one, Rejected(why)) for one in by_signal(rejected).values()]
                batches += [unsent] if unsent else []
            case TooLarge(why):
                if not limit.too_large(batch):  # so the others would be refused too, however it is split
                    remaining = by_signal([chunk for one in (batch, *reversed(batches)) for chunk in one])
                    result.rejected += [(one, Rejected(why, is_general=True)) for one in remaining.values()]
                    batches.clear()
                elif not split(batch):
                    result.rejected.append((batch, Rejected(why)))
            case Retry():
                if not limit.failed(batch, outcome) or (may_split and halves(batch)):
                    result.retry = outcome
                    batches.append(batch)
                elif limit.failed_alone(batch, outcome):
                    result.rejected.append((batch, Rejected(f"{outcome.why}, while others were taken")))
                else:
                    result.retry, result.blocking = outcome, batch
            case _:
                assert_never(outcome)
    result.unsent = [chunk for batch in reversed(batches) for chunk in batch]
    return result


async def export(exporter: Exporter, batch: Batch, seconds: float) -> Outcome:
    """Sends one request, and turns a timeout or an exception into an outcome."""
    try:
        async with asyncio.timeout(seconds):
            return await exporter.export(batch[0].signal, batch)
    except TimeoutError:
        return Retry(f"{size_of(batch):,} bytes timed out after {seconds:g} s", timed_out=True)
    except Exception as error:  # set aside, so that it neither blocks the queue nor is lost
        log.error("an export failed: %s", describe_safely(error))
        return Rejected(f"the gateway failed on it: {type(error).__name__}")
