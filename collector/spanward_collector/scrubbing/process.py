"""Hands jobs to the scrubber's process, and starts that again when it dies."""

import asyncio
import logging
from functools import partial

from spanward_collector.child_process import ChildDiedError, ChildProcess
from spanward_collector.errors import BusyError, UserError
from spanward_collector.scrubbing.building import job_scrubber
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import unwrap, wrap_all
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult, withhold
from spanward_processors.scrubbing.settings import ScrubSettings

log = logging.getLogger(__name__)

_TRIES_ALONE, _MOST_DEATHS = 3, 20
_HUNG_AFTER_SECONDS, _SLOWEST_BYTES_A_SECOND = 60, 2000
_RESTART_SECONDS = 1
_CHANNELS = {priority: number for number, priority in enumerate(Priority)}
_SCREENING_CHANNELS = range(len(_CHANNELS), len(_CHANNELS) + 2)
"""For the texts that agents wait for. There are two, so that one long text holds up no other."""
_SCREENING_WAIT_SECONDS = 5


class ScrubberProcess:
    def __init__(self, hash_key: bytes) -> None:
        self.restarts = 0
        self._hash_key = hash_key
        self._child: ChildProcess | None = None
        self._settings = ScrubSettings()
        self._replaced = asyncio.Condition()
        self._free_channels = asyncio.Queue[int]()
        for channel in _SCREENING_CHANNELS:
            self._free_channels.put_nowait(channel)

    @property
    def is_up(self) -> bool:
        return self._child is not None and self._child.is_alive

    async def spawn(self, settings: ScrubSettings) -> ChildProcess:
        """A scrubber that is ready, and not yet in use."""
        try:
            prepare = partial(job_scrubber, settings, self._hash_key)
            return await ChildProcess.start("scrubber", prepare, _SCREENING_CHANNELS.stop)
        except ChildDiedError:
            raise UserError("the scrubber cannot start: its process ended") from None

    async def use(self, child: ChildProcess | None, settings: ScrubSettings | None = None) -> None:
        """With the settings that it was spawned with, by which it is started again."""
        previous, self._child, self._settings = self._child, child, settings or self._settings
        async with self._replaced:
            self._replaced.notify_all()
        if previous:
            await previous.stop()

    async def supervise(self) -> None:
        while True:
            await (child := await self._living_child()).wait()
            while self._child is child:
                log.error("the scrubber's process has died; nothing leaves until it is running again")
                self.restarts += 1
                try:
                    replacement = await self.spawn(self._settings)
                except (UserError, OSError) as error:
                    log.error("%s", error)
                    await asyncio.sleep(_RESTART_SECONDS)
                else:
                    await (self.use(replacement) if self._child is child else replacement.stop())

    async def scrub(self, priority: Priority, batch: list[ScrubJob]) -> list[ScrubResult]:
        """A job that kills the scrubber time after time has its text withheld, so that it blocks no other."""
        channel = _CHANNELS[priority]
        return await self._try(channel, batch) or [await self._scrub_alone(channel, job) for job in batch]

    async def screen(self, job: ScrubJob) -> ScrubResult:
        """Does not wait for a restart, so a text that kills the scrubber does so once. It does outlast a reload."""
        try:
            channel = await asyncio.wait_for(self._free_channels.get(), _SCREENING_WAIT_SECONDS)
        except TimeoutError:
            raise BusyError("the scrubber is busy with other texts") from None
        try:
            while self.is_up:
                if results := await self._try(channel, [job]):
                    return results[0]
        finally:
            self._free_channels.put_nowait(channel)
        raise BusyError("the scrubber is starting")

    async def _scrub_alone(self, channel: int, job: ScrubJob) -> ScrubResult:
        for _ in range(_TRIES_ALONE):
            if results := await self._try(channel, [job]):
                return results[0]
        log.error("the scrubber died of one job %d times, so the text that it dies of is withheld", _TRIES_ALONE)
        if not job.is_untraced:  # a value in the part that crashes it could be repeated in the other parts
            return withhold(job)
        result = ScrubResult([], [], {})
        for signal, data in job.requests:
            parts = await self._scrub_in_parts(channel, signal, data)
            result.requests.append(b"".join(part.requests[0] for part in parts))
            result.removals.append([removal for part in parts for removal in part.removals[0]])
        return result

    async def _scrub_in_parts(self, channel: int, signal: Signal, request: bytes) -> list[ScrubResult]:
        """Halves what the scrubber dies of, so that only that is withheld."""
        done, parts, deaths = list[ScrubResult](), [list(unwrap(request))], 0
        while parts:
            job = ScrubJob([(signal, wrap_all(items := parts.pop()))], {})
            if deaths < _MOST_DEATHS and (results := await self._try(channel, [job])):
                done += results
            elif (deaths := deaths + 1) < _MOST_DEATHS and len(items) > 1:
                parts += items[len(items) // 2 :], items[: len(items) // 2]
            else:
                done.append(withhold(job))
        return done

    async def _try(self, channel: int, batch: list[ScrubJob]) -> list[ScrubResult]:
        """Empty if the scrubber dies."""
        child, size = await self._living_child(), sum([len(data) for job in batch for _, data in job.requests])
        try:
            return list(await child.call(batch, _HUNG_AFTER_SECONDS + size / _SLOWEST_BYTES_A_SECOND, channel))
        except ChildDiedError:
            return []

    async def _living_child(self) -> ChildProcess:
        async with self._replaced:
            await self._replaced.wait_for(lambda: self.is_up)
        assert self._child
        return self._child
