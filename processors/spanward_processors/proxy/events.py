"""Cuts a stream of server-sent events into events, whichever way the network has cut it."""

import re

_BLANK_LINE = re.compile(rb"\r?\n\r?\n|\r\r")
_LONGEST_SEPARATOR = 4


class EventSplitter:
    def __init__(self) -> None:
        self.rest = bytearray()
        """The start of an event that has not ended."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that the chunk completes, each with the blank line after it."""
        searched, start, events = max(len(self.rest) - _LONGEST_SEPARATOR, 0), 0, []
        self.rest += chunk
        for end in [found.end() for found in _BLANK_LINE.finditer(self.rest, searched)]:
            events.append(bytes(self.rest[start:end]))
            start = end
        del self.rest[:start]
        return events


def data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()
