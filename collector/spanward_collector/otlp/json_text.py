"""JSON text to Python values, forgiving what real writers get wrong.

A value takes many times its size once parsed, and no other thread runs while it is. So the text is parsed a window at
a time, and an object or array that does not fit one is handed out a member at a time.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

FORGIVING = json.JSONDecoder(strict=False)
"""It reads NaN, Infinity, lone surrogates and raw control characters."""

_WINDOW = 256 << 10
_DEEPEST_WINDOW = 16
"""Each level of a large value is tried in a window in vain, so deeper ones are not tried."""
_SPACE = re.compile(r"[ \t\r\n]*")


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
        # As UTF-8, one emoji would have Python keep the whole text at four bytes a character.
        self._body, self._text = body, body.decode("latin-1")
        self._at = self._window_start = 0
        self._window = ""

    def value(self, depth: int = 0) -> Any:
        if (opening := self._peek()) not in ("{", "["):
            return self._parsed(self._text, 0)
        for is_fresh in (False, True) if depth <= _DEEPEST_WINDOW else ():
            if is_fresh:
                self._window, self._window_start = self._text[self._at : self._at + _WINDOW], self._at
            with suppress(json.JSONDecodeError):  # cut off by the window, or a mistake that will be met again
                return self._parsed(self._window, self._window_start)
        self._at += 1
        return LargeObject(self._members("}", depth)) if opening == "{" else LargeArray(self._members("]", depth))

    def end(self) -> None:
        if self._peek():
            raise json.JSONDecodeError("Extra data", self._text, self._at)

    def _parsed(self, text: str, text_start: int) -> Any:
        value, end = FORGIVING.raw_decode(text, self._at - text_start)
        source, self._at = self._body[self._at : text_start + end], text_start + end
        return value if source.isascii() else FORGIVING.decode(source.decode(errors="replace"))

    def _members(self, closing: str, depth: int) -> Iterator[tuple[str, Any]]:
        is_first, key = True, ""
        while self._peek() != closing:
            if not is_first:
                self._expect(",")
            if closing == "}":
                if self._peek() != '"':
                    raise json.JSONDecodeError("Expecting a key in double quotes", self._text, self._at)
                key = self.value()
                self._expect(":")
            is_first = False
            yield key, (value := self.value(depth + 1))
            for _ in value.items() if isinstance(value, _Large) else ():  # what the caller left unread
                pass
        self._at += 1

    def _expect(self, delimiter: str) -> None:
        if self._peek() != delimiter:
            raise json.JSONDecodeError(f"Expecting '{delimiter}' delimiter", self._text, self._at)
        self._at += 1

    def _peek(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]


def explain(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    return "the JSON has a number with too many digits"
