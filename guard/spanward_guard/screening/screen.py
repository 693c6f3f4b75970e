"""Validates content, has the gateway scrub it, and decides what of it a model may see."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args, overload

from spanward_guard.binding import without_tokens
from spanward_guard.boundary.content import UnreadableError, to_json, to_plain
from spanward_guard.boundary.evaluation import Place, evaluating
from spanward_guard.boundary.wrapping import name_of, wrap_in_check
from spanward_guard.gateway.connection import UnavailableError
from spanward_guard.gateway.screens import scrub
from spanward_guard.guard import Guard
from spanward_guard.runs.calls import QUEUED
from spanward_guard.runs.scope import current_scope
from spanward_guard.runtime import ASYNCIO, BLOCKING, Function, Runtime, run_blocking
from spanward_guard.screening import exceptions
from spanward_guard.telemetry import prefixed

log = logging.getLogger("spanward_guard")

Mode = Literal["label", "redact", "block"]


@dataclass(frozen=True)
class Screened:
    content: Any
    """What the model may see."""
    labels: tuple[str, ...] = ()
    """The types that the policy found, such as `EMAIL_ADDRESS`."""


class Withheld(Exception):  # noqa: N818
    """The model may see none of the content. The message says why, and quotes nothing of it."""

    def __init__(self, message: str, labels: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.labels = labels


class Screen:
    """Has the gateway scrub what a model is about to see. Without its answer the content is withheld.

    Unless the mode is "label", a record (a mapping, dataclass, named tuple, protobuf message, named row, or a model of
    pydantic, attrs, msgspec or SQLAlchemy) comes back as a dict, and a table of pandas, Polars, Arrow or NumPy as a
    list of dicts. Any other object becomes its public attributes, or else its `str()`. If a framework needs the
    original type, use `handoff` on the content inside it. A value that a path or key removes is also removed from the
    run's later content.

    `schema` is checked before scrubbing, by its `$schema` or else draft 2020-12, without `format`. A string that holds
    JSON is checked as that document. An invalid schema or an external `$ref` raises `ValueError`.
    """

    def __init__(
        self,
        guard: Guard,
        mode: Mode = "redact",
        *,
        schema: Mapping[str, Any] | None = None,
        timeout_seconds: float = 10.0,
    ) -> None:
        if mode not in get_args(Mode):
            raise ValueError(f"the mode must be 'label', 'redact' or 'block', not {mode!r}")
        if timeout_seconds <= 0:
            raise ValueError("timeout_seconds must be above zero")
        self._guard, self._mode, self._seconds = guard, mode, timeout_seconds
        self._schema = None
        if schema is not None:
            from spanward_guard.screening.schema import Schema  # an extra

            self._schema = Schema(schema)

    @overload
    def tool(self, function: Function, /, *, name: str = "") -> Function: ...

    @overload
    def tool(self, /, *, name: str = "") -> Callable[[Function], Function]: ...

    def tool(self, function: Callable[..., Any] | None = None, /, *, name: str = "") -> Any:
        """Screens what the tool returns or raises. `name` is the one that the policy's `tool:` rules know it by.

        An exception is screened by its text, repr, notes and causes, but not its attributes. If something is found, a
        new one of the same type, or else a `RuntimeError`, is raised with the redacted text.
        """
        if function is None:
            return partial(self.tool, name=name)
        own_name = name_of(function)
        return wrap_in_check(function, partial(self._call, name or own_name))

    def handoff(self, content: object, *, to: str = "") -> Screened:
        """Screens what a subagent is to be given, or raises `Withheld`."""
        return run_blocking(self._screen(BLOCKING, Place("handoff", to), content))

    async def ahandoff(self, content: object, *, to: str = "") -> Screened:
        return await self._screen(ASYNCIO, Place("handoff", to), content)

    async def _call(self, tool: str, runtime: Runtime, call: Callable[[], Any]) -> Any:
        try:
            result = await runtime.call(call, in_this_thread=True)
        except Exception as error:
            if exceptions.is_control_flow(error) or (stand_in := await self._stand_in(runtime, tool, error)) is None:
                raise
        else:
            try:
                place = Place("tool_result", tool)
                return result if result is QUEUED else (await self._screen(runtime, place, result)).content
            except Withheld as why:
                # Not an exception: a model that is told of a failure makes the call again.
                return f"The call succeeded, so do not repeat it. Its result is withheld: {why}."
        raise stand_in from None  # outside the handler, so that the original is not its context

    async def _stand_in(self, runtime: Runtime, tool: str, error: Exception) -> Exception | None:
        """None if the exception may be seen as it is."""
        try:
            screened = await self._screen(runtime, Place("tool_error", tool), exceptions.texts_of(error))
        except Withheld as why:
            return exceptions.replacement_for(error, f"The call failed. Its error is withheld: {why}.")
        if self._mode == "label" or not screened.labels:
            return None
        texts = screened.content
        return exceptions.replacement_for(error, str(texts[0] if isinstance(texts, list) and texts else texts))

    async def _screen(self, runtime: Runtime, place: Place, content: object) -> Screened:
        with evaluating(self._guard._services.telemetry, "screen", "screening", place) as evaluation:

            def note(outcome: str, labels: tuple[str, ...]) -> None:
                evaluation.span.set_attributes(prefixed("screen", {"outcome": outcome, "labels": labels or None}))

            try:
                screened: Screened = await runtime.call(partial(self._decide, place, content))
            except Withheld as why:
                note("withheld", why.labels)
                evaluation.record("fail", str(why))
                raise
            outcome = "labelled" if self._mode == "label" else "redacted"
            note(outcome if screened.labels else "clean", screened.labels)
            evaluation.record("pass")
            return screened

    def _decide(self, place: Place, content: object) -> Screened:
        scope = current_scope.get()
        try:
            plain = to_plain(content)
            if self._schema and place.kind != "tool_error" and (where := self._schema.mismatch(plain)):
                raise Withheld(f"it does not match its schema at {where}")
            run = scope._calls.job.ledger if scope else None
            scrubbed = scrub(self._guard._connection, without_tokens(to_json(plain)), place.tool, run, self._seconds)
        except Withheld:
            raise
        except UnreadableError as error:
            raise Withheld(str(error)) from None
        except Exception as error:
            why = error if isinstance(error, UnavailableError) else type(error).__name__
            log.warning("Content is withheld from the model, since it could not be screened: %s", why)
            raise Withheld("it could not be screened") from None
        if self._mode == "label":
            return Screened(content, scrubbed.labels)
        if self._mode == "block" and scrubbed.labels:
            raise Withheld(f"it holds restricted data ({', '.join(scrubbed.labels)})", scrubbed.labels)
        return Screened(_from_text(scrubbed.text, plain, content), scrubbed.labels)


def _from_text(text: str, plain: Any, original: object) -> Any:
    """Never the original object, whose repr may show what the gateway did not see."""
    if not isinstance(plain, str):
        with suppress(ValueError):  # a rule for the whole leaves only a marker
            value = json.loads(text)
            return tuple(value) if isinstance(original, tuple) and isinstance(value, list) else value
    return text
