"""Notices a write that a crash cut short. SQLite drops it without a word."""

import struct
from pathlib import Path

_LOG_HEADER, _FRAME_HEADER = 32, 24


def bytes_in_log(database: Path) -> tuple[int, int]:
    """How much of the write-ahead log was written since it last began anew, and the size of a frame."""
    try:
        with database.with_name(database.name + "-wal").open("rb") as log:
            header, size = log.read(_LOG_HEADER), log.seek(0, 2)
            if len(header) < _LOG_HEADER:
                return 0, 0
            frame, salt, end = _FRAME_HEADER + struct.unpack(">I", header[8:12])[0], header[16:24], _LOG_HEADER
            while end < size:
                log.seek(end + 8)
                # Frames with another salt are left over from before, and are always whole.
                if log.read(8) != salt and end + frame <= size:
                    break
                end = min(end + frame, size)
            return end - _LOG_HEADER, frame
    except FileNotFoundError:
        return 0, 0
