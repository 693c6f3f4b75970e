"""Decides which alerts are told now, and together, and which are held back. Time is passed in.

A group's first alerts are told at once. Those that follow within its cool-down are told as one message when that ends.
However many come, what is held stays small: only so many are listed, and the others are counted.
"""

import math
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spanward_collector.exporters.webhook.alert import Alert, Group
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal

MOST_LISTED, MOST_GROUPS = 10, 50
OTHER_SERVICES = "other services"

Message = list[Alert]
"""Alerts of one group, oldest first."""


class CoolDown(Struct, frozen=True, tag="told"):
    """The start of a group's cool-down. This is a stored format."""

    group: Group
    at: float


_decode = msgspec.msgpack.Decoder(Alert | CoolDown).decode


def as_chunks(entries: Iterable[Alert | CoolDown]) -> list[Chunk]:
    """Encodes entries for the outbox. Each chunk has its run's trace id, so that erasure finds it."""
    return [
        Chunk(getattr(entry, "trace_id", b""), 0, Signal.TRACES, Content.PRIORITY, msgspec.msgpack.encode(entry))
        for entry in entries
    ]


def entries_in(chunks: Iterable[Chunk]) -> Iterator[Alert | CoolDown]:
    return (_decode(chunk.data) for chunk in chunks)


class Groups:
    def __init__(self, entries: Iterable[Alert | CoolDown], cool_down: float = 0) -> None:
        self._cool_down = cool_down
        self._held: dict[Group, Message] = {}
        self._told: dict[Group, float] = {}
        self._known: set[Group] = set()
        for entry in entries:
            if isinstance(entry, CoolDown):
                self._told[entry.group] = entry.at
                self._known.add(entry.group)
            else:
                self._hold(entry)

    @property
    def entries(self) -> list[Alert | CoolDown]:
        """The state to store, from which the constructor rebuilds these groups."""
        told = [CoolDown(group, at) for group, at in self._told.items()]
        return [*told, *(alert for message in self._held.values() for alert in message)]

    @property
    def next_due(self) -> float:
        """When `release` next has something to do."""
        return min(map(self._due, self._held.keys() | self._told.keys()), default=math.inf)

    def release(self, now: float) -> list[Message]:
        """The messages that are due. Their groups start to cool down."""
        # A clock that is set back must not lengthen a cool-down.
        self._told = {group: min(at, now) for group, at in self._told.items() if self._due(group) > now}
        due = [group for group in self._held if group not in self._told]
        self._told |= dict.fromkeys(due, now)
        return [self._held.pop(group) for group in due]

    def _due(self, group: Group) -> float:
        return self._told[group] + self._cool_down if group in self._told else 0

    def _hold(self, alert: Alert) -> None:
        if alert.group not in self._known and len(self._known) >= MOST_GROUPS:
            alert = replace(alert, group=replace(alert.group, service=OTHER_SERVICES))
        self._known.add(alert.group)
        message = self._held.setdefault(alert.group, [])
        if message and not message[-1].trace_id:
            message[-1] = replace(message[-1], count=message[-1].count + alert.count)
        else:
            message.append(alert if len(message) < MOST_LISTED else Alert(alert.group, alert.at, count=alert.count))
