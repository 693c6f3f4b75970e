"""Each destination's durable queue, and what it has rejected for good."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import apsw
import msgspec

from spanward_collector.spool.committer import Committer
from spanward_collector.spool.sealer import DamagedError, Sealer
from spanward_processors.shipping import Piece

log = logging.getLogger(__name__)

TABLES = """
CREATE TABLE parcels (
    id INTEGER PRIMARY KEY, destination TEXT NOT NULL, queue TEXT NOT NULL, at REAL NOT NULL,
    size INTEGER NOT NULL, spans INTEGER NOT NULL, rejection TEXT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX parcels_by_queue ON parcels (destination, queue);
"""
URGENT, BULK, REJECTED = "urgent", "bulk", "rejected"
_OWNER = b"parcel"
_decode = msgspec.msgpack.Decoder(list[Piece]).decode


@dataclass(frozen=True, slots=True)
class Queued:
    id: int
    destination: str
    queue: str
    at: float
    size: int
    """On disk."""
    spans: int
    """Those that the ledger still counts as waiting."""
    rejection: str
    pieces: list[Piece]


class Outbox:
    def __init__(self, reader: apsw.Connection, committer: Committer, sealer: Sealer) -> None:
        self.sizes = Counter[tuple[str, str]]()
        """By destination and queue."""
        self.spans = Counter[str]()
        self.observers: list[Callable[[Queued, int], None]] = []
        """Told of each parcel that is added, with +1, or removed, with -1."""
        self._reader = reader
        self._committer = committer
        self._sealer = sealer
        self._last_id: int = reader.execute("SELECT max(id) FROM parcels").get or 0
        self._unwritten: dict[int, tuple[int, Queued | None]] = {}
        """With its batch, each parcel that was added, or None for one that was removed."""
        totals = "SELECT destination, queue, sum(size), sum(spans) FROM parcels GROUP BY 1, 2"
        for destination, queue, size, spans in reader.execute(totals):
            self.sizes[destination, queue] = size
            self.spans[destination] += spans
        committer.after_commit.append(self._forget_written)

    def backlog(self, destination: str, queues: Iterable[str] = (URGENT, BULK, REJECTED)) -> int:
        return sum(self.sizes[destination, queue] for queue in queues)

    def queues(self, among: Collection[str] = (URGENT, BULK, REJECTED)) -> list[tuple[str, str]]:
        return [key for key, size in self.sizes.items() if size and key[1] in among]

    def put(self, destination: str, queue: str, pieces: list[Piece], at: float, rejection: str = "") -> None:
        if queue == REJECTED:  # counted as rejected, and so no longer as waiting
            pieces = [msgspec.structs.replace(piece, new_spans=0) for piece in pieces]
        body = self._sealer.seal(msgspec.msgpack.encode(pieces), _OWNER)
        self._last_id += 1
        row = self._last_id, destination, queue, at, len(body), sum(piece.new_spans for piece in pieces), rejection
        self._committer.put("parcels", *row, body, size=len(body))
        self._note(Queued(*row, pieces), +1)

    def remove(self, parcel: Queued) -> None:
        self._committer.write("DELETE FROM parcels WHERE id = ?", parcel.id)
        self._note(parcel, -1)

    def oldest_first(self, destination: str, queue: str) -> Iterator[Queued]:
        """Those there now. It holds no lock between two parcels, so the caller may wait or remove them."""
        after, last = 0, self._last_id
        while (parcel := self._next(destination, queue, after)) and parcel.id <= last:
            after = parcel.id
            yield parcel

    def _next(self, destination: str, queue: str, after: int) -> Queued | None:
        query = "SELECT * FROM parcels WHERE destination = ? AND queue = ? AND id > ? ORDER BY id"
        with closing(self._reader.execute(query, (destination, queue, after))) as rows:
            written = (self._opened(row) for row in rows if row[0] not in self._unwritten)
            added = (one for _, one in self._unwritten.values() if one and one.id > after)
            return next(
                chain(written, (one for one in added if (one.destination, one.queue) == (destination, queue))), None
            )

    def _opened(self, row: tuple[int, str, str, float, int, int, str, bytes]) -> Queued:
        try:
            return Queued(*row[:-1], _decode(self._sealer.open(row[-1], _OWNER)))
        except DamagedError:
            log.error("a parcel for %s is damaged on disk, and is passed over", row[1])
            return Queued(*row[:-1], [])

    def _note(self, parcel: Queued, sign: int) -> None:
        self._unwritten[parcel.id] = self._committer.batch, parcel if sign > 0 else None
        self.sizes[parcel.destination, parcel.queue] += sign * parcel.size
        self.spans[parcel.destination] += sign * parcel.spans
        for observe in self.observers:
            observe(parcel, sign)

    def _forget_written(self, batch: int) -> None:
        self._unwritten = {number: entry for number, entry in self._unwritten.items() if entry[0] > batch}
