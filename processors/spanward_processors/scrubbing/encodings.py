"""The ways one text hides inside another, and how an edit of the inner text reaches the outer one."""

import base64
import binascii
import codecs
import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

import orjson
import regex

from spanward_processors.scrubbing.rules import Edit, Span, applied


class Encoding(Protocol):
    def decode(self, raw: str) -> str: ...

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        """The edits of `raw` that make these edits of `decoded`."""
        ...


class Plain:
    def decode(self, raw: str) -> str:
        return raw

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        return edits


@dataclass(frozen=True, eq=False)
class Escapes:
    """An encoding that spells some characters out. Whatever is not edited keeps its spelling."""

    escape: re.Pattern[str]
    meaning: Callable[[str], str]
    encode: Callable[[str], str]

    def decode(self, raw: str) -> str:
        return self.escape.sub(lambda match: self.meaning(match[0]), raw)

    def lift(self, edits: Sequence[Edit], raw: str, decoded: str) -> Sequence[Edit]:
        # Where each escape ends in the decoded text, and how far ahead the raw text is from there on.
        ends, leads = [0], [0]
        for match in self.escape.finditer(raw):
            leads.append(leads[-1] + len(match[0]) - len(self.meaning(match[0])))
            ends.append(match.end() - leads[-1])

        def in_raw(position: int) -> int:
            return position + leads[bisect_right(ends, position) - 1]

        return [
            edit.moved(in_raw(edit.start), in_raw(edit.end), self.encode(edit.replacement)) for edit in edits
        ]


class JsonEscapes(Escapes):
    def decode(self, raw: str) -> str:
        try:
            decoded: str = orjson.loads(f'"{raw}"')
        except orjson.JSONDecodeError:
            return super().decode(raw)
        return decoded


class Base64:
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
        encode = base64.b64encode if "+" in raw or "/" in raw or "=" in raw else base64.urlsafe_b64encode
        encode = base64.urlsafe_b64encode if "-" in raw or "_" in raw else encode
        encoded = encode(applied(decoded, edits).encode()).decode()
        removals = tuple(removal for edit in edits for removal in edit.removals)
        return [
            Edit(0, len(raw), encoded.rstrip("=") if len(raw.replace("\n", "")) % 4 else encoded, removals)
        ]


def _utf8(lead: str) -> str:
    """One character as escaped UTF-8 bytes, each written as `lead` and two hex digits."""
    more = f"{lead}[89ab][0-9a-f]"
    return f"(?i:{lead}(?:[cd][0-9a-f]{more}|e[0-9a-f](?:{more}){{2}}|f[0-4](?:{more}){{3}}|[0-9a-f]{{2}}))"


def _from_bytes(digits: str) -> str:
    data = bytes.fromhex(digits)
    return data.decode("latin-1") if len(data) == 1 else data.decode(errors="replace")[0]


_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_BACKSLASH_ESCAPE = re.compile(
    r"""\\["'\\/nrtbf]|\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})|\\U000[0-9a-fA-F]{5}|"""
    + _utf8(r"\\x")
)


def _backslash_meaning(escape: str) -> str:
    if len(escape) == 2:
        return _SHORT_ESCAPES.get(escape[1], escape[1])
    if escape[1] in "xX":
        return _from_bytes(escape.lower().replace("\\x", ""))
    units = bytes.fromhex(escape.lower().replace("\\u", ""))
    return units.decode("utf-32-be" if escape[1] == "U" else "utf-16-be", errors="replace")


def _percent_meaning(escape: str) -> str:
    return " " if escape == "+" else _from_bytes(escape.replace("%", ""))


def _percent_encode(text: str) -> str:
    return quote(text, safe="<:>")


def _quoting(mark: str) -> Callable[[str], str]:
    return lambda text: text.replace("\\", "\\\\").replace(mark, "\\" + mark)


