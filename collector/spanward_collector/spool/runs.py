"""Each run's records on disk: the `Spool` that the pipeline sees."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain

import apsw
import msgspec
from msgspec.structs import replace

from spanward_collector.spool.bloom import BloomFilter
from spanward_collector.spool.cipher import Cipher, DamagedError
from spanward_collector.spool.committer import Committer
from spanward_collector.spool.index import TraceIndex
from spanward_collector.spool.parts import Parameters
from spanward_processors.run.records import DecisionRecord, Record, Telemetry, shifted
from spanward_processors.run.spool import Retention

log = logging.getLogger(__name__)

TABLES = """
CREATE TABLE records (position INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, body BLOB NOT NULL, payload BLOB);
CREATE TABLE runs (trace_id BLOB PRIMARY KEY, rests_until REAL, give_up_order INTEGER, keepsake BLOB) WITHOUT ROWID;
CREATE INDEX runs_by_rest ON runs (rests_until);
CREATE INDEX runs_to_give_up ON runs (give_up_order, rests_until) WHERE give_up_order IS NOT NULL;
"""
_READ = "SELECT position, body, {} FROM json_each(?) CROSS JOIN records ON position = value"
_OF_RUNS = "position IN (SELECT position FROM positions WHERE trace_id IN ({}))"
_FIRST_TO_GIVE_UP = (
    "SELECT trace_id FROM runs WHERE give_up_order IS NOT NULL ORDER BY give_up_order, rests_until LIMIT ?"
)
_GIVE_UP = "UPDATE records SET position = position, payload = NULL WHERE payload IS NOT NULL AND "
"""Setting the key makes SQLite move the row. One that only shrinks in its place keeps its page."""
_BYTES_ENCRYPTED_AT_ONCE = 1 << 20

_encode = msgspec.msgpack.Encoder().encode
_decode: Callable[[bytes], Record] = msgspec.msgpack.Decoder(Record).decode


class _Change(msgspec.Struct, gc=False):
    """Of a run that has been retained or released, until that is committed."""

    batch: int = 0
    released_upto: int = 0


class RunStore:
    def __init__(self, reader: apsw.Connection, committer: Committer, cipher: Cipher) -> None:
        self.observers: list[Callable[[bytes, Record], None]] = []
        self.ahead = 0.0
        """How far the stored times are ahead of the pipeline's. See `clock`."""
        self._reader = reader
        self._committer = committer
        self._cipher = cipher
        self._unfinished = {row[0] for row in reader.execute("SELECT trace_id FROM runs WHERE rests_until IS NULL")}
        self._index = TraceIndex(reader, committer)
        self._unfinished.update(self._index.waiting())
        self._position: int = max(reader.execute("SELECT max(position) FROM records").get or 0, self._index.marked)
        self._unwritten: dict[int, Record] = {}
        """By position, the records that a read of the file would miss."""
        self._batched_upto = 0
        self._changed: dict[bytes, _Change] = {}
        self._exported: dict[bytes, int] = {}
        self._present = BloomFilter(self._every_id)
        self._unencrypted: list[tuple[int, bytes, bytes, bytes]] = []
        """Rows of `records`. Encrypting many in a row takes a good deal less than encrypting each as it comes."""
        self._unencrypted_bytes = 0
        self._replaced: dict[bytes, tuple[Record, Retention]] = {}
        """A busy pool's total changes many times in one batch, and only the last is written."""
        committer.before_batch += [self._write_replaced, self._close_batch]
        committer.after_commit.append(self._forget_written)

    def unfinished(self) -> list[bytes]:
        return list(self._unfinished)

    def is_unfinished(self, trace_id: bytes) -> bool:
        return trace_id in self._unfinished

    def latest_stored_time(self) -> float:
        query = "SELECT trace_id, position FROM records ORDER BY position DESC LIMIT 1"
        trace_id, last = self._reader.execute(query).get or (b"", 0)
        return max((record.at for _, record in self._stored(trace_id, last - 1, "NULL")), default=0) if last else 0

    def append(self, trace_id: bytes, record: Record) -> int:
        for observe in self.observers:
            observe(trace_id, record)
        if self.ahead:
            record = shifted(record, self.ahead)
        # Following the clock keeps positions unique in the workspaces after the spool has been empty.
        self._position = position = max(self._position + 1, int(record.at * 1e6))
        if trace_id not in self._unfinished:
            self._unfinished.add(trace_id)
            if self._present.may_hold(trace_id):  # a new run needs no row while its positions wait
                self._committer.put("runs", trace_id, None, None, None)
            else:
                self._index.begin(trace_id)
            self._present.add(trace_id)
        self._index.add(trace_id, position)
        self._unwritten[position] = record
        if isinstance(record, Telemetry):
            body, payload = _encode(replace(record, payload=b"")), record.payload
        else:
            body, payload = _encode(record), b""
        self._unencrypted.append((position, trace_id, body, payload))
        self._unencrypted_bytes += len(body) + len(payload)
        self._committer.expect()
        if self._unencrypted_bytes >= _BYTES_ENCRYPTED_AT_ONCE:
            self._encrypt()
        return position

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]:
        if trace_id in self._replaced:
            return iter([(self._position + 1, self._replaced[trace_id][0])])
        stored = self._stored(trace_id, after, "payload" if payloads else "NULL")
        return ((position, self._as_given(record)) for position, record in stored) if self.ahead else stored

    def _stored(self, trace_id: bytes, after: int, payload_column: str) -> Iterator[tuple[int, Record]]:
        if not self._present.may_hold(trace_id):
            return
        if change := self._changed.get(trace_id):
            after = max(after, change.released_upto)
        query, decrypt, unwritten = _READ.format(payload_column), self._cipher.decrypt, self._unwritten
        before = next(iter(unwritten), self._position + 1)
        for positions in self._index.positions(trace_id, after):
            written = bisect_left(positions, before)
            with closing(self._reader.execute(query, (str(positions[:written]),))) as rows:
                for position, body, payload in rows:
                    try:
                        record = _decode(decrypt(body, trace_id))
                        if payload and isinstance(record, Telemetry):
                            record = replace(record, payload=decrypt(payload, trace_id))
                    except DamagedError:
                        log.error("a record of trace %s is damaged on disk, and is passed over", trace_id.hex())
                    else:
                        yield position, record
            yield from ((position, unwritten[position]) for position in positions[written:])

    def retain(self, trace_id: bytes, retention: Retention) -> None:
        if trace_id in self._unfinished:
            self._unfinished.remove(trace_id)
            self._changing(trace_id)
            self._index.write(trace_id)
            kept = retention.decision
            decision = self._cipher.encrypt(_encode(self._as_stored(kept)), trace_id) if kept else None
            order = 1 if retention.is_success else 2 if retention.decision else None
            self._committer.put("runs", trace_id, retention.until + self.ahead, order, decision)

    def release(self, trace_id: bytes) -> None:
        if trace_id in self._unfinished:
            self._unfinished.remove(trace_id)
            self._committer.put("runs", trace_id, 0, None, None)  # if the deletion is cut short, the rest expires
        self._replaced.pop(trace_id, None)
        self._exported.pop(trace_id, None)
        self._hide_records(trace_id)
        self._index.write(trace_id)
        self._delete_records(trace_id, self._position)
        self._committer.write("DELETE FROM runs WHERE trace_id = ?", trace_id)

    def replace(self, key: bytes, record: Record, retention: Retention) -> None:
        self._replaced[key] = record, retention
        self._committer.expect()

    def ids(self, prefix: bytes) -> Iterator[bytes]:
        unwritten = {
            one: any(self._index.positions(one, change.released_upto))
            for one, change in self._changed.items()
            if one.startswith(prefix)
        }
        unwritten |= {one: True for one in chain(self._replaced, self._unfinished) if one.startswith(prefix)}
        query, last = "SELECT trace_id FROM runs WHERE trace_id > ? AND trace_id < ? ORDER BY 1 LIMIT 500", prefix
        yield from (one for one, has_records in unwritten.items() if has_records)
        while some := [one for (one,) in self._reader.execute(query, (last, prefix + b"\xff" * 32))]:
            yield from (one for one in some if one not in unwritten)
            last = some[-1]

    def expired(self, now: float, most: int) -> Iterator[tuple[bytes, DecisionRecord | None]]:
        """Runs whose retention is over."""
        query = "SELECT trace_id, keepsake FROM runs WHERE rests_until <= ? ORDER BY rests_until LIMIT ?"
        for trace_id, encrypted in list(self._reader.execute(query, (now + self.ahead, most))):
            if not (trace_id in self._unfinished or trace_id in self._changed or trace_id in self._replaced):
                try:
                    decision = encrypted and self._as_given(_decode(self._cipher.decrypt(encrypted, trace_id)))
                except DamagedError:
                    decision = None
                yield trace_id, decision if isinstance(decision, DecisionRecord) else None

    def give_up_payloads(self, runs: int) -> int:
        """Of retained runs, successes first and the oldest first, and then of others. Returns of how many runs."""
        if found := [row[0] for row in self._reader.execute(_FIRST_TO_GIVE_UP, (runs,))]:
            for trace_id in found:
                self._exported.pop(trace_id, None)
            self._encrypt()
            self._committer.write(_GIVE_UP + _OF_RUNS.format(_FIRST_TO_GIVE_UP), runs)
            self._committer.write(f"UPDATE runs SET give_up_order = NULL WHERE trace_id IN ({_FIRST_TO_GIVE_UP})", runs)
        elif self._exported:
            trace_id, upto = self._exported.popitem()
            self._encrypt()
            self._write_positions(trace_id)
            self._committer.write(f"{_GIVE_UP}{_OF_RUNS.format('?')} AND position <= ?", trace_id, upto)
            return 1
        return len(found)

    def note_exported(self, trace_id: bytes, upto: int) -> None:
        """No destination waits for these payloads, so they may be given up even while the run is unfinished."""
        self._exported[trace_id] = upto

    def _as_stored(self, record: Record) -> Record:
        return shifted(record, self.ahead) if self.ahead else record

    def _as_given(self, record: Record) -> Record:
        return shifted(record, -self.ahead)

    def _write_replaced(self) -> None:
        """The old records go last, since a batch may be committed in parts."""
        replaced, self._replaced, upto = self._replaced, {}, self._position
        older = list(filter(self._present.may_hold, replaced))
        for key, (record, retention) in replaced.items():
            self._hide_records(key)
            self.append(key, record)
            self.retain(key, retention)
        for key in older:
            self._delete_records(key, upto)

    def _hide_records(self, trace_id: bytes) -> None:
        """From reads, until they are deleted."""
        self._changing(trace_id).released_upto = self._position

    def _delete_records(self, trace_id: bytes, upto: int) -> None:
        self._encrypt()  # a commit may end in this deletion, and must have the records of every position in it
        self._committer.write(f"DELETE FROM records WHERE {_OF_RUNS.format('?')} AND position <= ?", trace_id, upto)
        self._committer.write("DELETE FROM positions WHERE trace_id = ? AND position <= ?", trace_id, upto)

    def _write_positions(self, trace_id: bytes) -> None:
        self._index.write(trace_id)
        if trace_id in self._unfinished:
            self._committer.put("runs", trace_id, None, None, None)

    def _encrypt(self) -> None:
        encrypt, size, rows = self._cipher.encrypt, 0, list[Parameters]()
        for position, trace_id, body, payload in self._unencrypted:
            body, payload = encrypt(body, trace_id), payload and encrypt(payload, trace_id)
            rows.append((position, trace_id, body, payload or None))
            size += len(body) + len(payload)
        self._committer.put_all("records", rows, size)
        self._unencrypted, self._unencrypted_bytes = [], 0

    def _every_id(self) -> Iterator[bytes]:
        yield from self._changed
        yield from self._unfinished
        yield from (trace_id for (trace_id,) in self._reader.execute("SELECT trace_id FROM runs"))

    def _changing(self, trace_id: bytes) -> _Change:
        change = self._changed.setdefault(trace_id, _Change())
        change.batch = self._committer.batch
        return change

    def _close_batch(self) -> None:
        self._encrypt()
        while (overdue := self._index.overdue(len(self._unfinished))) is not None:
            self._write_positions(overdue)
        self._index.move_mark(self._position)
        self._batched_upto = self._position

    def _forget_written(self, batch: int) -> None:
        self._unwritten = {position: one for position, one in self._unwritten.items() if position > self._batched_upto}
        self._changed = {trace_id: change for trace_id, change in self._changed.items() if change.batch > batch}
