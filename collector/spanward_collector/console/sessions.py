"""Who is signed in. A cookie or a sign-in link holds a random secret, and never the admin token."""

import asyncio
import hashlib
import hmac
import logging
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import SecretStr

from spanward_collector.errors import UserError
from spanward_collector.spool.keyring import write_private

log = logging.getLogger(__name__)

Kind = Literal["cookie", "link"]
LIFETIME_SECONDS: dict[Kind, int] = {"cookie": 12 * 3600, "link": 3600}
_MOST_SESSIONS = 1000


class _Stored(msgspec.Struct):
    cookie_name: str = msgspec.field(default_factory=lambda: f"spanward_{secrets.token_hex(4)}")
    """Each gateway has its own, because a browser keeps one set of cookies for all the ports of a host."""
    sessions: dict[str, tuple[str, float]] = msgspec.field(default_factory=dict)
    """Maps the hash of a session's secret to an HMAC of its admin token and its expiry time."""


class Sessions:
    def __init__(self, file: Path) -> None:
        self._file, self._saving = file, asyncio.Lock()
        try:
            self._stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
        except (OSError, ValueError):
            self._stored = _Stored()
        self.cookie_name = self._stored.cookie_name

    def token_of(self, kind: Kind, secret: str, tokens: Iterable[SecretStr]) -> SecretStr | None:
        """A session ends when its token is withdrawn."""
        proof, until = self._stored.sessions.get(_hash(kind, secret), ("", 0))
        if time.time() >= until:
            return None
        return next((token for token in tokens if hmac.compare_digest(proof, _proof(secret, token))), None)

    async def begin(self, kind: Kind, token: SecretStr) -> str:
        secret, now = secrets.token_urlsafe(32), time.time()
        live = sorted((one for one in self._stored.sessions.items() if one[1][1] > now), key=lambda one: one[1][1])
        self._stored.sessions = dict(live[1 - _MOST_SESSIONS :])
        self._stored.sessions[_hash(kind, secret)] = _proof(secret, token), now + LIFETIME_SECONDS[kind]
        await self._save()
        return secret

    async def end(self, secret: str) -> None:
        if self._stored.sessions.pop(_hash("cookie", secret), None) and not await self._save():
            self._file.unlink(missing_ok=True)  # or a restart would bring the session back

    async def _save(self) -> bool:
        async with self._saving:
            try:
                await asyncio.to_thread(write_private, self._file, msgspec.json.encode(self._stored))
            except UserError as error:
                log.warning("%s; a sign-in to the console may not outlast a restart", error)
                return False
        return True


def _hash(kind: Kind, secret: str) -> str:
    return hashlib.sha256(f"{kind} {secret}".encode(errors="replace")).hexdigest()


def _proof(secret: str, token: SecretStr) -> str:
    return hmac.digest(secret.encode(), token.get_secret_value().encode(), "sha256").hex()
