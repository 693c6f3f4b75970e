"""Reads a reply as its bytes pass."""

from contextlib import suppress

from aiohttp import ClientResponse

from spanward_collector.net.compression import ENCODINGS, CompressionError, Decompressor
from spanward_processors.proxy.api import Api, Reply, failure_in
from spanward_processors.proxy.apis.chat import is_only_usage
from spanward_processors.proxy.bodies import Json, UnreadableError, parse_object
from spanward_processors.proxy.events import EventSplitter, data_of

_LONGEST_ERROR = 2000


class ReplyReader:
    def __init__(
        self, api: Api, response: ClientResponse, largest: int, *, is_streamed: bool, hides_usage: bool
    ) -> None:
        self.status = response.status
        self.unreadable = ""
        """Why it cannot be read, if that is so."""
        kind = response.content_type
        is_stream = self.is_success and (kind == "text/event-stream" or (is_streamed and "json" not in kind))
        self.stream = api.stream() if is_stream else None
        self._decompressor = Decompressor(response.headers.get("Content-Encoding", ""))
        self.hides_usage = hides_usage and is_stream and self._decompressor.encoding in ENCODINGS
        """What `feed` returns is then decompressed, and lacks the event with the usage."""
        self._api, self._largest = api, largest
        self._splitter, self._body, self._size, self._events = EventSplitter(), bytearray(), 0, 0

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the client is to get."""
        passed = list[bytes]()
        try:
            for plain in self._decompressor.feed(chunk) if self.hides_usage or not self.unreadable else ():
                self._size += len(plain)
                if self._size > self._largest and not self.unreadable:
                    self.unreadable, self._body = "it is larger than limits.request_size", bytearray()
                if self.unreadable:
                    if not self.hides_usage:
                        break
                    passed += self.rest(), plain
                elif self.stream:
                    passed += filter(self._take, self._splitter.feed(plain))
                else:
                    self._body += plain
        except CompressionError as error:
            self.unreadable = str(error)
        return b"".join(passed) if self.hides_usage else chunk

    def rest(self) -> bytes:
        """What `feed` has held back, since no blank line followed it."""
        rest, self._splitter = bytes(self._splitter.rest), EventSplitter()
        return rest if rest and (self.unreadable or self._take(rest)) and self.hides_usage else b""

    def reply(self) -> Reply:
        """What it has said so far."""
        if not self.is_success:
            said = self._parsed(bytes(self._body))
            error = said.get("error") or said or self._body[:_LONGEST_ERROR].decode(errors="replace")
            return Reply(failure=failure_in(error, str(self.status)))
        try:
            if self.stream and not self._events and self._size:
                raise UnreadableError("it has no events")
            return self._api.read_reply(self.stream.whole() if self.stream else parse_object(bytes(self._body)))
        except UnreadableError as error:
            self.unreadable = self.unreadable or str(error)
            return Reply()

    def _take(self, event: bytes) -> bool:
        """Returns whether the client is to get the event."""
        assert self.stream
        if (data := data_of(event)) == b"[DONE]":
            self.stream.is_complete = self.stream.has_ended = True
        elif said := self._parsed(data):
            self._events += 1
            self.stream.add(said)
            # Some servers put the usage so far in every event, even in the first, which has only the role.
            return not (self.hides_usage and self.stream.is_complete and is_only_usage(said))
        return True

    def _parsed(self, data: bytes) -> Json:
        with suppress(UnreadableError):
            return parse_object(data) if data else {}
        return {}
