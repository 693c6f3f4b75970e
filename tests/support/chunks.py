"""Requests as an exporter gets them."""

from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal, signal_of, spans_in


def chunks_of(*requests):
    chunks = []
    for position, one in enumerate(requests):
        spans = len(list(spans_in(one))) if (signal := signal_of(one)) is Signal.TRACES else 0
        chunks.append(Chunk(b"", position, signal, Content.FULL, one.SerializeToString(), spans))
    return chunks
