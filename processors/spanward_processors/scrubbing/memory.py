"""What became of the attributes and names that were scrubbed before."""

from msgspec import Struct

from spanward_processors.base.cache import Cache, bytes_in
from spanward_processors.scrubbing.rules import Removal

LONGEST_HARMLESS = 512
_ITEM_BYTES = 100


class Outcome(Struct, frozen=True, gc=False):
    """Of scrubbing one attribute."""

    data: bytes
    removals: list[Removal]
    learned: list[tuple[str, str]]
    remains: list[str]


class Memory:
    """Two caches, so that prompts, which come and go, do not push out the metadata, which stays."""

    def __init__(self, capacity: int) -> None:
        self.harmless: Cache[bytes | str, str] = Cache(capacity)
        """Short attributes and names in which nothing was found, each with its decoded text."""
        self.outcomes: Cache[bytes, Outcome] = Cache(capacity)

    def note_harmless(self, string: bytes | str, remains: list[str]) -> None:
        if len(string) <= LONGEST_HARMLESS:
            text = "\n".join(remains)
            self.harmless.put(string, text, 2 * (len(string) + len(text)))

    def note(self, attribute: bytes, outcome: Outcome) -> None:
        if not outcome.removals and len(attribute) <= LONGEST_HARMLESS:
            # Only bytes written here are vouched for: the sender's may hold more than parsing shows.
            self.note_harmless(outcome.data, outcome.remains)
        else:
            items = len(outcome.removals) + len(outcome.learned) + len(outcome.remains)
            size = len(attribute) + len(outcome.data) + sum(map(bytes_in, outcome.remains)) + _ITEM_BYTES * items
            self.outcomes.put(attribute, outcome, size)
