"""The ways one text hides inside another, and how an edit of the inner text reaches the outer one."""

import base64
import binascii
import codecs
import html
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from urllib.parse import quote

import orjson

from spanward_processors.scrubbing.rules import Edit, applied


class Encoding:
    """Plain text, which the subclasses decode in their own ways."""

    def decode(self, raw: str) -> str:
        return raw

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        """The edits of `raw` that make these edits of `decoded`, which are in order and do not overlap."""
        return edits


@dataclass(frozen=True, eq=False)
class Escapes(Encoding):
    """An encoding that spells some characters out. Whatever is not edited keeps its spelling."""

    escape: re.Pattern[str]
    """One escape, as the pattern's only group."""
    meaning: Callable[[str], str]
    encode: Callable[[str], str]

    def decode(self, raw: str) -> str:
        return "".join(self._decoded(self.escape.split(raw)))

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        parts = self.escape.split(raw)
        raw_starts = list(accumulate(map(len, parts), initial=0))
        starts = list(accumulate(map(len, self._decoded(parts)), initial=0))

        def in_raw(position: int) -> int:
            index = bisect_right(starts, position) - 1
            return raw_starts[index] + position - starts[index]

        return [edit.moved(in_raw(edit.start), in_raw(edit.end), self.encode(edit.replacement)) for edit in edits]

    def _decoded(self, parts: list[str]) -> list[str]:
        parts[1::2] = map(self.meaning, parts[1::2])
        return parts


class JsonEscapes(Escapes):
    def decode(self, raw: str) -> str:
        try:
            decoded: str = orjson.loads(f'"{raw}"')
        except orjson.JSONDecodeError:
            return super().decode(raw)
        return decoded

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        """Mostly each backslash stands for one more character, and counting them is quicker than decoding again."""
        if len(raw) - len(decoded) != raw.count("\\") or _LONG_ESCAPE.search(raw):
            return super().lift(edits, raw, decoded)
        counted = backslashes = 0

        def in_raw(position: int) -> int:
            nonlocal counted, backslashes
            while counted < (end := position + backslashes):
                counted, backslashes = end, backslashes + raw.count("\\", counted, end)
            return end

        return [edit.moved(in_raw(edit.start), in_raw(edit.end), self.encode(edit.replacement)) for edit in edits]


class Base64(Encoding):
    """Base64 has no positions to keep, so an edited text is encoded again."""

    def decode(self, raw: str) -> str:
        """The text inside, which may be cut short; empty if it is not text."""
        digits = "".join(raw.split()).rstrip("=")
        digits = digits[:-1] if len(digits) % 4 == 1 else digits
        try:
            text, _ = codecs.utf_8_decode(base64.urlsafe_b64decode(digits + "=="), "strict", False)
        except (binascii.Error, UnicodeDecodeError):
            return ""
        return text

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        is_url_safe = "-" in raw or "_" in raw or (len(raw) % 4 and "/" not in raw and "\n" not in raw)
        encode = base64.urlsafe_b64encode if is_url_safe else base64.b64encode
        encoded = encode(applied(decoded, edits).encode()).decode()
        removals = tuple(removal for edit in edits for removal in edit.removals)
        return [Edit(0, len(raw), encoded.rstrip("=") if len("".join(raw.split())) % 4 else encoded, removals)]


def _utf8(lead: str) -> str:
    """One character as escaped UTF-8 bytes, each written as `lead` and two hex digits."""
    more = f"{lead}[89ab][0-9a-f]"
    return f"(?i:{lead}(?:[cd][0-9a-f]{more}|e[0-9a-f](?:{more}){{2}}|f[0-4](?:{more}){{3}}|[0-9a-f]{{2}}))"


def _from_bytes(digits: str) -> str:
    data = bytes.fromhex(digits)
    return data.decode("latin-1") if len(data) == 1 else data.decode(errors="replace")[0]


_LONG_ESCAPE = re.compile(r"\\[uUxX]")
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_BACKSLASH_ESCAPE = re.compile(
    r"""(\\["'\\/nrtbf]|\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})|\\U000[0-9a-fA-F]{5}|"""
    + _utf8(r"\\x")
    + ")"
)


@lru_cache(maxsize=1024)
def _backslash_meaning(escape: str) -> str:
    if len(escape) == 2:
        return _SHORT_ESCAPES.get(escape[1], escape[1])
    if escape[1] in "xX":
        return _from_bytes(escape.lower().replace("\\x", ""))
    units = bytes.fromhex(escape.lower().replace("\\u", ""))
    return units.decode("utf-32-be" if escape[1] == "U" else "utf-16-be", errors="replace")


@lru_cache(maxsize=1024)
def _percent_meaning(escape: str) -> str:
    return " " if escape == "+" else _from_bytes(escape.replace("%", ""))


def _percent_encode(text: str) -> str:
    return quote(text, safe="<:>")


def _quoting(mark: str) -> Callable[[str], str]:
    return lambda text: text.replace("\\", "\\\\").replace(mark, "\\" + mark)


PLAIN = Encoding()
BASE64 = Base64()
QUOTED: dict[str, Encoding] = {
    '"': JsonEscapes(_BACKSLASH_ESCAPE, _backslash_meaning, _quoting('"')),
    "'": Escapes(_BACKSLASH_ESCAPE, _backslash_meaning, _quoting("'")),
}
PERCENT = Escapes(re.compile(f"({_utf8('%')})"), _percent_meaning, _percent_encode)
FORM = Escapes(re.compile(f"({_utf8('%')}|[+])"), _percent_meaning, _percent_encode)
ENTITIES = Escapes(
    re.compile(r"(&(?:quot|apos|amp|lt|gt|nbsp|commat|#[0-9]{2,5}|#[xX][0-9a-fA-F]{2,4});)"),
    lambda entity: html.unescape(entity) or " ",
    lambda text: text.replace("&", "&amp;").replace('"', "&quot;").replace("'", "&#39;"),
)
COLOURS = Escapes(re.compile(r"(\x1b\[[0-9;?]{0,32}[A-Za-z])"), lambda _: "", str)
"""A terminal's control sequences, which stand for nothing."""
