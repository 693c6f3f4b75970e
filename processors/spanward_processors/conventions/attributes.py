"""The one pass over a list of attributes: it picks out what the dialects read, and prunes the payloads.

Attributes are the bytes that they came as, and only those that are picked out are ever parsed.
"""

import re
from collections.abc import Callable, Iterable, MutableSequence
from operator import itemgetter

from msgspec import Struct
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.base.cache import Cache
from spanward_processors.base.matching import Condition, matches
from spanward_processors.conventions import definitions, guard, labels
from spanward_processors.conventions.keys import KEYS, PERSON_FIELDS, USAGE_FIELDS, Field, Found
from spanward_processors.conventions.metadata import CONTENT_KEYS, KNOWN_KEYS
from spanward_processors.otlp.values import as_text, value_of

Outcomes = list[tuple[Condition, bool]]
Pairs = tuple[bytes, ...]
Picker = Callable[[Pairs], tuple[bytes, ...]]

_CACHE_BYTES, _BYTES_FOR_A_KEY = 4 << 20, 150
_FIELDS = {key: field for field, keys in KEYS.items() for key in keys}
_INDEX = re.compile(r"\.\d+\.")
_NUMBER_HEADS = {b"\x12\x02\x10", b"\x12\x09\x21", *(b"\x12%c\x18" % size for size in range(2, 12))}
"""How the value of an attribute starts if it is a boolean, a double or an integer."""


class _Role(Struct, frozen=True, gc=False):
    opening: bytes
    """How an attribute with this key starts."""
    field: Field | None
    is_listed: bool
    is_content: bool
    is_noted: bool


class Layout(Struct, eq=False, gc=False):
    """What stands at each index of a list of attributes. Spans of one kind have the same keys, so it is made once."""

    cutter: bytes
    """A format that cuts each attribute short after its key, all in one call."""
    openings: bytes
    fields: list[tuple[Field, int]]
    watched: list[tuple[str, int]]
    listed: Picker
    maybe_numbers: list[tuple[int, slice]]
    """Each is metadata if that part of it starts a number."""
    labels: Picker
    has_usage: bool
    names_people: bool
    notes: list[tuple[str, int]]
    """The guard's attributes, and tools' definitions if they are wanted."""

    def find(self, pairs: Pairs) -> Found:
        found: Found = {}
        for field, index in self.fields:
            found[field] = pairs[index]
        return found


class AttributeReader:
    def __init__(
        self,
        metadata_keys: tuple[str, ...] = (),
        conditions: Iterable[Condition] = (),
        *,
        with_definitions: bool = False,
    ) -> None:
        self._noted = {*guard.FIELDS, *(definitions.KEYS if with_definitions else ())}
        self._metadata_keys = KNOWN_KEYS + metadata_keys
        self._guesses = Cache[bytes, Layout](_CACHE_BYTES)
        """By the first two bytes of each attribute, which give the length of its key."""
        self._layouts = Cache[tuple[str, ...], Layout](_CACHE_BYTES)
        self._roles = Cache[str, _Role](_CACHE_BYTES)
        self.watched: dict[str, list[Condition]] = {}
        for condition in dict.fromkeys(conditions):
            self.watched.setdefault(condition.subject, []).append(condition)

    def take(self, attributes: MutableSequence[bytes]) -> tuple[Layout, Pairs]:
        """Leaves only metadata in `attributes`, and returns all that were there."""
        pairs = tuple(attributes[:])  # protobuf's containers are quicker to slice than to iterate
        lengths = b"%2.2b" * len(pairs) % pairs
        layout = self._guesses.get(lengths)
        if layout is None or layout.cutter % pairs != layout.openings:
            parsed = [KeyValue.FromString(pair) for pair in pairs]
            if not all(pair.startswith(b"\x0a") for pair in pairs):  # the Collector writes a value before its key
                pairs = tuple([one.SerializeToString() for one in parsed])
                lengths = b"%2.2b" * len(pairs) % pairs
            layout = self._layout(tuple([one.key for one in parsed]), lengths)
        metadata = layout.listed(pairs)
        for index, head in layout.maybe_numbers:
            if pairs[index][head] in _NUMBER_HEADS:
                metadata += (pairs[index],)
        del attributes[:]
        attributes.extend(metadata)
        return layout, pairs

    def outcomes(self, layout: Layout, pairs: Pairs) -> Outcomes:
        """How the attributes meet the policy's conditions."""
        outcomes = []
        for key, index in layout.watched:
            value = value_of(pairs[index])
            outcomes += self.judge(key, *map(as_text, value if isinstance(value, list) else [value]))
        return outcomes

    def judge(self, subject: str, *values: str) -> Outcomes:
        return [
            (condition, any(matches(condition.patterns, value) for value in values))
            for condition in self.watched.get(subject, ())
        ]

    def _layout(self, keys: tuple[str, ...], lengths: bytes) -> Layout:
        size = sum(map(len, keys)) + _BYTES_FOR_A_KEY * len(keys)
        if (layout := self._layouts.get(keys)) is None:
            roles = list(enumerate(self._roles.get(key) or self._role(key) for key in keys))
            fields = {role.field: index for index, role in roles if role.field}
            unknown = [(index, len(role.opening)) for index, role in roles if not (role.is_listed or role.is_content)]
            layout = Layout(
                b"".join([b"%%.%db" % len(role.opening) for _, role in roles]),
                b"".join([role.opening for _, role in roles]),
                list(fields.items()),
                [(key, index) for index, key in enumerate(keys) if key in self.watched],
                _picker([index for index, role in roles if role.is_listed]),
                [(index, slice(at, at + 3)) for index, at in unknown],
                _picker([index for field, index in fields.items() if field in labels.FIELDS]),
                has_usage=not USAGE_FIELDS.isdisjoint(fields),
                names_people=not PERSON_FIELDS.isdisjoint(fields),
                notes=[(keys[index], index) for index, role in roles if role.is_noted],
            )
            self._layouts.put(keys, layout, size)
        self._guesses.put(lengths, layout, size)
        return layout

    def _role(self, key: str) -> _Role:
        # An empty key is written as nothing, with which every attribute starts.
        opening = KeyValue(key=key).SerializeToString() or b"\x0a\x00"
        general, is_listed = _INDEX.sub(".N.", key), matches(self._metadata_keys, key)
        role = _Role(opening, _FIELDS.get(general), is_listed, matches(CONTENT_KEYS, key), general in self._noted)
        self._roles.put(key, role, 2 * len(key))
        return role


def _picker(indexes: list[int]) -> Picker:
    if len(indexes) > 1:
        return itemgetter(*indexes)
    # With one index, `itemgetter` would return no tuple.
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))
