"""Rules, the markers they leave, and the edits that put a marker into a text."""

import hmac
import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.otlp.shortening import TOO_LARGE_TYPE

Action = Literal["redact", "hash", "remove"]
Stretch = tuple[int, int]
"""The start and end of a part of a text."""
Removal = tuple[str, str]
"""What is counted: a type and the name of a rule. Neither ever comes from the data."""

BLANK = "\0"
OVERFLOW = "<UNSCRUBBED_REPEATS>"
"""Among a trace's known values, it says that more were removed than could be remembered."""
_HASH_DIGITS = 12


class Rule(Struct, frozen=True):
    type: str
    name: str
    action: Action = "redact"


class Edit(Struct, frozen=True, gc=False):
    """Replace `text[start:end]` by `replacement`."""

    start: int
    end: int
    replacement: str
    removals: tuple[Removal, ...]
    is_chosen: bool = False
    """A path or a key chose the value, rather than a detector."""

    def moved(self, start: int, end: int, replacement: str) -> "Edit":
        return Edit(start, end, replacement, self.removals, self.is_chosen)

    def shifted(self, offset: int) -> "Edit":
        return Edit(offset + self.start, offset + self.end, self.replacement, self.removals, self.is_chosen)


class UnscrubbableError(Exception):
    """The text could not be scrubbed, so all of it is replaced."""

    def __init__(self, rule: Rule) -> None:
        super().__init__(rule.name)
        self.rule = rule


TOO_LARGE = Rule(TOO_LARGE_TYPE, "max_size")
TOO_DEEP = Rule("UNSCRUBBED_TOO_DEEP", "max_depth")
TOO_SLOW = Rule("UNSCRUBBED_TOO_SLOW", "timeout")
FAILED = Rule("UNSCRUBBED_ERROR", "error")


class Markers:
    """Writes `<TYPE>` and `<TYPE:hex>`. It knows them and `<PERSON_1>` again, so a second pass leaves them alone."""

    def __init__(self, hash_key: bytes, types: Iterable[str]) -> None:
        self._hash_key = hash_key
        # Only the policy's own types: a secret in angle brackets must not pass for a marker.
        own = sorted({*types, TOO_LARGE.type, TOO_DEEP.type, TOO_SLOW.type, FAILED.type})
        self.pattern = re.compile(rf"<({'|'.join(own)})(?:(?<=PERSON)_[0-9]{{1,6}}|:[0-9a-f]{{{_HASH_DIGITS}}})?>")

    def of(self, rule: Rule, value: str) -> str:
        return self._hashed(rule.type, value) if rule.action == "hash" else f"<{rule.type}>"

    def blanked(self, text: str) -> str:
        """What detectors see: the `PHONE` of a marker is no evidence, and its colon starts no value."""
        return self.pattern.sub(lambda marker: BLANK * len(marker[0]), text) if "<" in text else text

    def for_key(self, replacement: str, original: str) -> str:
        """Markers in the keys of a map are always hashed, which keeps the keys distinct."""
        return self.pattern.sub(lambda marker: self._hashed(marker[1], original), replacement)

    def _hashed(self, kind: str, value: str) -> str:
        return f"<{kind}:{hmac.digest(self._hash_key, value.encode(), 'sha256').hex()[:_HASH_DIGITS]}>"


def merged(edits: list[Edit]) -> list[Edit]:
    """Sorts the edits and makes them disjoint. Of edits that overlap, the first and longest grows to cover them all."""
    if len(edits) < 2:
        return edits
    result: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not result or edit.start >= result[-1].end:
            result.append(edit)
        elif edit.end > result[-1].end:
            result[-1] = replace(result[-1], end=edit.end)
    return result


def applied(text: str, edits: Iterable[Edit]) -> str:
    parts: list[str] = []
    position = 0
    for edit in edits:
        parts += (text[position : edit.start], edit.replacement)
        position = edit.end
    parts.append(text[position:])
    return "".join(parts)
