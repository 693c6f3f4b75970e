"""Work in a child process, so that it holds neither the event loop nor the interpreter's lock.

The child serves each of its channels in a thread. A message on a channel is its length in eight bytes, then a pickle.
"""

import asyncio
import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from typing import Any, Self

from spanward_collector.errors import UserError
from spanward_collector.memory import tune_memory

_LENGTH_BYTES, _BYTES_AT_ONCE = 8, 256 << 10

Handler = Callable[[Any], Any]


class ChildDiedError(Exception):
    """Or it hung, and was stopped."""


class ChildProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._channels: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, asyncio.Lock]] = []
        self._is_stopped = False

    @classmethod
    async def start(cls, name: str, prepare: Callable[[], Handler], channels: int = 1) -> Self:
        """The child calls `prepare` once, and then its result for each request. A `UserError` there is raised here."""
        pairs = [socket.socketpair() for _ in range(channels)]
        descriptors = [theirs.fileno() for _, theirs in pairs]
        command = [sys.executable, "-P", "-m", __name__, name, *map(str, descriptors)]
        child = cls(await asyncio.create_subprocess_exec(*command, pass_fds=descriptors, stdout=sys.stderr.fileno()))
        try:
            for ours, theirs in pairs:
                theirs.close()
                child._channels.append(
                    (*await asyncio.open_connection(sock=ours, limit=_BYTES_AT_ONCE), asyncio.Lock())
                )
            if problem := await child.call(prepare, None):
                raise UserError(problem)
        except BaseException:
            await child.stop()
            raise
        return child

    @property
    def is_alive(self) -> bool:
        return not self._is_stopped and self._process.returncode is None

    async def call(self, request: object, seconds: float | None, channel: int = 0) -> Any:
        """If the caller is cancelled, the reply is still read, or the next caller would get it."""
        exchange = asyncio.ensure_future(self._exchange(_Message(request), seconds, channel))
        exchange.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be waiting
        return await asyncio.shield(exchange)

    async def wait(self) -> None:
        await self._process.wait()

    async def stop(self) -> None:
        self._is_stopped = True
        with suppress(ProcessLookupError):
            self._process.kill()
        for _, writer, _ in self._channels:
            writer.close()
        await self._process.wait()

    async def _exchange(self, message: "_Message", seconds: float | None, channel: int) -> Any:
        reader, writer, turn = self._channels[channel]
        try:
            async with turn, asyncio.timeout(seconds):
                for part in message.parts():
                    writer.write(part)
                    await writer.drain()
                return pickle.loads(await _read_message(reader))
        except (OSError, asyncio.IncompleteReadError):
            await self.stop()
            raise ChildDiedError from None


class _Message:
    """The pickler writes a large value by itself, so that is not copied."""

    def __init__(self, content: object) -> None:
        self._written: list[bytes] = []
        pickle.dump(content, self, pickle.HIGHEST_PROTOCOL)

    def write(self, data: bytes) -> None:
        self._written.append(data)

    def parts(self) -> Iterator[bytes | memoryview]:
        length = sum(map(len, self._written))
        if length <= _BYTES_AT_ONCE:
            yield b"".join([length.to_bytes(_LENGTH_BYTES), *self._written])
            return
        yield length.to_bytes(_LENGTH_BYTES)
        for data in self._written:
            for start in range(0, len(data), _BYTES_AT_ONCE):
                yield memoryview(data)[start : start + _BYTES_AT_ONCE]


async def _read_message(reader: asyncio.StreamReader) -> bytearray:
    length, message = int.from_bytes(await reader.readexactly(_LENGTH_BYTES)), bytearray()
    while len(message) < length:
        message += await reader.readexactly(min(length - len(message), _BYTES_AT_ONCE))
    return message


def _answer(channel: BufferedIOBase, handle: Handler) -> None:
    if not (length := int.from_bytes(channel.read(_LENGTH_BYTES))):
        os._exit(0)  # the gateway has gone
    channel.writelines(_Message(handle(pickle.loads(channel.read(length)))).parts())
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
