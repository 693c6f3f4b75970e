"""Gets `Aborted` past a framework that would swallow it or wrap it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

from opentelemetry import trace

from spanward_guard import Aborted, Guard


@contextmanager
def aborting_as(kind: type[Aborted]) -> Iterator[None]:
    """Most frameworks let one exception type of their own through. `kind` derives from that and from `Aborted`."""
    try:
        yield
    except Aborted as abort:
        raise kind(*abort.args) from None


@asynccontextmanager
async def unwrapping(guard: Guard) -> AsyncIterator[None]:
    """Keeps the block in one trace, and turns its failure into `Aborted` if that trace has been stopped."""
    in_trace = trace.get_current_span().get_span_context().is_valid
    with nullcontext() if in_trace else trace.get_tracer("spanward_guard").start_as_current_span("spanward.run"):
        try:
            yield
        except Aborted:
            raise
        except Exception:
            await guard.acheckpoint("none")  # a wrapper may keep nothing of an abort but its text
            raise
