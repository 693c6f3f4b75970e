"""What an exporter is, and what can come of an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from spanward_processors.shipping import Piece
from spanward_processors.signals import Signal


@dataclass(frozen=True)
class Taken:
    pass


@dataclass(frozen=True)
class Retry:
    why: str
    after: float = 0
    """The least wait, where the backend has named one."""


@dataclass(frozen=True)
class TooLarge:
    why: str


@dataclass(frozen=True)
class Rejected:
    why: str
    items: int | None = None
    """How many, where the backend took the others."""


Outcome = Taken | Retry | TooLarge | Rejected


class Exporter(Protocol):
    async def export(self, signal: Signal, pieces: Sequence[Piece]) -> Outcome: ...
