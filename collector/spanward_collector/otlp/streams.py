"""Byte streams that cannot seek, and may be compressed and damaged."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

Stream = IO[bytes] | io.BufferedIOBase

_HEAD_BYTES = 4096
_STEP_BYTES = 1024  # Small, because all that it expands to is in memory at once.


class Rewound(io.RawIOBase):
    """A stream whose head can be looked at first, and which ends quietly where decompression fails."""

    def __init__(self, source: Stream) -> None:
        # `read` would drop what it has gathered when it meets damage.
        self._read: Callable[[int], bytes] = getattr(source, "read1", source.read)
        self.damaged = False
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := self._more(_HEAD_BYTES)):
            self.head += more
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._more(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _more(self, size: int) -> bytes:
        try:
            return b"" if self.damaged else self._read(size)
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError):
            self.damaged = True
            return b""


class Unzstd(io.BufferedIOBase):
    """zstandard's own reader takes a file that is cut short for a whole one; this raises, as gzip does."""

    def __init__(self, source: IO[bytes]) -> None:
        self._chunks = self._decompress(source)
        self._chunk = io.BytesIO()

    def read1(self, size: int = -1, /) -> bytes:
        while not (data := self._chunk.read(size)) and (chunk := next(self._chunks, None)) is not None:
            self._chunk = io.BytesIO(chunk)
        return data

    @staticmethod
    def _decompress(source: IO[bytes]) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor()
        frame = decompressor.decompressobj()
        while data := (frame.unused_data or source.read(_STEP_BYTES)):
            if frame.eof:
                frame = decompressor.decompressobj()
            yield frame.decompress(data)
        if not frame.eof:
            raise EOFError
