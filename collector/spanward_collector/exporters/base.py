"""What an exporter is, and what can come of an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Accepted:
    pass


@dataclass(frozen=True)
class Retry:
    why: str
    after: float = 0
    """The least wait, where the backend has named one."""
    timed_out: bool = False


@dataclass(frozen=True)
class TooLarge:
    why: str


@dataclass(frozen=True)
class Rejected:
    why: str
    items: int | None = None
    """How many, where the backend took the others."""
    is_general: bool = False
    """Whether the backend would have refused any batch, as for a wrong token or path."""


@dataclass(frozen=True)
class Partial:
    """The backend took all of the batch but these."""

    unsent: Sequence[Chunk]
    retry: Retry | None
    """Why `unsent` has to wait, if it has to."""
    rejected: Sequence[Chunk]
    why: str
    """Why those were rejected."""


Outcome = Accepted | Retry | TooLarge | Rejected | Partial


class Exporter(Protocol):
    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        """Each chunk's `data` is a serialized OTLP request. The sender queues, batches, times out and retries."""

    async def close(self) -> None: ...


def explained(what: str, said: str) -> str:
    """With a backend's own words, as one short line. Take any secret out of them first."""
    said = " ".join("".join(letter if letter.isprintable() else " " for letter in said[: 1 << 16]).split())
    return f"{what}: {said[:_LONGEST_QUOTE]}" if said else what
