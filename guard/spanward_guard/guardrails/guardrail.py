"""A user's check, where it is made, and what follows from its verdict."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args, overload

from spanward_guard.binding import without_tokens
from spanward_guard.boundary.content import UnreadableError, to_json, to_lines, to_plain
from spanward_guard.boundary.evaluation import Evaluation, Place, evaluating
from spanward_guard.boundary.wrapping import name_of, wrap_in_check
from spanward_guard.context_vars import capture_context
from spanward_guard.guard import Guard
from spanward_guard.guardrails.background import Background
from spanward_guard.runtime import ASYNCIO, BLOCKING, Function, Runtime, run_blocking
from spanward_guard.telemetry import mark_failed

log = logging.getLogger("spanward_guard")


@dataclass(frozen=True)
class Verdict:
    """A check's answer. The reason and the score go in the trace."""

    passed: bool
    reason: str = ""
    score: float | None = None


Check = Callable[[str], bool | Verdict | Awaitable[bool | Verdict]]
Mode = Literal["enforce", "observe", "background"]
OnError = Literal["abort", "continue"]


class Guardrail:
    """`check` is given text, and returns True or a `Verdict` that has passed if the text is fine.

    Any other answer, or binary content, counts as an error. Several arguments are checked as lines of names and values,
    and a sole string as it is. Calls by an undo or a probe are not checked. A check that calls an instrumented model
    spends the run's budget, and a block does not reach subagents in other processes.

    Background checks get four threads, and ten seconds at exit. Coroutines among them run on the guard's own event
    loop, so they must not share a client with the agent. A result keeps its run only within the gateway's
    `late_window`.
    """

    def __init__(
        self,
        guard: Guard,
        check: Check,
        mode: Mode = "enforce",
        *,
        name: str = "",
        on_error: OnError = "abort",
        as_json: bool = False,
    ) -> None:
        if not callable(check):
            raise TypeError("the check must be a function that takes a text")
        if mode not in get_args(Mode):
            raise ValueError(f"the mode must be 'enforce', 'observe' or 'background', not {mode!r}")
        if on_error not in get_args(OnError):
            raise ValueError(f"on_error must be 'abort' or 'continue', not {on_error!r}")
        self._guard, self._check, self._mode, self._on_error = guard, check, mode, on_error
        self._name = name or getattr(check, "__name__", type(check).__name__)
        self._as_json = as_json
        self._background = Background()

    def prompt(self, content: object) -> None:
        """Checks a prompt, or any other content. Raises `Aborted` if that is blocked."""
        run_blocking(self._apply(BLOCKING, Place("prompt"), content))

    async def aprompt(self, content: object) -> None:
        await self._apply(ASYNCIO, Place("prompt"), content)

    @overload
    def arguments(self, function: Function, /, *, only: Collection[str] = ()) -> Function: ...

    @overload
    def arguments(self, /, *, only: Collection[str] = ()) -> Callable[[Function], Function]: ...

    def arguments(self, function: Callable[..., Any] | None = None, /, *, only: Collection[str] = ()) -> Any:
        """Checks the tool's arguments, or `only` those named, before it runs."""
        if function is None:
            return partial(self.arguments, only=only)
        place, signature = Place("tool_arguments", name_of(function)), inspect.signature(function)
        chosen = {only} if isinstance(only, str) else set(only)
        if unknown := chosen - signature.parameters.keys():
            raise ValueError(f"{place.tool} has no argument {', '.join(sorted(unknown))}")
        chosen = chosen or signature.parameters.keys() - {"self"}

        async def before(runtime: Runtime, call: "partial[Any]") -> Any:
            bound = signature.bind(*call.args, **call.keywords)
            bound.apply_defaults()
            arguments = {name: value for name, value in bound.arguments.items() if name in chosen}
            values = list(arguments.values())
            is_one_text = len(values) == 1 and isinstance(values[0], str) and not self._as_json
            await self._apply(runtime, place, values[0] if is_one_text else arguments)
            return await runtime.call(call, in_this_thread=True)

        return wrap_in_check(function, before)

    def result(self, function: Function, /) -> Function:
        """Checks what the tool returns."""
        place = Place("tool_result", name_of(function))

        async def after(runtime: Runtime, call: "partial[Any]") -> Any:
            result = await runtime.call(call, in_this_thread=True)
            await self._apply(runtime, place, result)
            return result

        return wrap_in_check(function, after)

    def flush(self, timeout_seconds: float = 30) -> bool:
        """Waits for the checks in the background. False if some have still not finished."""
        return self._background.wait(timeout_seconds)

    async def _apply(self, runtime: Runtime, place: Place, content: object) -> None:
        text = self._read(content)  # now, since the agent may go on to change it
        if self._mode == "background":
            self._queue(place, text)
            return
        verdict = await self._evaluate(runtime, place, text)
        if self._mode == "enforce" and not verdict.passed:
            self._guard.block(f"{self._name}: {verdict.reason or 'the check did not pass'}")

    def _read(self, content: object) -> str | UnreadableError:
        try:
            plain = to_plain(content, is_passed_on=True)
        except UnreadableError as error:
            return error
        return without_tokens(to_json(plain) if self._as_json else to_lines(plain))

    def _queue(self, place: Place, text: str | UnreadableError) -> None:
        as_here = capture_context()

        def work() -> None:
            with as_here():
                run_blocking(self._evaluate(BLOCKING, place, text))

        if not self._background.add(work):
            log.warning("The guardrail %s is too far behind, and skips a check.", self._name)
            with self._evaluating(place) as evaluation:
                evaluation.record("skipped")

    async def _evaluate(self, runtime: Runtime, place: Place, text: str | UnreadableError) -> Verdict:
        with self._evaluating(place) as evaluation:
            try:
                if isinstance(text, UnreadableError):
                    raise text
                verdict = _as_verdict(await runtime.call(partial(self._check, text)))
            except Exception as error:
                why = f"the check failed with {type(error).__name__}"
                log.warning("The guardrail %s has no verdict: %s", self._name, why)
                mark_failed(evaluation.span, error)
                evaluation.record("error", why)
                return Verdict(self._on_error == "continue", why)
            evaluation.record("pass" if verdict.passed else "fail", verdict.reason, verdict.score)
            return verdict

    def _evaluating(self, place: Place) -> AbstractContextManager[Evaluation]:
        inline, enforced = self._mode != "background", self._mode == "enforce"
        return evaluating(
            self._guard._services.telemetry, "guardrail", self._name, place, inline=inline, enforced=enforced
        )


def _as_verdict(answer: object) -> Verdict:
    """Truthiness will not do: a check that returns its findings, or forgets to return, means the opposite."""
    if isinstance(answer, bool):
        return Verdict(answer)
    if not isinstance(answer, Verdict):
        raise TypeError(f"a check must return True, False or a Verdict, not {type(answer).__name__}")
    score = None if answer.score is None else float(answer.score)
    return Verdict(bool(answer.passed), without_tokens(str(answer.reason)), score)
