"""Open runs, packed to a tenth of their size. Unpacking one takes a fraction of the time of a rebuild from the spool.

A snapshot never leaves this process, so it is no stored format.
"""

import pickle
from collections import OrderedDict
from functools import cache
from io import BytesIO

import zstandard

from spanward_processors.run.state import Run

_ENTRY_BYTES = 200
_SAMPLES, _LONGEST_SAMPLE = 16, 8000


class _Unpickler(pickle.Unpickler):
    # Importing each class's module again would take half of the time.
    find_class = staticmethod(cache(pickle.Unpickler(BytesIO()).find_class))


class Snapshots:
    def __init__(self) -> None:
        self.weight = 0
        self._packed = OrderedDict[bytes, tuple[bytes, zstandard.ZstdDecompressor]]()
        self._samples: list[bytes] = []
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()

    def __bool__(self) -> bool:
        return bool(self._packed)

    def put(self, run: Run) -> None:
        plain = pickle.dumps(run, pickle.HIGHEST_PROTOCOL)
        packed = bytes(memoryview(self._compressor.compress(plain)))  # a copy, without the compressor's spare room
        self._packed[run.trace_id] = packed, self._decompressor
        self.weight += len(packed) + _ENTRY_BYTES
        if len(self._samples) < _SAMPLES:
            self._learn(plain)

    def take(self, trace_id: bytes) -> Run | None:
        if run := self.copy_of(trace_id):
            self.discard(trace_id)
        return run

    def copy_of(self, trace_id: bytes) -> Run | None:
        if not (entry := self._packed.get(trace_id)):
            return None
        run: Run = _Unpickler(BytesIO(entry[1].decompress(entry[0]))).load()
        return run

    def discard(self, trace_id: bytes) -> None:
        if entry := self._packed.pop(trace_id, None):
            self.weight -= len(entry[0]) + _ENTRY_BYTES

    def discard_oldest(self) -> None:
        self.discard(next(iter(self._packed)))

    def _learn(self, plain: bytes) -> None:
        """Half of a snapshot is names that all share, so the first few serve as a dictionary for the rest."""
        self._samples.append(plain[:_LONGEST_SAMPLE])
        if len(self._samples) == _SAMPLES:
            words = zstandard.ZstdCompressionDict(b"".join(self._samples), zstandard.DICT_TYPE_RAWCONTENT)
            self._compressor = zstandard.ZstdCompressor(level=1, dict_data=words)
            self._decompressor = zstandard.ZstdDecompressor(dict_data=words)
