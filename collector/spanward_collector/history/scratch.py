"""Keeps a dry run's input out of memory, in a temporary file."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from spanward_collector.errors import UserError
from spanward_collector.spool.cipher import Cipher
from spanward_processors.run.records import Record
from spanward_processors.run.spool import Retention

_decode = msgspec.msgpack.Decoder(Record).decode


class Extent(NamedTuple):
    end: int
    size: int


class ScratchFile:
    """It holds unscrubbed data, so it has no name and its key is only in memory: not even a crash leaves any behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._cipher = Cipher(b"", [secrets.token_bytes(32)])

    def write(self, data: bytes) -> Extent:
        unwritten = sealed = self._cipher.encrypt(data, b"")
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            why = f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}"
            raise UserError(f"{why}; set TMPDIR to another folder") from None
        return Extent(self._file.tell(), len(sealed))

    def read(self, extent: Extent) -> bytes:
        return self._cipher.decrypt(os.pread(self._file.fileno(), extent.size, extent.end - extent.size), b"")


class ScratchSpool:
    """A record's position is where it ends in the file."""

    def __init__(self) -> None:
        self.extents: dict[bytes, list[Extent]] = {}
        self.retained_until: dict[bytes, float] = {}
        self._file = ScratchFile()

    def append(self, trace_id: bytes, record: Record) -> int:
        self.retained_until.pop(trace_id, None)
        self.extents.setdefault(trace_id, []).append(extent := self._file.write(msgspec.msgpack.encode(record)))
        return extent.end

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]:
        return ((one.end, _decode(self._file.read(one))) for one in self.extents.get(trace_id, ()) if one.end > after)

    def retain(self, trace_id: bytes, retention: Retention) -> None:
        self.retained_until[trace_id] = retention.until

    def replace(self, key: bytes, record: Record, retention: Retention) -> None:
        self.release(key)
        self.append(key, record)
        self.retain(key, retention)

    def ids(self, prefix: bytes) -> Iterator[bytes]:
        return iter([one for one in self.extents if one.startswith(prefix)])

    def release(self, trace_id: bytes) -> None:
        self.extents.pop(trace_id, None)
        self.retained_until.pop(trace_id, None)
