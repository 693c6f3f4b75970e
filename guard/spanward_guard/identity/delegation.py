"""What an agent's code holds to act on behalf of its users."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import propagate

from spanward_guard.binding import Binding, current_binding, current_user
from spanward_guard.context_vars import carried, overriding
from spanward_guard.errors import IdentityError
from spanward_guard.guard import Guard
from spanward_guard.identity.cache import TokenCache
from spanward_guard.identity.issuer import Exchanged, Flow, Issuer, Settings
from spanward_guard.identity.leaks import take_tokens_out_of
from spanward_guard.identity.session import USER_HEADER, Session, user_digest
from spanward_guard.runs.wrapping import is_tool
from spanward_guard.runtime import ASYNCIO, Function, wrapper_for
from spanward_guard.telemetry import mark_failed, prefixed
from spanward_guard.tools.job import note_acting_as, running_history


@dataclass
class _Grant:
    """What one call of a function has been given."""

    user: list[str] | None
    token: str = field(repr=False)
    is_used: bool = False


_grant: ContextVar[_Grant | None] = carried(ContextVar("spanward_grant", default=None))


class Identity:
    """Verifies users' tokens, and exchanges them at one issuer for the tokens that tools need.

    Both URLs must be HTTPS or loopback, and no redirect is followed. The secret goes in the form for Entra, and as
    Basic authentication for RFC 8693. An exchanged token must name the same user, and is cached in memory until a
    minute before it expires. A failed exchange is not retried.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        flow: Flow,
        issuer: str,
        audience: str,
        token_url: str,
        keys_url: str,
        client_id: str,
        client_secret: str | None = None,
        client_assertion: Callable[[], str] | None = None,
        allow_opaque: bool = False,
        timeout_seconds: float = 10,
    ) -> None:
        settings = Settings(
            flow=flow,
            issuer=issuer,
            audience=audience,
            token_url=token_url,
            keys_url=keys_url,
            client_id=client_id,
            client_secret=client_secret,
            client_assertion=client_assertion,
            allow_opaque=allow_opaque,
            timeout_seconds=timeout_seconds,
        )
        self._issuer, self._cache, self._telemetry = Issuer(settings), TokenCache(), guard._services.telemetry

    def user(self, token: str) -> Session:
        """Verifies a user's access token for this service. Runs that open inside the block are bound to that user.

        With Entra the user is `tid` and `oid`, and a token with no `scp` is refused as a service's. With RFC 8693 the
        user is `sub`, which must not be a client's id, so a service account with its own `sub` passes as a user.
        Binding another user inside a run, or resuming it as anyone else, raises `IdentityError`. Inside the block,
        `guard.recover` can undo this user's runs. Only a whole token in text becomes `<TOKEN>`, so `omit` an argument
        that holds one otherwise.
        """
        return Session(self._issuer, self._telemetry, token, None)

    def accept(self, headers: Mapping[str, str]) -> Session:
        """`user` for a subagent, from what `handoff` gave. It also continues the trace."""
        handoff = {name.lower(): value for name, value in headers.items()}
        return Session(self._issuer, self._telemetry, handoff.get("authorization", ""), handoff)

    def handoff(self, scope: str = "", *, audience: str | None = None) -> dict[str, str]:
        """Headers for a subagent in another process. If it is another service, name its scope or audience."""
        binding = self._binding()
        token = self._exchanged(binding, scope, audience) if scope or audience else binding.token
        headers = {"authorization": f"Bearer {token}", USER_HEADER: user_digest(binding)}
        propagate.inject(headers)
        note_acting_as("user")
        return headers

    async def ahandoff(self, scope: str = "", *, audience: str | None = None) -> dict[str, str]:
        return dict(await ASYNCIO.call(functools.partial(self.handoff, scope, audience=audience)))

    def requires(self, scope: str = "", *, audience: str | None = None) -> Callable[[Function], Function]:
        """For a tool or a hook. It does not start without the user's token for that scope, which `token` returns."""
        if not isinstance(scope, str) or not (scope.strip() or audience):
            raise ValueError("requires needs a scope, as in @identity.requires('api://mail/.default')")

        def grant() -> _Grant:
            note_acting_as("none")
            return _Grant(current_user(), self._exchanged(self._binding(), scope, audience))

        def decorate(function: Function) -> Function:
            def blocking(*args: Any, **kwargs: Any) -> Any:
                with _using(grant()):
                    return function(*args, **kwargs)

            async def awaiting(*args: Any, **kwargs: Any) -> Any:
                with _using(await ASYNCIO.call(grant)):
                    return await function(*args, **kwargs)

            return _wrapper_under_tool(function, blocking, awaiting)

        return decorate

    def token(self) -> str:
        """The user's token for the scope that the running function `requires`."""
        grant = _grant.get()
        if not grant or grant.user != current_user():
            raise IdentityError("there is a token only inside a function with @identity.requires")
        grant.is_used = True
        return grant.token

    def exempt(self, function: Function) -> Function:
        """For a tool that calls no API, or one that is meant to be called as the service."""

        def blocking(*args: Any, **kwargs: Any) -> Any:
            note_acting_as("exempt")
            return function(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await blocking(*args, **kwargs)

        return _wrapper_under_tool(function, blocking, awaiting)

    def _binding(self) -> Binding:
        binding = current_binding.get()
        if not (binding and current_user()) or binding.issuer != self._issuer.name:
            raise IdentityError("no user is bound: use identity.user; in a thread, run.bind; in a process, handoff")
        if (history := running_history()) and history.run_id:  # recovery may be at work on another user's run
            history.check_user(current_user())
        return binding

    def _exchanged(self, binding: Binding, scope: str, audience: str | None) -> str:
        scope = " ".join(sorted(set(scope.split())))

        def exchange() -> Exchanged:
            asked = {"operation": "exchange", "scope": scope or None, "audience": audience}
            with self._telemetry.span("identity", prefixed("identity", asked)) as span:
                try:
                    return self._issuer.exchange(binding.user, binding.token, scope, audience)
                except IdentityError as error:
                    mark_failed(span, error)
                    raise

        # Not by user: the issuer may refuse one of a user's tokens, say for want of a second factor, and take another.
        token = self._cache.get((hashlib.sha256(binding.token.encode()).digest(), scope, audience), exchange)
        binding.secrets.add(token)
        return token


@contextmanager
def _using(grant: _Grant) -> Iterator[None]:
    note_acting_as("user")
    try:
        with overriding({_grant: grant}):
            yield
    except Exception as error:
        take_tokens_out_of(error)
        raise
    if not grant.is_used:
        note_acting_as("service")


def _wrapper_under_tool(function: Function, blocking: Callable[..., Any], awaiting: Callable[..., Any]) -> Function:
    if is_tool(function):
        raise TypeError("put this decorator under @guard.tool, so that retries and deferred calls go through it")
    return wrapper_for(function, blocking, awaiting)