PLAIN = Plain()
BASE64 = Base64()
QUOTED: dict[str, Encoding] = {
    '"': JsonEscapes(_BACKSLASH_ESCAPE, _backslash_meaning, _quoting('"')),
    "'": Escapes(_BACKSLASH_ESCAPE, _backslash_meaning, _quoting("'")),
}
PERCENT = Escapes(re.compile(_utf8("%")), _percent_meaning, _percent_encode)
FORM = Escapes(re.compile(_utf8("%") + r"|\+"), _percent_meaning, _percent_encode)
ENTITIES = Escapes(
    re.compile(r"&(?:quot|apos|amp|lt|gt|nbsp|commat|#[0-9]{2,5}|#[xX][0-9a-fA-F]{2,4});"),
    lambda entity: html.unescape(entity) or " ",
    lambda text: text.replace('"', "&quot;").replace("'", "&#39;"),
)

# Four base64 digits that stand for three printable ASCII characters. Words and hex ids rarely fit twice in a row.
_ASCII_QUAD = "[CDI-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]"
BASE64_TRIGGER = (
    rf"(?:\b|{_ASCII_QUAD})(?:{_ASCII_QUAD}){{2}}|[A-Za-z0-9+/]{{7}}==?(?:[^\w\"'\[{{]|[\"'][,}}\]]|$)"
)
PERCENT_TRIGGER = r"%[0-9a-fA-F]{2}|=[\w.-]*\+\w"
BACKSLASH_TRIGGER = r"""\\["'\\/nrtuUx]"""
ENTITY_TRIGGER = r"&(?:quot|apos|amp|lt|gt|nbsp|commat|#\w{2,5});"

_BASE64_BEFORE = regex.compile(r"(?r)(?:[A-Za-z0-9+/]{60,76}\r?\n)*+[A-Za-z0-9+/_-]*+={0,2}")
_BASE64_RUN = re.compile(r"(?:[A-Za-z0-9+/]{60}(?:[A-Za-z0-9+/]{4}){0,4}\r?\n)*+[A-Za-z0-9+/_-]*+={0,2}")
_BASE64_JOINT = re.compile(r"[/_\n-]")
_MOST_JOINTS = 8
_PARAMETER_BEFORE = regex.compile(r'(?r)[^\s"&?<>\\]*+')
_PARAMETER = re.compile(r'[^\s"&?<>\\]*+')

Layer = tuple[int, int, Encoding]


def _runs(text: str, hits: Iterable[int], before: regex.Pattern[str], run: re.Pattern[str]) -> Iterator[Span]:
    """The runs of one alphabet that the hits lie in, each once."""
    end = 0
    for hit in hits:
        if hit > end and (head := before.match(text, end, hit)):
            start = head.start()
            while start < hit and (whole := run.match(text, start)):
                end = whole.end()
                yield start, end
                start = max(end, start + 1)


def base64_layers(text: str, hits: Iterable[int]) -> Iterator[Layer]:
    """Runs that decode to text. A run may be glued to a path or a prefix, which shares its alphabet."""
    for start, end in _runs(text, (hit - 2 for hit in hits), _BASE64_BEFORE, _BASE64_RUN):
        joints = [joint.start() for joint in _BASE64_JOINT.finditer(text, start, end)]
        starts = [start, *(joint + 1 for joint in joints[:_MOST_JOINTS])]
        ends = [end, *reversed(joints[-_MOST_JOINTS:])]
        for first, last in ((first, last) for first in starts for last in ends if last - first >= 8):
            if BASE64.decode(text[first : min(last, first + 32)]) and BASE64.decode(text[first:last]):
                yield first, last, BASE64
                break


def percent_layers(text: str, hits: Iterable[int]) -> Iterator[Layer]:
    """Parameters of URLs and forms. Nothing says whether `+` is a space, so both readings are made."""
    for start, end in _runs(text, hits, _PARAMETER_BEFORE, _PARAMETER):
        if "%" in text[start:end]:
            yield start, end, PERCENT
        if "+" in text[start:end]:
            yield start, end, FORM
