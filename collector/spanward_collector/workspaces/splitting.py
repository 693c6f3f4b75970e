"""Cuts a batch in two for a backend that finds it too large."""

from collections.abc import Sequence

from msgspec.structs import replace

from spanward_processors.shipping import Piece
from spanward_processors.wire import unwrap, wrap_all


def halves(pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
    """Empty for a single span, log record or metric."""
    if len(pieces) > 1:
        return [pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]]
    piece = pieces[0]
    items = [(envelope, item) for envelope, own in unwrap(piece.data) for item in own]
    if len(items) < 2:
        return []
    parts = items[: len(items) // 2], items[len(items) // 2 :]
    return [[replace(piece, data=wrap_all(part), new_spans=len(part) if piece.new_spans else 0)] for part in parts]
