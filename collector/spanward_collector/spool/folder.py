"""The data folder: its files, its lock, and the room left on its disk."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spanward_collector.errors import UserError

_BALLAST_BYTES, _BYTES_TO_START = 4 << 20, 512 << 10


class InUseError(UserError):
    pass


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def spool(self) -> Path:
        return self.path / "spool.db"

    @property
    def register(self) -> Path:
        return self.path / "register.db"

    @property
    def keyring(self) -> Path:
        return self.path / "keyring.json"

    @property
    def default_key_file(self) -> Path:
        return self.path / "spool.key"

    @property
    def clock(self) -> Path:
        """Exists once the system's clock has been set back."""
        return self.path / "clock"

    @property
    def control_socket(self) -> Path:
        return self.path / "control.sock"

    @property
    def worker_marker(self) -> Path:
        """Exists in the folder of a Kafka worker."""
        return self.path / "worker"

    def workspace(self, name: str) -> Path:
        return self.path / f"{name}.db"

    def must_exist(self) -> None:
        try:
            self.spool.stat()  # from Python 3.14, `exists` hides that a folder is somebody else's
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{self.path} is no gateway's data folder; name that with --data") from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise UserError(f"cannot use {self.path} as the data folder: {error.strerror}") from None
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUseError(f"the data folder {self.path} is in use by another gateway") from None
            yield
        finally:
            os.close(lock)

    def disk_bytes(self) -> int:
        return shutil.disk_usage(self.path).total

    def disk_and_free_bytes(self) -> tuple[int, int]:
        disk = shutil.disk_usage(self.path)
        return disk.total, disk.free

    def take_on_ballast(self, spare_bytes: int) -> None:
        """Room to hand back should something else fill the disk."""
        if (missing := _BALLAST_BYTES - self._ballast_bytes()) > 0 and spare_bytes > missing:
            with (
                contextlib.suppress(OSError),
                os.fdopen(os.open(self._ballast, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file,
            ):
                file.write(os.urandom(missing))  # zeros take no room on a disk that compresses

    def give_up_ballast(self, keep: int = _BYTES_TO_START) -> None:
        """Half at a time, since whatever filled the disk may take that too."""
        with contextlib.suppress(OSError):
            if (size := self._ballast_bytes()) > keep:
                os.truncate(self._ballast, size // 2 if size >= 2 * _BYTES_TO_START else keep)

    def make_room_to_start(self) -> None:
        """SQLite has to write even to open a file."""
        if shutil.disk_usage(self.path).free < _BYTES_TO_START:
            self.give_up_ballast(keep=0)

    @property
    def _ballast(self) -> Path:
        return self.path / "ballast"

    def _ballast_bytes(self) -> int:
        return self._ballast.stat().st_size if self._ballast.exists() else 0
