"""Open runs, packed to a seventh of their size. Unpacking one takes far less time than a rebuild from the spool.

A snapshot never leaves this process, so it is no stored format.
"""

import pickle
from collections import OrderedDict, deque
from io import BufferedReader, BytesIO

import zstandard

from spanward_processors.conventions import info
from spanward_processors.run import agents, message_calls, parts, records, shared, tally, tool_calls, turns
from spanward_processors.run.reservations import Reservations
from spanward_processors.run.state import Run

_ENTRY_BYTES, _BUFFER_BYTES = 300, 8192
_SAMPLES, _LONGEST_SAMPLE, _LEVEL = 32, 8000, -1
_PROTOCOL = 3
"""The last that numbers what it memoizes, so that an unpickler can go on from another's memo."""
_COMMON = (
    Run, tally.Tally, tally.Spending, turns.Turns, turns.Turn, tool_calls.ToolCalls, agents.Callers, Reservations,
    message_calls.MessageCalls, records.Totals, records.Counted, parts.BreakerState, parts.FindingsState,
    parts.MeteringState, parts.ScrubbingState, parts.ExportState, info.ModelCall, info.ToolCall, info.Usage, info.Agent,
    info.Deployment, info.MessageToolCall, shared.EMPTY, shared.EMPTY_LIST, set, frozenset,
)  # fmt: skip
"""Looking these up by name would take half of the time, so every pickle starts with them in its memo."""

_primed_pickler = pickle.Pickler(_primer := BytesIO(), _PROTOCOL)
_primed_pickler.dump(_COMMON)
_primed_unpickler = pickle.Unpickler(BytesIO(_primer.getvalue()))
_primed_unpickler.load()


class Snapshots:
    def __init__(self) -> None:
        self.weight = 0
        self._packed = OrderedDict[bytes, tuple[bytes, zstandard.ZstdDecompressor]]()
        self._samples, self._count, self._learn_at = deque[bytes](maxlen=_SAMPLES), 0, _SAMPLES
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=_LEVEL), zstandard.ZstdDecompressor()

    def __bool__(self) -> bool:
        return bool(self._packed)

    def put(self, run: Run) -> None:
        pickler = pickle.Pickler(file := BytesIO(), _PROTOCOL)
        pickler.memo = _primed_pickler.memo
        pickler.dump(run)
        plain = file.getvalue()
        packed = bytes(memoryview(self._compressor.compress(plain)))  # a copy, without the compressor's spare room
        self._packed[run.trace_id] = packed, self._decompressor
        self.weight += len(packed) + _ENTRY_BYTES
        self._samples.append(plain[:_LONGEST_SAMPLE])
        self._count += 1
        if self._count == self._learn_at:
            self._learn()

    def take(self, trace_id: bytes) -> Run | None:
        if run := self.copy_of(trace_id):
            self.discard(trace_id)
        return run

    def copy_of(self, trace_id: bytes) -> Run | None:
        if not (entry := self._packed.get(trace_id)):
            return None
        unpickler = pickle.Unpickler(BufferedReader(BytesIO(entry[1].decompress(entry[0])), _BUFFER_BYTES))
        unpickler.memo = _primed_unpickler.memo
        run: Run = unpickler.load()
        return run

    def discard(self, trace_id: bytes) -> None:
        if entry := self._packed.pop(trace_id, None):
            self.weight -= len(entry[0]) + _ENTRY_BYTES

    def discard_oldest(self) -> None:
        self.discard(next(iter(self._packed)))

    def _learn(self) -> None:
        """Snapshots are much alike, so the latest serve as a dictionary for the next. It is renewed ever less often."""
        words = zstandard.ZstdCompressionDict(b"".join(self._samples), zstandard.DICT_TYPE_RAWCONTENT)
        self._compressor = zstandard.ZstdCompressor(level=_LEVEL, dict_data=words)
        self._decompressor = zstandard.ZstdDecompressor(dict_data=words)
        self._learn_at *= 2
