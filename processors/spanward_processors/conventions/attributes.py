"""The one pass over a list of attributes: it finds those that the conventions name, and prunes the payloads."""

import re
from collections.abc import Callable, Iterable, MutableSequence, Sequence
from operator import itemgetter

from msgspec import Struct

from spanward_processors.base.cache import Cache
from spanward_processors.base.effort import spend
from spanward_processors.base.matching import Condition, Patterns, matcher, matches
from spanward_processors.conventions import guard
from spanward_processors.conventions.convention import Field, Kind
from spanward_processors.conventions.table import LONGEST_NAME, Table, without_indexes
from spanward_processors.otlp import lazy
from spanward_processors.otlp.lazy import Attributes
from spanward_processors.otlp.values import as_text, value_of

Found = dict[Field, bytes]
"""The best attribute for each field."""
Outcomes = list[tuple[Condition, bool]]
Picker = Callable[[Attributes], Attributes]

VERDICT_FIELDS: frozenset[Field] = frozenset(
    {"finish_reason", "decision", "label", "evaluation", "triggered", "passed"}
)
USAGE_FIELDS: frozenset[Field] = frozenset(
    {"input_tokens", "uncached_tokens", "output_tokens", "total_tokens", "usage"}
)
_LABEL_FIELDS: tuple[Field, ...] = (
    *VERDICT_FIELDS, "request_model", "response_model", "tool", "entity", "agent", "host", "invocation", "provider",
    "status", "succeeded", "failed", "error_type", "http_status",
)  # fmt: skip
_SPREAD_KEY = re.compile(r"(.+?)\.(\d{1,6})\.(.+)")
_ABOUT_A_MODEL = re.compile(
    r"(^|[._-])(llm|gen_?ai.(request|response|usage))[._-]|(prompt|completion|input|output)[._-]?tokens|tokens?[._-]?(counts?\b|count_|usage|used|in$|out$)",
    re.I,
)
_ABOUT_OTHER_TOKENS = re.compile(r"auth|csrf|jwt|refresh|access|rate.?limit|bucket|payment|device|push", re.I)
_CACHE_BYTES, _BYTES_FOR_A_KEY = 4 << 20, 150
_EFFORT_OF_A_LAYOUT = 6
_MOST_HINTED = 200
"""Only so many of a list's keys are searched for hints, which is slow."""


class Layout(Struct, eq=False, gc=False):
    """What stands at each index of a list of attributes. Spans of one kind have the same keys, so it is made once."""

    table: Table
    names: tuple[str, ...]
    keys: lazy.KeyPattern
    kinds: list[tuple[int, dict[Kind, Patterns]]]
    """The attributes that say what a span is, the best first."""
    fields: dict[Field, list[int]]
    """The best first."""
    best: list[tuple[Field, int]]
    runners_up: list[tuple[Field, int]]
    spread: dict[Field, list[tuple[int, str, int]]]
    """Messages that are spread over many keys: in order, the message's number, the rest of the key, and its index."""
    metadata: Picker
    of_models_only: list[int]
    """Response ids, which are metadata only on a model call. On any other span they may identify a customer."""
    maybe_numbers: list[tuple[int, slice]]
    """Attributes that are metadata if their value, which starts there, is a number."""
    labels: Picker
    """Those that `read_labels` depends on."""
    watched: list[tuple[str, int]]
    """Those that the policy has conditions on."""
    kept: list[tuple[str, int]]
    """Those whose values the run keeps."""
    of_guard: list[tuple[str, int]]
    has_usage: bool
    has_verdict: bool
    names_people: bool
    hints: list[str]
    """The keys that no convention knows, and that seem to be about a model."""

    def find(self, attributes: Attributes) -> Found:
        found = {}
        for field, index in self.best:
            found[field] = attributes[index]
        for field, index in self.runners_up:
            if found[field].endswith(lazy.EMPTY_ENDINGS):
                found[field] = attributes[index]
        return found

    def every(self, attributes: Attributes, field: Field) -> list[bytes]:
        return [attributes[index] for index in self.fields.get(field, ())]


class _Key(Struct, gc=False):
    """What the conventions say of a key. It is cached too, since a growing history makes new layouts of old keys."""

    name: str
    fields: Sequence[tuple[int, Field]] = ()
    spread: Sequence[tuple[Field, int, str]] = ()
    is_metadata: bool = False
    is_unknown: bool = False
    """It is neither metadata nor known to be payload."""


