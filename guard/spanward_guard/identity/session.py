"""A block of code that runs on a user's behalf."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from opentelemetry import context, propagate

from spanward_guard.binding import Binding, current_binding
from spanward_guard.context_vars import overriding
from spanward_guard.errors import IdentityError
from spanward_guard.identity.issuer import Issuer
from spanward_guard.runs.scope import current_scope
from spanward_guard.runtime import ASYNCIO, BLOCKING, Runtime, run_blocking
from spanward_guard.telemetry import Telemetry, mark_failed, prefixed

USER_HEADER = "spanward-user"


class Session:
    """Made by `Identity.user` and `Identity.accept`, for use in `with` or `async with`."""

    def __init__(self, issuer: Issuer, telemetry: Telemetry, token: str, handoff: Mapping[str, str] | None) -> None:
        self._issuer, self._telemetry, self._handoff = issuer, telemetry, handoff
        self._token = _without_scheme(token)

    def __enter__(self) -> None:
        run_blocking(self._enter(BLOCKING))

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    async def __aenter__(self) -> None:
        await self._enter(ASYNCIO)

    async def __aexit__(self, *_: object) -> None:
        self._opened.close()

    async def _enter(self, runtime: Runtime) -> None:
        with ExitStack() as opened:
            if self._handoff is not None:
                continued = propagate.extract(self._handoff, context.get_current())
                opened.callback(context.detach, context.attach(continued))
            operation = "bind" if self._handoff is None else "accept"
            with self._telemetry.span("identity", prefixed("identity", {"operation": operation})) as span:
                try:
                    binding = self._checked(await runtime.call(partial(self._issuer.verify, self._token)))
                except IdentityError as error:
                    mark_failed(span, error)
                    raise
            opened.enter_context(overriding({current_binding: binding}))
            self._opened = opened.pop_all()

    def _checked(self, user: str) -> Binding:
        outer, scope = current_binding.get(), current_scope.get()
        binding = Binding(self._issuer.name, user, self._token, outer.secrets if outer else set())
        binding.secrets.add(self._token)
        if self._handoff is not None and self._handoff.get(USER_HEADER) != user_digest(binding):
            raise IdentityError("the hand-off does not come with the token of the user that it names")
        if scope and scope._calls.is_open(0):
            scope._calls.job.history.check_user([binding.issuer, binding.user])
        return binding


def user_digest(binding: Binding) -> str:
    """Grants nothing. It shows up a hop that has put another token in the place of the user's."""
    return hashlib.sha256(f"{binding.issuer} {binding.user}".encode()).hexdigest()


def _without_scheme(token: str) -> str:
    words = token.split() if isinstance(token, str) else []
    if len(words) != 1 + bool(words and words[0].lower() == "bearer"):
        raise IdentityError("there is no bearer token of a user")
    return words[-1]
