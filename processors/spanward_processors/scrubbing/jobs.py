"""Runs a job through the scrubber, or, when that cannot be done, strips it of everything that is text."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from google.protobuf.message import Message
from msgspec import Struct
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from spanward_processors.otlp.signals import ITEM_TYPES, Signal
from spanward_processors.otlp.wire import Envelope, unwrap
from spanward_processors.scrubbing.rules import OVERFLOW

if TYPE_CHECKING:
    from spanward_processors.scrubbing.scrubber import Scrubber

WITHHELD = "WITHHELD"


class ScrubJob(Struct):
    """Serialized requests of one run."""

    requests: list[tuple[Signal, bytes]]
    known: dict[str, str]
    is_metadata: bool = False
    is_untraced: bool = False
    """Its items are of no run, so each can be scrubbed apart from the others."""
    is_for_a_model: bool = False
    """It is a text that an agent has screened, in which names, addresses and media stay."""


class ScrubResult(Struct):
    """A job's requests, in order, each with its count of removals by type and rule."""

    requests: list[bytes]
    removals: list[list[tuple[str, str, int]]]
    learned: dict[str, str]


def scrub_all(scrubber: "Scrubber", batch: list[ScrubJob], on_error: Callable[[Exception], None]) -> list[ScrubResult]:
    """A job that the scrubber fails on is withheld. Most are metadata, which is looked at all at once."""
    all_pass = False
    with suppress(Exception):  # each job is then tried alone
        all_pass = _passes(scrubber, [job for job in batch if _may_pass(job)])
    results = []
    for job in batch:
        try:
            results.append(unchanged(job) if all_pass and _may_pass(job) else _scrub(scrubber, job))
        except Exception as error:
            on_error(error)
            results.append(withhold(job))
    return results


def _scrub(scrubber: "Scrubber", job: ScrubJob) -> ScrubResult:
    if _may_pass(job) and _passes(scrubber, [job]):
        return unchanged(job)
    if OVERFLOW in job.known:  # any text could repeat a value that is no longer known
        return withhold(job, "not_remembered")
    serialized, result = scrubber.scrub_serialized(job.requests, job.known)
    removals = [[(kind, rule, number) for (kind, rule), number in each.items()] for each in result.removals]
    return ScrubResult(serialized, removals, result.learned)


def _may_pass(job: ScrubJob) -> bool:
    return job.is_metadata and not job.known


def _passes(scrubber: "Scrubber", batch: list[ScrubJob]) -> bool:
    return scrubber.passes(b"".join([data for job in batch for _, data in job.requests]))


def unchanged(job: ScrubJob) -> ScrubResult:
    return ScrubResult([data for _, data in job.requests], [[]] * len(job.requests), {})


def withhold(job: ScrubJob, why: str = "scrubber_failed") -> ScrubResult:
    """Each span, log record and metric keeps what is not text: its ids, times, status, severity and figures."""
    requests = [
        Envelope().wrap(_without_text(signal, item) for _, item in unwrap(data)) for signal, data in job.requests
    ]
    return ScrubResult(requests, [[(WITHHELD, why, 1)] for _ in requests], {})


def _without_text(signal: Signal, data: bytes) -> bytes:
    item = ITEM_TYPES[signal].FromString(data)
    item.DiscardUnknownFields()
    _clear_text(item)
    if isinstance(item, LogRecord):
        item.body.string_value = f"<{WITHHELD}>"
    else:
        item.name = f"<{WITHHELD}>"
    return item.SerializeToString()


def _clear_text(message: Message) -> None:
    for field, value in message.ListFields():
        holds = field.message_type and field.message_type.name
        is_id = field.name.endswith("_id") and len(value) in (8, 16)
        if holds in ("KeyValue", "AnyValue") or (field.type in (field.TYPE_STRING, field.TYPE_BYTES) and not is_id):
            message.ClearField(field.name)
        elif holds:
            for inner in value if field.is_repeated else [value]:
                _clear_text(inner)