class AttributeReader:
    def __init__(
        self, table: Table, metadata_keys: Patterns = (), conditions: Iterable[Condition] = (), kept: Iterable[str] = ()
    ) -> None:
        self.table, self._kept = table, kept
        self._is_metadata, self._is_payload = matcher(table.metadata), matcher(table.payload)
        self._is_policy_metadata = matcher(metadata_keys)
        self._by_lengths = Cache[bytes, Layout](_CACHE_BYTES)
        self._by_keys = Cache[Attributes, Layout](_CACHE_BYTES)
        self._keys = Cache[bytes, _Key](_CACHE_BYTES)
        self.watched: dict[str, list[Condition]] = {}
        for condition in dict.fromkeys(conditions):
            self.watched.setdefault(condition.subject, []).append(condition)

    def take(self, attributes: MutableSequence[bytes]) -> tuple[Layout, Attributes]:
        """Leaves only metadata in `attributes`, and returns all that were there."""
        taken = tuple(attributes[:])  # protobuf's containers are quicker to slice than to iterate
        layout = self._by_lengths.get(lazy.key_lengths(taken))
        if layout is None or not layout.keys.fits(taken):
            openings = lazy.openings(taken := lazy.with_keys_first(taken))
            size = sum(map(len, openings)) + _BYTES_FOR_A_KEY * len(openings)
            if (layout := self._by_keys.get(openings)) is None:
                spend(_EFFORT_OF_A_LAYOUT + len(openings))
                self._by_keys.put(openings, layout := self._layout(openings), size)
            if all(openings):  # an empty one would fit any attribute
                self._by_lengths.put(lazy.key_lengths(taken), layout, size)
        metadata = layout.metadata(taken)
        for index, opening in layout.maybe_numbers:
            if taken[index][opening] in lazy.NUMBER_OPENINGS:
                metadata += (taken[index],)
        del attributes[:]
        attributes.extend(metadata)
        return layout, taken

    def is_metadata(self, key: str) -> bool:
        """Whatever its value."""
        return self._is_metadata(without_indexes(key)) or self._is_policy_metadata(key)

    def outcomes(self, layout: Layout, attributes: Attributes) -> Outcomes:
        """How the attributes meet the policy's conditions."""
        outcomes = []
        for key, index in layout.watched:
            value = value_of(attributes[index])
            outcomes += self.match(key, *map(as_text, value if isinstance(value, list) else [value]))
        return outcomes

    def match(self, subject: str, *values: str) -> Outcomes:
        return [
            (condition, any(matches(condition.patterns, value) for value in values))
            for condition in self.watched.get(subject, ())
        ]

    def _key(self, opening: bytes) -> _Key:
        key = _Key(name := lazy.key_in(opening))
        if len(name) <= LONGEST_NAME:
            key.fields = self.table.fields_of(general := without_indexes(name))
            key.is_metadata = self._is_metadata(general) or self._is_policy_metadata(name)
            is_user = any(field == "user" for _, field in key.fields) if key.fields else False
            key.is_unknown = not (key.is_metadata or is_user or self._is_payload(general))
            if general != name and (parts := _SPREAD_KEY.fullmatch(name)):
                key.spread = [(field, int(parts[2]), parts[3]) for _, field in self.table.fields_of(parts[1])]
        self._keys.put(opening, key, 2 * len(opening))
        return key

    def _layout(self, openings: Attributes) -> Layout:
        table, pattern = self.table, lazy.KeyPattern(openings)
        known = [self._keys.get(opening) or self._key(opening) for opening in openings]
        keys = tuple([key.name for key in known])
        ranked = [(rank, index, field) for index, key in enumerate(known) for rank, field in key.fields]
        metadata = [index for index, key in enumerate(known) if key.is_metadata]
        unknown = [(index, pattern.value_offsets[index]) for index, key in enumerate(known) if key.is_unknown]
        spread: dict[Field, list[tuple[int, str, int]]] = {}
        for index, key in enumerate(known):
            for field, number, rest in key.spread:
                spread.setdefault(field, []).append((number, rest, index))
        fields: dict[Field, list[int]] = {}
        for _, index, field in sorted(ranked):
            fields.setdefault(field, []).append(index)
        places = {key: index for index, key in enumerate(keys)}
        kinds = [(places[key], values) for key, values in table.kinds if key in places]
        response_ids = [index for index in fields.get("response_id", ()) if not self._is_policy_metadata(keys[index])]
        labels = [index for field in _LABEL_FIELDS for index in fields.get(field, ())]
        single = {field: indexes for field, indexes in fields.items() if field != "tool_definitions"}
        kept = [(key, places[key]) for key in self._kept if key in places]
        return Layout(
            table,
            keys,
            pattern,
            kinds,
            fields,
            best=[(field, indexes[0]) for field, indexes in single.items()],
            runners_up=[(field, index) for field, indexes in single.items() for index in indexes[1:]],
            spread={field: sorted(entries) for field, entries in spread.items()},
            metadata=_picker(metadata),
            of_models_only=[index for index in response_ids if known[index].is_metadata],
            maybe_numbers=[(index, slice(start, start + 3)) for index, start in unknown],
            labels=_picker(labels + [index for index, _ in kinds]),
            watched=[(key, index) for index, key in enumerate(keys) if key in self.watched],
            kept=kept,
            of_guard=[(key, places[key]) for key in guard.FIELDS if key in places],
            has_usage=not USAGE_FIELDS.isdisjoint(fields),
            has_verdict=not VERDICT_FIELDS.isdisjoint(fields),
            names_people="user" in fields or "conversation" in fields or bool(kept),
            hints=[keys[index] for index, _ in unknown[:_MOST_HINTED] if _is_about_a_model(keys[index])],
        )


def _is_about_a_model(key: str) -> bool:
    return bool(_ABOUT_A_MODEL.search(key)) and not _ABOUT_OTHER_TOKENS.search(key)


def _picker(indexes: list[int]) -> Picker:
    if len(indexes) > 1:
        return itemgetter(*indexes)
    # With one index, `itemgetter` would return no tuple.
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))
