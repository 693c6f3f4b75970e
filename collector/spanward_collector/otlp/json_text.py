"""JSON text to Python values, forgiving what real writers get wrong.

A value takes many times its size once parsed, and no other thread runs while it is. So the text is parsed a window at
a time, and an object or array that does not fit one is handed out a member at a time.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from spanward_processors.base.effort import spend

FORGIVING = json.JSONDecoder(strict=False)
"""It reads NaN, Infinity, lone surrogates and raw control characters."""

_WINDOW = 256 << 10
_DEEPEST_WINDOW = 16
"""Each level of a large value is tried in a window in vain, so deeper ones are not tried."""
_SPACE = re.compile(rb"[ \t\r\n]*")
_WORD = re.compile(rb"[-+.\w]*")
_IN_A_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_BYTES_A_UNIT = 3000


class _Large:
    """It can be gone through once, and only until the next member of what holds it is asked for."""

    def __init__(self, members: Iterator[tuple[str, Any]]) -> None:
        self._members = members

    def items(self) -> Iterator[tuple[str, Any]]:
        return self._members


class LargeObject(_Large):
    pass


class LargeArray(_Large):
    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._members)


class Scanner:
    """Raises `ValueError` or `RecursionError` on reaching a mistake."""

    def __init__(self, body: bytes) -> None:
        if (encoding := json.detect_encoding(body)) != "utf-8":
            body = body.decode(encoding, errors="replace").encode()
        self._body = body
        self._at = self._window_start = 0
        self._window = ""

    def value(self, depth: int = 0) -> Any:
        if (opening := self._peek()) not in ("{", "["):
            return self._scalar()
        for is_fresh in (False, True) if depth <= _DEEPEST_WINDOW else ():
            if is_fresh:
                # In Latin-1, a position in the text is one in the body.
                self._window, self._window_start = self._body[self._at : self._at + _WINDOW].decode("latin-1"), self._at
            with suppress(json.JSONDecodeError):  # cut off by the window, or a mistake that will be met again
                return self._parsed_in_window()
        self._at += 1
        return LargeObject(self._members("}", depth)) if opening == "{" else LargeArray(self._members("]", depth))

    def end(self) -> None:
        if self._peek():
            raise self._mistake("Extra data")

    def _parsed_in_window(self) -> Any:
        value, end = FORGIVING.raw_decode(self._window, self._at - self._window_start)
        source, self._at = self._body[self._at : self._window_start + end], self._window_start + end
        return value if source.isascii() else FORGIVING.decode(source.decode(errors="replace"))

    def _scalar(self) -> Any:
        is_string = self._peek() == '"'
        end = self._end_of(_IN_A_STRING, self._at + 1) + 1 if is_string else self._end_of(_WORD, self._at)
        spend(effort := (end - self._at) / _BYTES_A_UNIT)
        text = str(memoryview(self._body)[self._at : end], "utf-8", "replace")
        spend(effort)
        try:
            value, length = FORGIVING.raw_decode(text)
        except json.JSONDecodeError as error:
            raise self._mistake(error.msg, error.pos) from None
        spend(effort)  # for the caller's copy
        self._at = end if is_string else self._at + length
        return value

    def _members(self, closing: str, depth: int) -> Iterator[tuple[str, Any]]:
        is_first, key = True, ""
        while self._peek() != closing:
            if not is_first:
                self._expect(",")
            if closing == "}":
                if self._peek() != '"':
                    raise self._mistake("Expecting a key in double quotes")
                key = self.value()
                self._expect(":")
            is_first = False
            yield key, (value := self.value(depth + 1))
            for _ in value.items() if isinstance(value, _Large) else ():  # what the caller left unread
                pass
        self._at += 1

    def _expect(self, delimiter: str) -> None:
        if self._peek() != delimiter:
            raise self._mistake(f"Expecting '{delimiter}' delimiter")
        self._at += 1

    def _peek(self) -> str:
        self._at = self._end_of(_SPACE, self._at)
        return self._body[self._at : self._at + 1].decode("latin-1")

    def _end_of(self, pattern: re.Pattern[bytes], at: int) -> int:
        """It looks at a window at a time."""
        while (found := pattern.match(self._body, at, at + _WINDOW)) and found.end() > at:
            at = found.end()
        return at

    def _mistake(self, what: str, further: int = 0) -> json.JSONDecodeError:
        error = json.JSONDecodeError(what, "", 0)
        error.colno = (at := self._at + further) - self._body.rfind(b"\n", 0, at)
        return error


def explain(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    return "the JSON has a number with too many digits"
