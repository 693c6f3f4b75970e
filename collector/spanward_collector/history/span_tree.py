"""Orders a run's spans as a tree, for `spanward show` and the console."""

from collections.abc import Iterable, Iterator

from opentelemetry.proto.trace.v1.trace_pb2 import Span


def depth_first(spans: Iterable[Span]) -> Iterator[tuple[Span, int, bool]]:
    """Yields each span, its depth, and whether it is its parent's last child. Children are in order of their start."""
    unseen = {span.span_id: span for span in sorted(spans, key=lambda span: span.start_time_unix_nano)}
    children: dict[bytes, list[Span]] = {}
    for span in unseen.values():
        children.setdefault(span.parent_span_id, []).append(span)
    # Spans whose parents form a loop have no top, so any span may have to serve as one.
    for top in sorted(unseen.values(), key=lambda span: span.parent_span_id in unseen):
        stack = [(top, 0, True)]
        while stack:
            span, depth, is_last = stack.pop()
            if unseen.pop(span.span_id, None):
                yield span, depth, is_last
                below = children.get(span.span_id, [])
                stack += ((child, depth + 1, child is below[-1]) for child in reversed(below))
