"""The user on whose behalf the present code runs, as far as runs, spans and the journal need to know."""

import os
from contextvars import ContextVar
from dataclasses import dataclass, field

from spanward_guard.context_vars import carried


@dataclass(frozen=True)
class Binding:
    issuer: str
    user: str
    token: str = field(repr=False)
    secrets: set[str] = field(repr=False)
    """That token, and each one that it was exchanged for."""
    process: int = field(default_factory=os.getpid)


current_binding: ContextVar[Binding | None] = carried(ContextVar("spanward_binding", default=None))


def current_user() -> list[str] | None:
    """The issuer and the user's id. A forked worker has none, since it may go on to serve other users."""
    binding = current_binding.get()
    return [binding.issuer, binding.user] if binding and binding.process == os.getpid() else None


def without_tokens(text: str) -> str:
    binding = current_binding.get()
    for secret in list(binding.secrets) if binding else ():
        text = text.replace(secret, "<TOKEN>")
    return text
