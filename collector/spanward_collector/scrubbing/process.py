"""Starts the scrubber's process, hands it jobs, and starts it again when it dies."""

import asyncio
import logging
import pickle
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from spanward_collector.errors import BusyError, UserError
from spanward_collector.scrubbing.child import LENGTH_BYTES, READY, framed
from spanward_processors.export.jobs import ScrubJob, ScrubResult
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import unwrap, wrap_all
from spanward_processors.scrubbing import jobs
from spanward_processors.scrubbing.settings import ScrubSettings

log = logging.getLogger(__name__)

_TRIES_ALONE, _MOST_DEATHS = 3, 20
_HUNG_AFTER_SECONDS, _SLOWEST_BYTES_A_SECOND = 60, 2000
_RESTART_SECONDS = 1
_SCREENING_LANES = range(2)
"""For the texts that agents wait for. There are two, so that one long text holds up no other."""
_SCREENING_WAIT_SECONDS = 5


@dataclass
class Child:
    process: asyncio.subprocess.Process
    lanes: dict[Priority | int, tuple[asyncio.StreamReader, asyncio.StreamWriter]]
    settings: ScrubSettings
    is_alive: bool = True

    async def stop(self) -> None:
        self.is_alive = False
        with suppress(ProcessLookupError):
            self.process.kill()
        for _, writer in self.lanes.values():
            writer.close()
        await self.process.wait()


class ScrubberProcess:
    def __init__(self, hash_key: bytes) -> None:
        self.restarts = 0
        self._hash_key = hash_key
        self._child: Child | None = None
        self._replaced = asyncio.Condition()
        self._free_screening_lanes = asyncio.Queue[int]()
        for lane in _SCREENING_LANES:
            self._free_screening_lanes.put_nowait(lane)

    @property
    def is_up(self) -> bool:
        return self._child is not None and self._child.is_alive

    async def spawn(self, settings: ScrubSettings) -> Child:
        """A scrubber that is ready, and not yet in use."""
        lanes: list[Priority | int] = [*Priority, *_SCREENING_LANES]
        pairs = {lane: socket.socketpair() for lane in lanes}
        descriptors = [theirs.fileno() for _, theirs in pairs.values()]
        command = [sys.executable, "-P", "-m", "spanward_collector.scrubbing.child", *map(str, descriptors)]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, pass_fds=descriptors)
        assert process.stdin and process.stdout
        child = Child(process, {}, settings)
        try:
            for lane, (ours, theirs) in pairs.items():
                theirs.close()
                child.lanes[lane] = await asyncio.open_connection(sock=ours, limit=4 << 20)
            process.stdin.write(pickle.dumps((settings, self._hash_key)))
            process.stdin.close()
            if (report := await process.stdout.readline()) != READY:
                raise UserError(f"the scrubber cannot start: {report.decode().strip() or 'its process ended'}")
        except BaseException:
            await child.stop()
            raise
        return child

    async def use(self, child: Child | None) -> None:
        previous, self._child = self._child, child
        async with self._replaced:
            self._replaced.notify_all()
        if previous:
            await previous.stop()

    async def supervise(self) -> None:
        while True:
            child = await self._living_child()
            await child.process.wait()
            child.is_alive = False
            while self._child is child:
                log.error("the scrubber's process has died; nothing leaves until it is running again")
                self.restarts += 1
                try:
                    replacement = await self.spawn(child.settings)
                except (UserError, OSError) as error:
                    log.error("%s", error)
                    await asyncio.sleep(_RESTART_SECONDS)
                else:
                    await (self.use(replacement) if self._child is child else replacement.stop())

    async def scrub(self, lane: Priority, batch: list[ScrubJob]) -> list[ScrubResult]:
        """A job that kills the scrubber time after time has its text withheld, so that it blocks no other."""
        return await self._try(lane, batch) or [await self._scrub_alone(lane, job) for job in batch]

    async def screen(self, job: ScrubJob) -> ScrubResult:
        """Does not wait for a restart, so a text that kills the scrubber does so once. It does outlast a reload."""
        try:
            lane = await asyncio.wait_for(self._free_screening_lanes.get(), _SCREENING_WAIT_SECONDS)
        except TimeoutError:
            raise BusyError("the scrubber is busy with other texts") from None
        try:
            while self.is_up:
                if results := await self._try(lane, [job]):
                    return results[0]
        finally:
            self._free_screening_lanes.put_nowait(lane)
        raise BusyError("the scrubber is starting")

    async def _scrub_alone(self, lane: Priority, job: ScrubJob) -> ScrubResult:
        for _ in range(_TRIES_ALONE):
            if results := await self._try(lane, [job]):
                return results[0]
        log.error("the scrubber died of one job %d times, so the text that it dies of is withheld", _TRIES_ALONE)
        # What the deadly part of a run would have taught the scrubber could show in the rest.
        if not job.is_untraced:
            return jobs.withhold(job)
        requests: list[bytes | None] = []
        removals = []
        for signal, data in job.requests:
            parts = await self._scrub_in_parts(lane, signal, data)
            requests.append(b"".join(part.requests[0] or b"" for part in parts))
            removals.append([removal for part in parts for removal in part.removals[0]])
        return ScrubResult(requests, removals, {})

    async def _scrub_in_parts(self, lane: Priority, signal: Signal, request: bytes) -> list[ScrubResult]:
        """Halves what the scrubber dies of, so that only that is withheld."""
        done, parts, deaths = list[ScrubResult](), [list(unwrap(request))], 0
        while parts:
            job = ScrubJob([(signal, wrap_all(items := parts.pop()))], {})
            if deaths < _MOST_DEATHS and (results := await self._try(lane, [job])):
                done += results
            elif (deaths := deaths + 1) < _MOST_DEATHS and len(items) > 1:
                parts += items[len(items) // 2 :], items[: len(items) // 2]
            else:
                done.append(jobs.withhold(job))
        return done

    async def _try(self, lane: Priority | int, batch: list[ScrubJob]) -> list[ScrubResult]:
        child, message = await self._living_child(), framed(batch)
        reader, writer = child.lanes[lane]
        try:
            async with asyncio.timeout(_HUNG_AFTER_SECONDS + len(message) / _SLOWEST_BYTES_A_SECOND):
                writer.write(message)
                length = int.from_bytes(await reader.readexactly(LENGTH_BYTES))
                return msgspec.msgpack.decode(await reader.readexactly(length), type=list[ScrubResult])
        except (OSError, asyncio.IncompleteReadError):
            await child.stop()
            return []

    async def _living_child(self) -> Child:
        async with self._replaced:
            await self._replaced.wait_for(lambda: self.is_up)
        assert self._child
        return self._child
