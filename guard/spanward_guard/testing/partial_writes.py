"""Stops a tool half-way: between two statements of its own body that each change the state."""

import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from spanward_guard.runtime import is_async
from spanward_guard.testing.state import Readers, call_blocking, copy_readable_state

OnLine = Callable[[int, FrameType], None]
_MOST_LINES = 1000


class CutFinder:
    """Watches a call that goes well, and finds the line that makes its second change."""

    def __init__(self, readers: Readers) -> None:
        self._readers, self._state = readers, copy_readable_state(readers)
        self._line, self._can_fail, self._has_changed = 0, False, False
        self.cut: int | None = None
        """That line, counted in the order in which the lines ran."""

    def on_line(self, count: int, frame: FrameType) -> None:
        self.look()
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        # An error on the way out of a `with` would skip its clean-up, as no real failure does.
        self._line, self._can_fail = count, not text.startswith(("with ", "async with "))

    def look(self) -> None:
        """Notes whether the line that has just run changed the state."""
        if self.cut or self._line > _MOST_LINES:
            return
        before, self._state = self._state, copy_readable_state(self._readers)
        if self._state != before:
            self.cut = self._line if self._has_changed and self._can_fail else None
            self._has_changed = True


def call_traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], on_line: OnLine) -> Any:
    """Calls the function, and `on_line` before each line of its body. What that raises, the line raises."""

    async def awaited() -> Any:
        with _tracing(function, on_line):
            return await function(*args, **kwargs)

    if is_async(function):
        return call_blocking(awaited)  # it runs in another thread, and a trace function belongs to its thread
    with _tracing(function, on_line):
        return call_blocking(partial(function, *args, **kwargs))


@contextmanager
def _tracing(function: Callable[..., Any], on_line: OnLine) -> Iterator[None]:
    body, count = getattr(inspect.unwrap(function), "__code__", None), 0

    def trace(frame: FrameType, event: str, _: object) -> Any:
        nonlocal count
        if frame.f_code is not body:
            return None
        if event == "line":
            count += 1
            on_line(count, frame)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)
