"""A cache bounded in bytes that threads can share without a lock."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_ENTRY_BYTES = 300
bytes_in = str.__sizeof__  # `sys.getsizeof` takes several times as long


class Cache(Generic[Key, Value]):
    """Starts afresh when full. A hit is then a bare `dict.get`, and what is hot is soon back.

    Threads that race can at worst miscount an entry or compute it twice.
    """

    def __init__(self, capacity: int) -> None:
        self._entries: dict[Key, Value] = {}
        self._capacity = capacity
        self._used = 0
        self.get = self._entries.get

    def lacks(self, keys: set[Key]) -> set[Key]:
        return keys.difference(self._entries)

    def put(self, key: Key, value: Value, size: int) -> None:
        size += _ENTRY_BYTES
        if size > self._capacity // 8:
            return
        if self._used + size > self._capacity:
            self._entries.clear()
            self._used = 0
        self._used += size
        self._entries[key] = value
