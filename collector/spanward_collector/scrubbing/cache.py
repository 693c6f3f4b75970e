"""Keeps what is slow to build, and holds nothing of the traffic, in the user's cache folder."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def cached_on_disk(key: str, build: Callable[[], bytes]) -> bytes:
    """`key` says all that the result depends on."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spanward", "scrubber")  # noqa: PTH111
    file = folder / hashlib.sha256(key.encode()).hexdigest()[:32]
    with suppress(OSError):
        if (stored := file.read_bytes())[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    data = build()
    with suppress(OSError):
        for level in (folder.parent.parent, folder.parent, folder):  # not the home itself: a service may have none
            level.mkdir(0o700, exist_ok=True)
        file.write_bytes(hashlib.sha256(data).digest() + data)
    return data
