"""Which gateway owns a trace.

The hash and its constants are those of the Collector's load-balancing exporter, so that spans seldom need a second
hop. That exporter has changed them before, so nothing else rests on the two agreeing.
"""

from bisect import bisect_left
from collections.abc import Iterable
from zlib import crc32

_POSITIONS, _POINTS_EACH, _PROBES = 131_071, 200, 10


class Ring:
    def __init__(self, names: Iterable[str]) -> None:
        hashes = [
            (crc32(name.encode() + point.to_bytes(4, "little")), name)
            for name in names
            for point in range(_POINTS_EACH)
        ]
        self._names: dict[int, str] = {}
        for wanted, _, name in sorted((digest % _POSITIONS, digest, name) for digest, name in hashes):
            nearby = ((wanted + step) % _POSITIONS for step in range(_PROBES))
            if (free := next((position for position in nearby if position not in self._names), None)) is not None:
                self._names[free] = name
        self._positions = sorted(self._names)

    def owner_of(self, trace_id: bytes) -> str:
        index = bisect_left(self._positions, crc32(trace_id) % _POSITIONS)
        return self._names[self._positions[index % len(self._positions)]]
