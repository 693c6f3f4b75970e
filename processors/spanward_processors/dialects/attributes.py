"""The one pass over a list of attributes: it picks out what the dialects read, and prunes the payloads."""

import re
from collections.abc import Iterable, MutableSequence
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanward_processors.dialects.keys import CONTENT, KEYS, Field
from spanward_processors.matching import Condition, matches
from spanward_processors.metadata import KNOWN_KEYS
from spanward_processors.values import text

Found = dict[Field, AnyValue]
Outcomes = list[tuple[Condition, bool]]

_FIELDS = {key: field for field, keys in KEYS.items() for key in keys}
_INDEX = re.compile(r"\.\d+\.")
_NUMBERS = frozenset({"int_value", "double_value", "bool_value"})
_MOST_ROLES, _LONGEST_REMEMBERED_KEY = 20_000, 200


class _Role(NamedTuple):
    field: Field | None
    is_metadata: bool | None
    """None when only a number is."""
    is_watched: bool


class AttributeReader:
    def __init__(self, metadata_keys: tuple[str, ...] = (), conditions: Iterable[Condition] = ()) -> None:
        self._metadata_keys = KNOWN_KEYS + metadata_keys
        self._roles: dict[str, _Role] = {}
        self.watched: dict[str, list[Condition]] = {}
        for condition in dict.fromkeys(conditions):
            self.watched.setdefault(condition.subject, []).append(condition)

    def take(self, attributes: MutableSequence[KeyValue], outcomes: Outcomes) -> Found:
        """Leaves only metadata in `attributes`, and adds to `outcomes` how they meet the policy's conditions."""
        found: Found = {}
        payloads = []
        roles = self._roles
        for index, pair in enumerate(attributes):
            key = pair.key
            field, is_metadata, is_watched = roles.get(key) or self._learn(key)
            if field:
                found[field] = pair.value
            if is_watched:
                value = pair.value
                listed = [text(item) for item in value.array_value.values]
                outcomes += self.judge(key, *(listed or [text(value)]))
            if not is_metadata and (is_metadata is False or pair.value.WhichOneof("value") not in _NUMBERS):
                payloads.append(index)
        for index in reversed(payloads):
            del attributes[index]
        return found

    def judge(self, subject: str, *values: str) -> Outcomes:
        return [
            (condition, any(matches(condition.patterns, value) for value in values))
            for condition in self.watched.get(subject, ())
        ]

    def _learn(self, key: str) -> _Role:
        field = _FIELDS.get(_INDEX.sub(".N.", key))
        is_metadata = True if matches(self._metadata_keys, key) else False if field in CONTENT else None
        role = _Role(field, is_metadata, key in self.watched)
        if len(self._roles) >= _MOST_ROLES:
            self._roles.clear()
        if len(key) <= _LONGEST_REMEMBERED_KEY:
            self._roles[key] = role
        return role
