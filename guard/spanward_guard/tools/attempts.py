"""Carries out a call: the intent first, then the effect, then the outcome. It retries only what is safe."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from opentelemetry.trace import Span

from spanward_guard.errors import Aborted, Escalated, JournalError
from spanward_guard.journal.history import Action, Cause, State
from spanward_guard.journal.values import is_whole
from spanward_guard.telemetry import describe_error, mark_failed, prefixed
from spanward_guard.tools.declaration import Landed, NotLanded, Tool
from spanward_guard.tools.failures import Failure, classify_error
from spanward_guard.tools.job import Job
from spanward_guard.tools.retry import Backoff

STILL_AT_WORK = "a process that has lost the run began this, and may only be stalled"


@dataclass(frozen=True)
class _Failed:
    error: Exception
    failure: Failure
    may_have_landed: bool = False


@dataclass(frozen=True)
class Attempts:
    """The attempts, probes and captures of one action."""

    job: Job
    action: Action
    tool: Tool
    is_pause: Callable[[BaseException], bool] = lambda _: False

    async def carry_out(self, function: Callable[[], Any] | None = None) -> Any:
        """The result, or the last attempt's error. With no function, the call is rebuilt from the journal."""
        action, tool = self.action, self.tool
        if not tool.is_safe_to_repeat:
            await self._refuse_if_begun_elsewhere(State.STARTED, State.UNKNOWN)
        backoff = Backoff(tool.retry, self.job.runtime)
        while isinstance(outcome := await self._attempt(function), _Failed):
            if outcome.failure.kind == "genuine":
                await self._after_refusal(outcome)
                raise outcome.error
            can_go_on = action.state is not State.UNKNOWN or tool.is_safe_to_repeat or tool.probe
            # The wait comes before the probe, so that a request which is still on its way has time to land.
            may_retry = can_go_on and await backoff.wait(outcome.failure.retry_after)
            if action.state is State.UNKNOWN and not (may_retry and tool.is_safe_to_repeat):
                if isinstance(answer := await self.resolve(), Landed):
                    return answer.result
                if answer is None:
                    await self.give_up(Cause.RETRY_BUDGET_SPENT if tool.is_safe_to_repeat else Cause.OUTCOME_UNKNOWN)
                    raise outcome.error
            if not may_retry:
                await self.job.escalate(action, Cause.RETRY_BUDGET_SPENT)
                raise outcome.error
        return outcome

    async def resolve(self) -> Landed | NotLanded | None:
        """Asks the probe about a call whose outcome is unknown, and records its answer."""
        if self.action.state is State.STARTED:
            await self.job.move(self.action, State.UNKNOWN, failure="ambiguous", rule="interrupted")
        match answer := await self._probe():
            case Landed(result):
                await self._land(result, rule="probe")
            case NotLanded():
                await self.job.move(self.action, self._state_if_not_landed, rule="probe")
        return answer

    async def give_up(self, cause: Cause = Cause.OUTCOME_UNKNOWN) -> None:
        """Escalates an unknown outcome, unless there is a snapshot: restoring that is right either way."""
        if self.tool.snapshot:
            await self.job.move(self.action, State.PARTIAL)
        elif not self.action.cause:
            await self.job.escalate(self.action, cause)

    async def capture(self) -> None:
        """The second phase. It must be safe to repeat, except for a transaction, which can be committed only once."""
        job, action, tool = self.job, self.action, self.tool
        assert tool.capture
        await self._refuse_if_begun_elsewhere(State.CAPTURING, action.state)
        backoff, attempt = Backoff(tool.retry, job.runtime), 0
        while True:
            was_in_doubt = action.state is State.CAPTURING
            attempt += 1
            with job.span("capture", action, attempt) as span:
                await job.begin(action, State.CAPTURING)
                try:
                    await job.call_hook(action, tool.capture)
                except Exception as error:
                    failed = _Failed(error, classify_error(error, tool.classifiers))
                else:
                    return await job.move(action, State.DONE)
                in_doubt = was_in_doubt or not (failed.failure.is_refusal or failed.failure.kind == "transient")
                await self._record(failed, State.CAPTURING if in_doubt else State.HELD, span)
            if failed.failure.kind == "genuine" or tool.is_transaction:
                raise failed.error
            if not await backoff.wait(failed.failure.retry_after):
                await job.escalate(action, Cause.RETRY_BUDGET_SPENT)
                raise failed.error

    async def _refuse_if_begun_elsewhere(self, step: State, meanwhile: State) -> None:
        if step in self.job.begun_elsewhere(self.action):
            await self.job.escalate(self.action, Cause.OUTCOME_UNKNOWN, meanwhile, error=STILL_AT_WORK)
            raise Escalated(f"{self.action.tool} is not called again: {STILL_AT_WORK}. A person has been told.")

    @property
    def _state_if_not_landed(self) -> State:
        return State.PARTIAL if self.tool.snapshot else State.FAILED

    async def _attempt(self, function: Callable[[], Any] | None) -> Any:
        job, action = self.job, self.action
        was_in_doubt = action.state is State.UNKNOWN
        with job.span("attempt", action, action.attempts + 1) as span:
            try:
                await job.begin(action, State.STARTED)
            except BaseException:
                job.note(action, State.UNKNOWN if was_in_doubt else State.FAILED, rule="not_started")
                raise
            try:
                result = await job.invoke(action, function or self._rebuilt(), as_hook=function is None)
            except BaseException as error:
                if self.is_pause(error):
                    await self._pause(error, was_in_doubt)
                    raise
                if not isinstance(error, Exception):
                    raise  # it stays started, and is probed when the run ends
                return await self._after_error(error, was_in_doubt, span)
            await self._land(result)
            return result

    async def _pause(self, error: BaseException, was_in_doubt: bool) -> None:
        """The tool may have written before it paused. Only a probe can keep it from writing again on resuming."""
        if was_in_doubt or (self.tool.probe and not self.tool.is_safe_to_repeat):
            await self.job.move(self.action, State.UNKNOWN, rule="paused", cut_short=True)
            return
        asked_first = isinstance(error, Exception) and classify_error(error, self.tool.classifiers).is_refusal
        may_have_written = self.action.writes and bool(self.tool.probe or self.tool.snapshot or not asked_first)
        await self.job.move(self.action, State.FAILED, rule="paused", presumed=may_have_written)

    async def _after_error(self, error: Exception, was_in_doubt: bool, span: Span) -> _Failed | None:
        tool, failure = self.tool, classify_error(error, self.tool.classifiers)
        if was_in_doubt and failure.is_not_found and tool.effect == "delete":
            await self._land(None, rule="already_deleted")
            return None
        in_doubt = self.action.writes and (was_in_doubt or failure.kind == "ambiguous")
        is_cut_short = isinstance(error, Aborted) or (failure.kind == "genuine" and not failure.is_refusal)
        may_have_written = self.action.writes and is_cut_short
        needs_probe = may_have_written and tool.probe and not tool.snapshot
        if failure.kind != "genuine" and (live := self.job.live.get(self.action.number)) and live.inner_writes:
            failure = Failure("genuine", "inner_writes")  # another attempt would make them again
        elif failure.kind == "ambiguous" and tool.is_safe_to_repeat:
            failure = replace(failure, kind="transient")
        failed = _Failed(error, failure, in_doubt)
        state = State.UNKNOWN if in_doubt or needs_probe else self._state_if_not_landed
        await self._record(failed, state, span, presumed=(may_have_written and state is State.FAILED) or None)
        return failed

    async def _after_refusal(self, failed: _Failed) -> None:
        """An error that is no refusal may have come after the effect, and an earlier attempt may have landed."""
        if self.action.state is not State.UNKNOWN:
            return
        if failed.may_have_landed or isinstance(failed.error, Aborted):
            answer = await self.resolve()
        elif isinstance(answer := await self._probe(), Landed):
            # It may have found what was there before, and made the tool fail. That is not ours to undo unasked.
            await self.job.escalate(self.action, Cause.OUTCOME_UNKNOWN, State.DISPUTED)
        elif answer:
            await self.job.move(self.action, State.FAILED)
        if answer is None:
            await self.give_up()

    async def _probe(self) -> Landed | NotLanded | None:
        backoff, attempt = Backoff(self.tool.retry, self.job.runtime), 0
        while self.tool.probe:
            attempt += 1
            with self.job.span("probe", self.action, attempt) as span:
                try:
                    answer = await ask_probe(self.job, self.action, self.tool)
                except Exception as error:
                    mark_failed(span, error)
                    retry_after = classify_error(error).retry_after
                else:
                    span.set_attribute("spanward.effect.landed", isinstance(answer, Landed))
                    return answer
            if not await backoff.wait(retry_after):
                break
        return None

    async def _land(self, result: Any, rule: str | None = None) -> None:
        job, action = self.job, self.action
        state = State.HELD if self.tool.capture else State.DONE
        content = job.encode_output(action, "result", result) if action.writes else {}
        await job.move(action, state, content, rule=rule, seen_landed=rule == "probe" or None)

    async def _record(self, failed: _Failed, state: State, span: Span, **facts: Any) -> None:
        judgement = {"failure": failed.failure.kind, "rule": failed.failure.rule}
        mark_failed(span, failed.error)
        span.set_attributes(prefixed("effect", judgement))
        await self.job.move(self.action, state, {"error": describe_error(failed.error)}, **judgement, **facts)

    def _rebuilt(self) -> Callable[[], Any]:
        written = self.action.content["arguments"]
        lost = [name for name, value in written.items() if not is_whole(value)]
        if lost and self.action.number not in self.job.live:
            raise JournalError(f"{self.action} cannot be called from this process: the journal lacks {', '.join(lost)}")
        return self.tool.with_arguments(self.job.call_of(self.action).arguments)


async def error_of(job: Job, step: Awaitable[object]) -> Exception | None:
    """Returns a tool's error, which is on record by then. If the journal has failed, the error is raised."""
    try:
        await step
    except Exception as error:
        if job.ledger.has_ended:
            raise
        return error
    return None


async def ask_probe(job: Job, action: Action, tool: Tool) -> Landed | NotLanded:
    assert tool.probe
    answer = await job.call_hook(action, tool.probe)
    if not isinstance(answer, Landed | NotLanded):
        raise TypeError(f"the probe of {tool.name} must return Landed(result) or NotLanded()")
    return answer
