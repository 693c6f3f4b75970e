"""Applies the policy file again when it changes, or on request. A bad one is refused and the old one stays."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError, describe_safely
from spanward_collector.net.listening import Addresses
from spanward_collector.service.gateway import Gateway

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.4
_READ_AT_THE_START = ("access.tls", "access.spool_key_file", "cluster.secret", "cluster.tls", "kafka")


class Reloader:
    def __init__(self, path: Path, load: Callable[[], GatewayPolicy]) -> None:
        self.requested = asyncio.Event()
        self._path, self._load = path, load
        self._loaded = self._fingerprint()

    async def watch(
        self, gateway: Gateway, addresses: Addresses, tasks: asyncio.TaskGroup, outcomes: Counter[str]
    ) -> None:
        seen = self._loaded
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.requested.wait(), _LOOK_SECONDS)
            # Half a file can be a valid policy, so a change has to stand still first.
            seen, before = self._fingerprint(), seen
            if self.requested.is_set() or (seen == before and seen != self._loaded):
                self.requested.clear()
                self._loaded = seen
                outcomes["applied" if await self._apply(gateway, addresses, tasks) else "refused"] += 1

    async def _apply(self, gateway: Gateway, addresses: Addresses, tasks: asyncio.TaskGroup) -> bool:
        try:
            if not self._loaded or not self._loaded[1]:
                raise UserError(f"{self._path} is missing or empty")
            policy = self._load()
            for key in _READ_AT_THE_START:
                if _value_of(key, policy) != _value_of(key, gateway.policy):
                    raise UserError(f"a change to {key} takes a restart")
            addresses.check_access(policy.access)
            await gateway.reconfigure(policy, tasks)
        except Exception as error:
            why = error if isinstance(error, UserError) else describe_safely(error)
            log.error("the new policy is refused, and the old one stays:\n%s", why)
            return False
        log.info("reloaded the policy from %s", self._path)
        return True

    def _fingerprint(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


def _value_of(key: str, section: object) -> object:
    for name in key.split("."):
        section = getattr(section, name, None)
    return section
