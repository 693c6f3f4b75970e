"""A disk that fills up, under every SQLite file that this process opens."""

import contextlib
import os
import threading
from types import SimpleNamespace

import apsw


class SmallDisk(apsw.VFS):
    """It has 50 MB, so the gateway's reserve is 5 MB. `usage` stands in for `shutil.disk_usage`."""

    def __init__(self, folder):
        super().__init__("small", "unix", makedefault=True)
        self.folder, self.room, self.lock = folder, 50_000_000, threading.Lock()
        self.refusals = 0

    @property
    def free(self):
        free = self.room
        for file in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                free -= 0 if file.name == "ballast" else file.stat().st_size
        return free

    def leave_free(self, size):
        """Something else takes the rest."""
        self.room += size - self.free

    def usage(self, _):
        return SimpleNamespace(total=50_000_000, free=self.free)

    def xOpen(self, name, flags):  # noqa: N802
        return _File(self, name, flags)


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self.disk = disk

    def xWrite(self, data, offset):  # noqa: N802
        with self.disk.lock:
            if (growth := offset + len(data) - self.xFileSize()) > 0 and growth > self.disk.free:
                self.disk.refusals += 1
                raise apsw.FullError
            super().xWrite(data, offset)
