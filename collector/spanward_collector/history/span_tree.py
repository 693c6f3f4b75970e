"""Orders a run's spans as a tree, for `spanward show` and the console."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span


class Branch(NamedTuple):
    span: Span
    depth: int
    is_last: bool
    """Among its parent's children."""


def depth_first(spans: Iterable[Span]) -> Iterator[Branch]:
    """Children by their start, and those that start together in the order given."""
    unseen = {span.span_id: span for span in sorted(spans, key=lambda span: span.start_time_unix_nano)}
    children: dict[bytes, list[Span]] = {}
    for span in unseen.values():
        children.setdefault(span.parent_span_id, []).append(span)
    # Spans whose parents form a loop have no top, so any span may have to serve as one.
    for top in sorted(unseen.values(), key=lambda span: span.parent_span_id in unseen):
        stack = [Branch(top, 0, True)]
        while stack:
            span, depth, _ = branch = stack.pop()
            if unseen.pop(span.span_id, None):
                yield branch
                below = children.get(span.span_id, [])
                stack += (Branch(child, depth + 1, child is below[-1]) for child in reversed(below))
