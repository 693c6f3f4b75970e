"""Undoes an HTTP `Content-Encoding` a little at a time, since a few bytes can stand for a great many."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import zstandard

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# Each with the most input at a time, from which no more than 2 MiB can come.
_CODECS: dict[str, tuple[Callable[[], Any], int]] = {
    **dict.fromkeys(("gzip", "x-gzip", "deflate"), (lambda: zlib.decompressobj(_GZIP_OR_ZLIB), 2048)),
    "zstd": (lambda: zstandard.ZstdDecompressor().decompressobj(), 64),
}
ENCODINGS = frozenset({"identity", *_CODECS})


class CompressionError(Exception):
    pass


class Decompressor:
    def __init__(self, header: str) -> None:
        self.encoding = header.strip().lower() or "identity"
        self._frame: Any = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self.encoding == "identity":
            yield data
            return
        if self.encoding not in _CODECS:
            raise CompressionError("its encoding is not gzip, deflate or zstd")
        new_frame, step = _CODECS[self.encoding]
        try:
            for start in range(0, len(data), step):
                piece = data[start : start + step]
                while piece:
                    self._frame = self._frame if self._frame and not self._frame.eof else new_frame()
                    yield self._frame.decompress(piece)
                    piece = self._frame.unused_data
        except (zlib.error, zstandard.ZstdError):
            raise CompressionError(f"it is not valid {self.encoding}") from None

    @property
    def is_cut_short(self) -> bool:
        return bool(self._frame and not self._frame.eof)
