"""A disk under SQLite that knows what was synced, and can say what a power cut might leave of the rest."""

import shutil
import threading
from collections import defaultdict
from pathlib import Path

import apsw

SECTOR = 512


class Disk(apsw.VFS):
    """While this exists, every database is opened through it. `on_change` is called before each write and sync."""

    def __init__(self, on_change):
        super().__init__("forgetful", "unix", makedefault=True)
        self.on_change = on_change
        self.lock = threading.RLock()
        self.synced = {}
        self.unsynced = defaultdict(list)
        """By path: an offset with the bytes written there, or with None for a truncation."""

    def xOpen(self, name, flags):  # noqa: N802
        return _File(self, name, flags)

    def xDelete(self, name, syncdir):  # noqa: N802
        with self.lock:
            self.synced.pop(Path(name), None)
            self.unsynced.pop(Path(name), None)
            super().xDelete(name, syncdir)

    def after_power_cut(self, source, target, chance):
        """Each unsynced write is kept, lost, or torn at a sector."""
        with self.lock:
            target.mkdir()
            for name in ("keyring.json", "spool.key"):
                shutil.copy(source / name, target)
            survival = chance.choice([0, 0.5, 0.95])
            for path, synced in self.synced.items():
                content = bytearray(synced)
                for offset, data in self.unsynced[path]:
                    if chance.random() < survival:
                        _apply(content, offset, data)
                    elif data and survival:
                        _apply(content, offset, data[: chance.randrange(0, len(data), SECTOR)])
                (target / path.name).write_bytes(content)


def _apply(content, offset, data):
    content.extend(bytes(max(offset - len(content), 0)))
    content[offset : None if data is None else offset + len(data)] = data or b""


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self.disk, self.path = disk, name and Path(name if isinstance(name, str) else name.filename())
        with disk.lock:
            if self.path and self.path not in disk.synced:
                disk.synced[self.path] = bytearray(self.path.read_bytes())

    def xWrite(self, data, offset):  # noqa: N802
        self._change(offset, bytes(data))
        super().xWrite(data, offset)

    def xTruncate(self, newsize):  # noqa: N802
        self._change(newsize, None)
        super().xTruncate(newsize)

    def xSync(self, flags):  # noqa: N802
        with self.disk.lock:
            self.disk.on_change()
            for offset, data in self.disk.unsynced.pop(self.path, ()):
                _apply(self.disk.synced[self.path], offset, data)

    def _change(self, offset, data):
        with self.disk.lock:
            self.disk.on_change()
            if self.path:
                self.disk.unsynced[self.path].append((offset, data))
