"""The scrubber: walks a trace's requests, then again those that repeat a value which was removed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from spanward_processors.otlp.lazy import distinct_strings
from spanward_processors.otlp.signals import Request, Signal, signal_of
from spanward_processors.scrubbing.candidates import BuildCache
from spanward_processors.scrubbing.known import Known
from spanward_processors.scrubbing.memory import Memory
from spanward_processors.scrubbing.names import NameFinder
from spanward_processors.scrubbing.people.repeats import numbered
from spanward_processors.scrubbing.people.words import Words
from spanward_processors.scrubbing.rulebook import Rulebook
from spanward_processors.scrubbing.rules import OVERFLOW, Removal
from spanward_processors.scrubbing.settings import ScrubSettings
from spanward_processors.scrubbing.text import TextReader
from spanward_processors.scrubbing.values import RemovedValue, Tools
from spanward_processors.scrubbing.walk import Walk

Serialized = tuple[Signal, bytes]

MOST_KNOWN_VALUES = 20_000
MOST_KNOWN_CHARACTERS = 2**19
NOT_REMEMBERED: Removal = ("UNSCRUBBED_REPEATS", "not_remembered")

_MEMORY_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True)
class ScrubReport:
    learned: dict[str, str]
    """Values that path and key rules removed and that were not yet known, with their markers."""
    removals: list[dict[Removal, int]]
    """For each request, how many values went, by type and rule."""


class Scrubber:
    """Keeps nothing about a trace between calls. Threads may share one."""

    def __init__(
        self,
        settings: ScrubSettings,
        hash_key: bytes,
        clock: Callable[[], float],
        words: Words,
        names: NameFinder | None = None,
        cache: BuildCache = lambda _, build: build(),
        *,
        is_for_models: bool = False,
    ) -> None:
        self._reader = TextReader(Rulebook(settings, hash_key, names, words, cache, is_for_models=is_for_models))
        self.names = names
        self._clock = clock
        self._memory: Callable[[Tools], Memory] = lru_cache(maxsize=16)(
            lambda tools: Memory(_MEMORY_BYTES // (16 if tools else 1))
        )

    def scrub(self, requests: Sequence[Request], known: Mapping[str, str]) -> ScrubReport:
        """Edits the requests of one trace in place. `known` is what earlier calls for that trace learned."""
        serialized, result = self.scrub_serialized(_serialized(requests), known)
        _overwrite(requests, serialized)
        return result

    def scrub_serialized(
        self, requests: Sequence[Serialized], known: Mapping[str, str]
    ) -> tuple[list[bytes], ScrubReport]:
        """The same from bytes to bytes, which is quicker."""
        walks, learned = self._walks(requests, known)
        removals = [dict(Counter(walk.removals)) if walk.removals else {} for walk in walks]
        remembered = _within_bounds(learned, known) if learned else {}
        if len(remembered) < len(learned):
            removals[0][NOT_REMEMBERED] = len(learned) - len(remembered)
            remembered[OVERFLOW] = OVERFLOW
        return [walk.data for walk in walks], ScrubReport(remembered, removals)

    def passes(self, data: bytes) -> bool:
        """Whether a serialized request of spans, of traces with no known values, may leave as it is.

        Most are metadata made of strings seen before, and need no visit to their spans. False means only: scrub it.
        """
        strings = distinct_strings(data)
        if strings is None or self._reader.rules.names:
            return False  # the model reads status messages, which cannot be told from labels here
        unseen = self._memory(self._reader.rules.scopes.all_tools).harmless.lacks(strings)
        return not unseen or Walk(self._reader, self._memory, self._clock).finds_nothing_in(unseen)

    def explain(self, requests: Sequence[Request]) -> list[RemovedValue]:
        """Scrubs a whole trace and tells what went. The values are in the answer, so it is not for export."""
        walks, _ = self._walks(_serialized(requests), {}, explains=True)
        _overwrite(requests, [walk.data for walk in walks])
        return [removed for walk in walks for removed in walk.removed_values]

    def _walks(
        self, requests: Sequence[Serialized], known: Mapping[str, str], explains: bool = False
    ) -> tuple[list[Walk], dict[str, str]]:
        walks = [self._walk(request, None, explains) for request in requests]
        found = [one for walk in walks for one in walk.learned]
        learned = {value: marker for value, marker in found if value not in known and marker.startswith("<")}
        if names := [(name, rule) for name, rule in found if not rule.startswith("<")]:
            learned = numbered(names, known) | learned
        if known or learned:
            values = Known({**known, **learned}, self._reader.rules.words)
            for index, request in enumerate(requests):
                if values.occur_in("\n".join(set(walks[index].remains))):
                    # From the original: a marker may already stand in the middle of a known value.
                    walks[index] = self._walk(request, values, explains)
        return walks, learned

    def _walk(self, request: Serialized, known: Known | None, explains: bool) -> Walk:
        walk = Walk(self._reader, self._memory, self._clock, known, explains)
        walk.request(*request)
        return walk


def _serialized(requests: Sequence[Request]) -> list[Serialized]:
    return [(signal_of(request), request.SerializeToString()) for request in requests]


def _overwrite(requests: Sequence[Request], serialized: Sequence[bytes]) -> None:
    for request, data in zip(requests, serialized, strict=True):
        request.ParseFromString(data)


def _within_bounds(learned: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """As many as the trace has room for, shortest first."""
    room = MOST_KNOWN_CHARACTERS - sum(map(len, known))
    kept = {}
    for value in sorted(learned, key=len)[: max(0, MOST_KNOWN_VALUES - len(known))]:
        room -= len(value)
        if room >= 0:
            kept[value] = learned[value]
    return kept
