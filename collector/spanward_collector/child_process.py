"""Work in a child process, so that it holds neither the event loop nor the interpreter's lock."""

import asyncio
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from spanward_collector.child import BYTES_AT_ONCE, LENGTH_BYTES, Handler, Message
from spanward_collector.errors import UserError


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
        command = [sys.executable, "-P", "-m", Message.__module__, name, *map(str, descriptors)]
        child = cls(await asyncio.create_subprocess_exec(*command, pass_fds=descriptors, stdout=sys.stderr.fileno()))
        try:
            for ours, theirs in pairs:
                theirs.close()
                child._channels.append((*await asyncio.open_connection(sock=ours, limit=BYTES_AT_ONCE), asyncio.Lock()))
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
        exchange = asyncio.ensure_future(self._exchange(Message(request), seconds, channel))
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

    async def _exchange(self, message: Message, seconds: float | None, channel: int) -> Any:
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


async def _read_message(reader: asyncio.StreamReader) -> bytearray:
    length, message = int.from_bytes(await reader.readexactly(LENGTH_BYTES)), bytearray()
    while len(message) < length:
        message += await reader.readexactly(min(length - len(message), BYTES_AT_ONCE))
    return message
