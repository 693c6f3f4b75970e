"""Context variables that go along into a thread, as with `run.bind`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import context

T = TypeVar("T")
Values = Mapping[ContextVar[Any], Any]

_carried: list[ContextVar[Any]] = []


def carried(variable: ContextVar[T]) -> ContextVar[T]:
    """Marks the variable as one that `capture_context` takes along."""
    _carried.append(variable)
    return variable


def capture_context(more: Values | None = None) -> Callable[[], AbstractContextManager[None]]:
    """Returns a function that opens a block, in any thread, with the span and the carried values of this moment."""
    values, trace_context = {variable: variable.get() for variable in _carried}, context.get_current()

    @contextmanager
    def block() -> Iterator[None]:
        token = context.attach(trace_context)
        try:
            with overriding({**values, **(more or {})}):
                yield
        finally:
            context.detach(token)

    return block


@contextmanager
def overriding(values: Values) -> Iterator[None]:
    # Not tokens: an async generator may be closed in another context than it was started in.
    before = {variable: variable.get() for variable in values}
    _set(values)
    try:
        yield
    finally:
        _set(before)


def _set(values: Values) -> None:
    for variable, value in values.items():
        variable.set(value)
