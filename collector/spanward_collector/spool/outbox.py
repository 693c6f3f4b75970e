"""Each destination's durable queue, and what it has rejected."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import apsw
import msgspec

from spanward_collector.spool.cipher import Cipher, DamagedError
from spanward_collector.spool.committer import Committer
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

TABLES = """
CREATE TABLE parcels (
    id INTEGER PRIMARY KEY, destination TEXT NOT NULL, queue TEXT NOT NULL, at REAL NOT NULL,
    size INTEGER NOT NULL, spans INTEGER NOT NULL, rejection TEXT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX parcels_by_queue ON parcels (destination, queue);
"""
BACKENDS = "CREATE TABLE backends (destination TEXT PRIMARY KEY, digest BLOB NOT NULL);"

# The names of the queues are stored. Up to format 2, "bulk" and "rejected" had every signal.
URGENT, HELD = "urgent", "held"
NOT_OFFERED = "not offered"
"""Rejected exports that only a person may send again: they were taken in part, or made for another backend."""
WAITING_BY_SIGNAL = {Signal.TRACES: "bulk", Signal.LOGS: "logs", Signal.METRICS: "metrics"}
REJECTED = {Signal.TRACES: "rejected", Signal.LOGS: "rejected logs", Signal.METRICS: "rejected metrics"}
WAITING, SET_ASIDE = (URGENT, *WAITING_BY_SIGNAL.values()), (*REJECTED.values(), NOT_OFFERED)
_LOG_SECONDS = 60
_OWNER = b"parcel"
_decode = msgspec.msgpack.Decoder(list[Chunk]).decode


def upgrade_format_2(connection: apsw.Connection) -> None:
    """It offered nothing again by itself, so only the reason tells which rejected exports must wait for a person."""
    connection.execute(BACKENDS)
    for reason in ("[0-9]* of the batch*", "*which did not say what became of each item", "*has left the policy"):
        connection.execute(
            "UPDATE parcels SET queue = ? WHERE queue = 'rejected' AND rejection GLOB ?", (NOT_OFFERED, reason)
        )


@dataclass(frozen=True, slots=True)
class QueueEntry:
    id: int
    destination: str
    queue: str
    at: float
    size: int
    """On disk."""
    spans: int
    """Those that the ledger still counts as waiting."""
    rejection: str
    chunks: list[Chunk]


class Outbox:
    def __init__(self, reader: apsw.Connection, committer: Committer, cipher: Cipher) -> None:
        self.sizes = Counter[tuple[str, str]]()
        """By destination and queue."""
        self.spans = Counter[str]()
        self.rejected_dropped = Counter[str]()
        """By destination, the rejected exports that were deleted for lack of room or time."""
        self.observers: list[Callable[[QueueEntry, int], None]] = []
        """Told of each entry that is added, with +1, or removed, with -1."""
        self._quiet_until: dict[str, float] = {}
        self._reader = reader
        self._committer = committer
        self._cipher = cipher
        self._backends: dict[str, bytes] = dict(reader.execute("SELECT * FROM backends"))
        self._last_id: int = reader.execute("SELECT max(id) FROM parcels").get or 0
        self._unwritten: dict[int, tuple[int, QueueEntry | None]] = {}
        """With its batch, each entry that was added, or None for one that was removed."""
        totals = "SELECT destination, queue, sum(size), sum(spans) FROM parcels GROUP BY 1, 2"
        for destination, queue, size, spans in reader.execute(totals):
            self.sizes[destination, queue] = size
            self.spans[destination] += spans
        committer.after_commit.append(self._forget_written)

    def backlog(self, destination: str, queues: Iterable[str] = WAITING + SET_ASIDE) -> int:
        return sum(self.sizes[destination, queue] for queue in queues)

    def queues(self, among: Collection[str] = WAITING + SET_ASIDE) -> list[tuple[str, str]]:
        return [key for key, size in self.sizes.items() if size and key[1] in among]

    def put(
        self, destination: str, queue: str, chunks: Sequence[Chunk], at: float, rejection: str = "", number: int = 0
    ) -> int:
        """Returns its id, which is `number` if it takes the place of an entry that was removed."""
        body = self._cipher.encrypt(msgspec.msgpack.encode(chunks), _OWNER)
        if not number:
            number = self._last_id = self._last_id + 1
        # What is set aside has been counted as rejected, and so no longer as waiting.
        spans = 0 if queue in SET_ASIDE else sum(chunk.new_spans for chunk in chunks)
        row = number, destination, queue, at, len(body), spans, rejection
        self._committer.put("parcels", *row, body, size=len(body))
        self._note(QueueEntry(*row, list(chunks)), +1)
        return number

    def remove(self, entry: QueueEntry) -> None:
        self._committer.write("DELETE FROM parcels WHERE id = ?", entry.id)
        self._note(entry, -1)

    def drop_oldest_rejected(self, destination: str, queue: str, why: str) -> None:
        self.drop_rejected(next(self.oldest_first(destination, queue)), why)

    def drop_rejected(self, entry: QueueEntry, why: str) -> None:
        self.remove(entry)
        self.rejected_dropped[entry.destination] += 1
        if time.monotonic() > self._quiet_until.get(entry.destination, 0):
            self._quiet_until[entry.destination] = time.monotonic() + _LOG_SECONDS
            log.warning("deleting the oldest exports that %s rejected, since %s", entry.destination, why)

    def get(self, number: int) -> QueueEntry | None:
        if number in self._unwritten:
            return self._unwritten[number][1]
        rows = self._reader.execute("SELECT * FROM parcels WHERE id = ?", (number,)).fetchall()
        return self._opened(rows[0]) if rows else None

    def ids(self, destination: str, queue: str, before: float = math.inf) -> list[int]:
        """In order, of the entries that were made before that time."""
        query = "SELECT id FROM parcels WHERE destination = ? AND queue = ? AND at < ?"
        written = [row[0] for row in self._reader.execute(query, (destination, queue, before))]
        added = [one.id for one in self._added(destination, queue) if one.at < before]
        return sorted([number for number in written if number not in self._unwritten] + added)

    def oldest_first(self, destination: str, queue: str) -> Iterator[QueueEntry]:
        """Those there now. It holds no lock between two entries, so the caller may wait or remove them."""
        after, last = 0, self._last_id
        while (after := self._next_id(destination, queue, after)) and after <= last and (entry := self.get(after)):
            yield entry

    def backends(self) -> dict[str, bytes]:
        """By destination, a digest of the backend that its entries were made for."""
        return dict(self._backends)

    def note_backends(self, backends: dict[str, bytes]) -> None:
        if backends != self._backends:
            self._backends = backends
            self._committer.write("DELETE FROM backends")
            for row in backends.items():
                self._committer.put("backends", *row)

    def _next_id(self, destination: str, queue: str, after: int) -> int:
        query = "SELECT id FROM parcels WHERE destination = ? AND queue = ? AND id > ? ORDER BY id"
        with closing(self._reader.execute(query, (destination, queue, after))) as rows:
            written = list(islice((row[0] for row in rows if row[0] not in self._unwritten), 1))
        return min(written + [one.id for one in self._added(destination, queue) if one.id > after], default=0)

    def _added(self, destination: str, queue: str) -> list[QueueEntry]:
        return [
            one for _, one in self._unwritten.values() if one and (one.destination, one.queue) == (destination, queue)
        ]

    def _opened(self, row: Sequence[Any]) -> QueueEntry:
        number, destination, queue, at, size, spans, rejection, body = row
        try:
            chunks = _decode(self._cipher.decrypt(body, _OWNER))
        except DamagedError:
            log.error("a queued export for %s is damaged on disk, and is passed over", destination)
            chunks = []
        return QueueEntry(number, destination, queue, at, size, spans, rejection, chunks)

    def _note(self, entry: QueueEntry, sign: int) -> None:
        self._unwritten[entry.id] = self._committer.batch, entry if sign > 0 else None
        self.sizes[entry.destination, entry.queue] += sign * entry.size
        self.spans[entry.destination] += sign * entry.spans
        for observe in self.observers:
            observe(entry, sign)

    def _forget_written(self, batch: int) -> None:
        self._unwritten = {number: entry for number, entry in self._unwritten.items() if entry[0] > batch}
