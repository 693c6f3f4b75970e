"""Requests as an exporter gets them."""

from spanward_processors.export.jobs import Content, Piece
from spanward_processors.otlp.signals import Signal, signal_of, spans_in


def pieces_of(*requests):
    pieces = []
    for position, one in enumerate(requests):
        spans = len(list(spans_in(one))) if (signal := signal_of(one)) is Signal.TRACES else 0
        pieces.append(Piece(b"", position, signal, Content.FULL, one.SerializeToString(), spans))
    return pieces
