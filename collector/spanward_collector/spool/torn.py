"""Notices a write that a crash cut short. SQLite drops it without a word."""

import struct
from pathlib import Path
from typing import NamedTuple

from spanward_collector.database import WAL_BYTES_KEPT

_LOG_HEADER, _FRAME_HEADER = 32, 24


class Log(NamedTuple):
    """A write-ahead log as a crash left it."""

    frame_size: int = 0
    frames: int = 0
    """Those begun since the log last started anew."""
    stray_bytes: int = 0

    def torn_bytes(self, recovered_frames: int) -> int:
        return max(self.frames - recovered_frames, 0) * self.frame_size + self.stray_bytes


def read_log(database: Path) -> Log:
    try:
        with database.with_name(database.name + "-wal").open("rb") as log:
            header, size = log.read(_LOG_HEADER), log.seek(0, 2)
            if len(header) < _LOG_HEADER:
                return Log()
            frame_size, salt, frames = _FRAME_HEADER + struct.unpack(">I", header[8:12])[0], header[16:24], 0
            whole, stray = divmod(size - _LOG_HEADER, frame_size)
            # Frames with another salt are left over from before.
            while frames < whole and log.seek(_LOG_HEADER + frames * frame_size + 8) and log.read(8) == salt:
                frames += 1
            return Log(frame_size, frames, 0 if size == WAL_BYTES_KEPT else stray)
    except FileNotFoundError:
        return Log()
