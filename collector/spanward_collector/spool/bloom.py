"""Tells most new traces from those in the spool without asking the disk."""

from collections.abc import Callable, Iterable

_BITS = 1 << 25


class BloomFilter:
    """A Bloom filter with one hash. Nothing can be taken out of it, so it is filled anew when it gets crowded."""

    def __init__(self, members: Callable[[], Iterable[bytes]]) -> None:
        self._members = members
        self._refill()

    def may_hold(self, member: bytes) -> bool:
        byte, bit = divmod(hash(member) % _BITS, 8)
        return bool(self._bits[byte] >> bit & 1)

    def add(self, member: bytes) -> None:
        if self._room <= 0:
            self._refill()
        self._room -= 1
        self._set(member)

    def _refill(self) -> None:
        self._bits, self._room = bytearray(_BITS // 8), _BITS // 4
        for member in self._members():
            self._set(member)

    def _set(self, member: bytes) -> None:
        byte, bit = divmod(hash(member) % _BITS, 8)
        self._bits[byte] |= 1 << bit
