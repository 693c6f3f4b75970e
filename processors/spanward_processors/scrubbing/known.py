"""Finds the values already removed from a trace wherever it repeats them."""

import hashlib
from collections.abc import Iterator, Mapping

from spanward_processors.scrubbing.people.repeats import NUMBERED, People, is_written_without_spaces
from spanward_processors.scrubbing.people.words import PERSON, Words
from spanward_processors.scrubbing.phrases import Phrases
from spanward_processors.scrubbing.rules import Edit


class Known:
    """The values that path and key rules have removed from one trace, and its people."""

    def __init__(self, markers: Mapping[str, str], words: Words) -> None:
        names = {name: marker for name, marker in markers.items() if NUMBERED.fullmatch(marker)}
        values = {value: marker for value, marker in markers.items() if value not in names}
        for name in filter(is_written_without_spaces, names):
            parts = name.split()
            values |= dict.fromkeys(
                [one for one in (*parts, "".join(parts), "".join(reversed(parts))) if len(one) > 1], names[name]
            )
        self.people = People(names, words) if names else None
        self.digest = hashlib.blake2b(repr(markers).encode(), digest_size=16).digest()
        self._phrases = Phrases(values) if values else None
        self._markers = list(values.values())

    def occur_in(self, text: str) -> bool:
        return bool((self._phrases and self._phrases.find(text)) or (self.people and self.people.occur_in(text)))

    def edits(self, text: str, own: str) -> Iterator[Edit]:
        """`own` is the text without its nested literals. A value, unlike a name, may run across their quotes."""
        if self.people:
            yield from self.people.edits(own)
        for index, start, end in self._phrases.find(text) if self._phrases else ():
            in_longer_number = text[start:end].isdigit() and (
                text[start - 1 : start].isdigit() or text[end : end + 1].isdigit()
            )
            if not in_longer_number:
                marker = self._markers[index]
                yield Edit(
                    start, end, marker, ((NUMBERED.sub(PERSON, marker).strip("<>").partition(":")[0], "repeated"),)
                )
