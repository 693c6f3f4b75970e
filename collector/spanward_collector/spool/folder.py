"""The data folder: its files, its lock, and the room left on its disk."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spanward_collector.errors import UserError

_BALLAST_BYTES = 4 << 20
_MOST_RESERVE = 64 << 20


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
    def control_socket(self) -> Path:
        return self.path / "control.sock"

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

    def spare_bytes(self) -> int:
        """Free space, less a reserve for checkpoints and aborts."""
        disk = shutil.disk_usage(self.path)
        return disk.free - min(disk.total // 10, _MOST_RESERVE)

    def take_on_ballast(self) -> None:
        """Room to hand back should something else fill the disk."""
        ballast = self.path / "ballast"
        if not ballast.exists() and self.spare_bytes() > 2 * _BALLAST_BYTES:
            with (
                contextlib.suppress(OSError),
                os.fdopen(os.open(ballast, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file,
            ):
                file.write(os.urandom(_BALLAST_BYTES))  # zeros take no room on a disk that compresses

    def drop_ballast(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / "ballast").unlink()
