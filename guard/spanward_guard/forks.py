"""A forked child must not use its parent's sockets, threads or held locks."""

import os
import weakref
from typing import Protocol


class ProcessBound(Protocol):
    def start_afresh(self) -> None: ...


_bound: weakref.WeakSet[ProcessBound] = weakref.WeakSet()


def afresh_in_each_process(owner: ProcessBound) -> None:
    """Calls `start_afresh` now, and in every child that is forked later."""
    owner.start_afresh()
    _bound.add(owner)


def _in_child() -> None:
    for owner in list(_bound):
        owner.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
