"""The records of the compacted topic. This is a stored format, and each key begins with its version.

A key is `1/<owner in hex>/<number>`; the owner is a run or a pool. A page supersedes those of its owner that have a
higher number and stand before it in the topic, which is how a decision record replaces a run in one write.

Version 2 encrypts the values (see `page_cipher`) and keeps those keys, so that an encrypted page replaces its plain
form. Its one new key is `PROBE`, at which a worker that knows only version 1 stops.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from spanward_collector.errors import UserError
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import DecisionRecord, Delivered, Record, RemovedValues

PROBE = b"2/probe"
"""Written to learn whether this worker still has the partition."""
_VERSION = 1
_VERSIONED, _KEY = re.compile(rb"(\d{1,2})/"), re.compile(rb"%d/([0-9a-f]+)/(\d{1,15})" % _VERSION)


class PayloadPointer(Struct, frozen=True, omit_defaults=True, tag="taken"):
    """Stands for a record of spans, logs or metrics. The payload is at this offset of the page's own partition."""

    at: float
    signal: Signal
    offset: int
    subjects: tuple[str, ...] = ()


Entry = PayloadPointer | Record


class Page(Struct, omit_defaults=True):
    entries: list[Raw] = []
    """Where one names a position in the spool, it has the count of the run's entries up to there instead.
    `Delivered` entries are not counted, since they are written late."""
    first: dict[Signal, int] = {}
    """The lowest offset among the entries, by topic."""
    subjects: set[str] = set()
    until: float | None = None
    """When the run's retention ends. It is set once its destinations have accepted everything."""
    decision: DecisionRecord | None = msgspec.field(default=None, name="keepsake")


class Key(NamedTuple):
    partition: int
    owner: bytes
    number: int

    def __bytes__(self) -> bytes:
        return f"{_VERSION}/{self.owner.hex()}/{self.number}".encode()

    @classmethod
    def parse(cls, partition: int, key: bytes) -> "Key":
        """Raises `ValueError` for what is no key of a page."""
        if (version := _VERSIONED.match(key)) and int(version[1]) > _VERSION:
            raise UserError("kafka.topics.state was written by a newer Spanward; upgrade this worker")
        if not (found := _KEY.fullmatch(key)):
            raise ValueError("not the key of a page")
        return cls(partition, bytes.fromhex(found[1].decode()), int(found[2]))


encode = msgspec.msgpack.Encoder().encode
decode_page: Callable[[bytes], Page] = msgspec.msgpack.Decoder(Page).decode
_decode_entry: Callable[[Raw], Entry] = msgspec.msgpack.Decoder(Entry).decode


def decode_entry(raw: Raw) -> Entry | None:
    """None for a kind of record that a later version has added."""
    try:
        return _decode_entry(raw)
    except msgspec.DecodeError:
        return None


def renumbered(record: Record, translate: Callable[[int], int]) -> Record:
    if isinstance(record, Delivered):
        return replace(record, upto=translate(record.upto))
    if isinstance(record, RemovedValues):
        return replace(record, read_to=translate(record.read_to))
    return record
