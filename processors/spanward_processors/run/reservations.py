"""Turns that checkpoints have admitted, and whose spans have not come yet."""

from collections.abc import Iterator

from msgspec import Struct

from spanward_processors.run.shared import EMPTY, EMPTY_LIST


class Reservations(Struct, eq=False, gc=False):
    """A span does not say which reservation it had, so it closes the oldest."""

    _open: list[str] = EMPTY_LIST
    call_ids: dict[str, bool] = EMPTY
    """Each with whether giving it back frees a turn."""

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[str]:
        return iter(self._open)

    def add(self, call_id: str) -> None:
        self._open += [call_id]
        if call_id:
            self.call_ids |= {call_id: True}

    def close_oldest(self, *, answered: bool) -> None:
        # A call that is given back did not answer. If a failure closed it, that was likely its own.
        if self._open and (call_id := self._open.pop(0)) in self.call_ids:
            self.call_ids[call_id] = answered

    def release(self, call_id: str) -> None:
        if self.call_ids.pop(call_id, False) and self._open:
            self._open.remove(call_id if call_id in self._open else self._open[0])
