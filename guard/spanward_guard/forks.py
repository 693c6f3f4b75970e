"""Threads and forks. A forked child must not use its parent's sockets, threads or held locks."""

import os
import threading
import weakref
from collections.abc import Callable


class ProcessBound:
    """An object with locks, threads or connections, all of which a forked child must make anew."""

    def __init__(self) -> None:
        self.start_afresh()
        _bound.add(self)

    def start_afresh(self) -> None:
        """Makes what belongs to one process. It is called again in every forked child."""

    def before_fork(self) -> None:
        """Lets go of what a child must not even inherit."""


_bound: weakref.WeakSet[ProcessBound] = weakref.WeakSet()


def start_daemon(work: Callable[[], None], name: str) -> bool:
    """False if no thread can be started, as while Python 3.12 and later shut down."""
    try:
        threading.Thread(target=work, name=name, daemon=True).start()
    except RuntimeError:
        return False
    return True


def _before() -> None:
    for owner in list(_bound):
        owner.before_fork()


def _in_child() -> None:
    for owner in list(_bound):
        owner.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
