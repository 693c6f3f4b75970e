"""The one pass over a list of attributes: it picks out what the dialects read, and prunes the payloads."""

import re
from collections.abc import Iterable, MutableSequence
from operator import attrgetter
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.dialects.keys import KEYS, Field
from spanward_processors.matching import Condition, matches
from spanward_processors.metadata import CONTENT_KEYS, KNOWN_KEYS
from spanward_processors.values import as_text, plain

Found = dict[Field, KeyValue]
Outcomes = list[tuple[Condition, bool]]

_FIELDS = {key: field for field, keys in KEYS.items() for key in keys}
_INDEX = re.compile(r"\.\d+\.")
_NUMBERS = frozenset({"int_value", "double_value", "bool_value"})
_MOST_REMEMBERED_BYTES, _BYTES_FOR_A_KEY = 8 << 20, 150

_key_of = attrgetter("key")


class _Plan(NamedTuple):
    """What to do at each index of a list of attributes. Spans of one kind have the same keys, so it is made once."""

    fields: list[tuple[Field, int]]
    watched: list[int]
    not_listed: list[int | slice]
    """Last first. An index is payload unless it holds a number; a slice is payload whatever it holds."""


class AttributeReader:
    def __init__(self, metadata_keys: tuple[str, ...] = (), conditions: Iterable[Condition] = ()) -> None:
        self._metadata_keys = KNOWN_KEYS + metadata_keys
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._roles: dict[str, tuple[Field | None, bool, bool]] = {}
        self._remembered_bytes = 0
        self.watched: dict[str, list[Condition]] = {}
        for condition in dict.fromkeys(conditions):
            self.watched.setdefault(condition.subject, []).append(condition)

    def take(self, attributes: MutableSequence[KeyValue], outcomes: Outcomes) -> Found:
        """Leaves only metadata in `attributes`, and adds to `outcomes` how they meet the policy's conditions."""
        pairs = attributes[:]  # protobuf's containers are quicker to slice than to iterate
        keys = tuple(map(_key_of, pairs))
        fields, watched, not_listed = self._plans.get(keys) or self._plan(keys)
        for index in watched:
            value = plain(pairs[index].value)
            outcomes += self.judge(keys[index], *map(as_text, value if isinstance(value, list) else [value]))
        found: Found = {}
        for field, index in fields:
            found[field] = pairs[index]
        for place in not_listed:
            if type(place) is not int or pairs[place].value.WhichOneof("value") not in _NUMBERS:
                del attributes[place]
        return found

    def judge(self, subject: str, *values: str) -> Outcomes:
        return [
            (condition, any(matches(condition.patterns, value) for value in values))
            for condition in self.watched.get(subject, ())
        ]

    def _plan(self, keys: tuple[str, ...]) -> _Plan:
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._plans, self._roles, self._remembered_bytes = {}, {}, 0
        self._remembered_bytes += sum(map(len, keys)) + _BYTES_FOR_A_KEY * len(keys)
        plan = self._plans[keys] = _Plan([], [], [])
        for index, key in enumerate(keys):
            if key not in self._roles:
                field = _FIELDS.get(_INDEX.sub(".N.", key))
                self._roles[key] = field, matches(self._metadata_keys, key), matches(CONTENT_KEYS, key)
            field, is_listed, is_content = self._roles[key]
            if field:
                plan.fields.append((field, index))
            if key in self.watched:
                plan.watched.append(index)
            if is_listed:
                continue
            before = plan.not_listed[-1] if plan.not_listed else None
            if is_content and isinstance(before, slice) and before.stop == index:
                plan.not_listed[-1] = slice(before.start, index + 1)
            else:
                plan.not_listed.append(slice(index, index + 1) if is_content else index)
        plan.not_listed.reverse()
        return plan
