"""What a child process runs. It serves each of its channels in a thread, and needs no event loop.

A message on a channel is its length in eight bytes, then a pickle.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import Any

from spanward_collector.errors import UserError
from spanward_collector.memory import tune_memory

LENGTH_BYTES, BYTES_AT_ONCE = 8, 256 << 10

Handler = Callable[[Any], Any]


class Message:
    """The pickler writes a large value by itself, so that is not copied."""

    def __init__(self, content: object) -> None:
        self._written: list[bytes] = []
        pickle.dump(content, self, pickle.HIGHEST_PROTOCOL)

    def write(self, data: bytes) -> None:
        self._written.append(data)

    def parts(self) -> Iterator[bytes | memoryview]:
        length = sum(map(len, self._written))
        if length <= BYTES_AT_ONCE:
            yield b"".join([length.to_bytes(LENGTH_BYTES), *self._written])
            return
        yield length.to_bytes(LENGTH_BYTES)
        for data in self._written:
            for start in range(0, len(data), BYTES_AT_ONCE):
                yield memoryview(data)[start : start + BYTES_AT_ONCE]


def _answer(channel: BufferedIOBase, handle: Handler) -> None:
    if not (length := int.from_bytes(channel.read(LENGTH_BYTES))):
        os._exit(0)  # the gateway has gone
    channel.writelines(Message(handle(pickle.loads(channel.read(length)))).parts())
    channel.flush()


def _serve(channel: BufferedIOBase, handle: Handler) -> None:
    try:
        while True:
            _answer(channel, handle)
    finally:
        os._exit(1)


def _main() -> None:
    def prepare_to_serve(prepare: Callable[[], Handler]) -> str:
        try:
            handlers.append(prepare())
        except UserError as error:
            return str(error)
        return ""

    # Ctrl-C and service managers signal the whole group, and the gateway needs its children while it drains.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    tune_memory()
    channels = [socket.socket(fileno=int(descriptor)).makefile("rwb") for descriptor in sys.argv[2:]]
    handlers: list[Handler] = []
    _answer(channels[0], prepare_to_serve)
    gc.freeze()
    for channel in channels if handlers else ():
        threading.Thread(target=_serve, args=(channel, handlers[0])).start()


if __name__ == "__main__":
    _main()
