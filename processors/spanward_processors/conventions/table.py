"""All the conventions as one table: which keys are read, in which order, and which are metadata."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import Field as Setting

from spanward_processors.base.discovery import discover
from spanward_processors.base.matching import Patterns, matcher, matches
from spanward_processors.base.settings import Settings
from spanward_processors.conventions import known
from spanward_processors.conventions.convention import SPAN_NAME, Convention, Field, Kind, MetadataField

LONGEST_NAME = 200
"""Names and ids from spans are cut to this."""

_INDEX = re.compile(r"\.\d+\.")
_MOST_INDEXES = 4


class MetadataSettings(Settings):
    keys: Patterns = Setting((), description="More attribute keys whose values are metadata. `*` is a wildcard.")


class Table:
    def __init__(self, conventions: Iterable[Convention], span_name: str = "") -> None:
        """For spans of that name."""
        self.kinds: list[tuple[str, dict[Kind, Patterns]]] = []
        """In the order of rank: each key that says what a span is."""
        self.kind_by_name: Kind | None = None
        """It comes after all of `kinds`."""
        self.keys: dict[Field, list[str]] = {}
        """In the order of rank."""
        self.metadata: Patterns = ()
        self.payload: Patterns = ()
        self.pauses: Patterns = ()
        for convention in sorted(conventions, key=lambda convention: convention.rank):
            if not convention.spans or matches(convention.spans, span_name):
                self._add(convention, span_name)
        self._ranks: dict[str, list[tuple[int, Field]]] = {}
        for field, keys in self.keys.items():
            for rank, key in enumerate(keys):
                self._ranks.setdefault(key, []).append((rank, field))
        self._wildcards = tuple(key for key in self._ranks if "*" in key)
        self._has_wildcard = matcher(self._wildcards)

    def fields_of(self, key: str) -> list[tuple[int, Field]]:
        """Each with the key's rank among that field's keys."""
        if key not in self._ranks and self._has_wildcard(key):
            key = next(one for one in self._wildcards if matches((one,), key))
        return self._ranks.get(key, [])

    def first(self, attributes: Mapping[str, Any], *fields: Field) -> Any:
        """The value of the best key of the first of these fields that the attributes have, or None."""
        values = (attributes.get(key) for field in fields for key in self.keys.get(field, ()))
        return next((value for value in values if value not in (None, "")), None)

    def _add(self, convention: Convention, span_name: str) -> None:
        for key, kinds in convention.kinds.items():
            if key == SPAN_NAME:
                self.kind_by_name = self.kind_by_name or kind_named(kinds, span_name)
            else:
                self.metadata += (key,)
                self.kinds += [] if self.kind_by_name else [(key, kinds)]
        for field, keys in convention.fields.items():
            self.keys.setdefault(field, []).extend(keys)
            counted = [key for key in keys if field in get_args(MetadataField) and key not in convention.payload]
            self.metadata += tuple(counted)
            self.payload += tuple(key for key in keys if key not in counted)
        self.metadata += convention.metadata
        self.payload += convention.payload
        self.pauses += convention.pauses


def kind_named(kinds: Mapping[Kind, Patterns], value: str) -> Kind | None:
    """In any letter case."""
    lower = value.lower()
    return next((kind for kind, names in kinds.items() if matches(tuple(map(str.lower, names)), lower)), None)


def without_indexes(key: str) -> str:
    return _INDEX.sub(".N.", key, _MOST_INDEXES)


CONVENTIONS: list[Convention] = discover(known, "CONVENTION")
TABLE = Table(CONVENTIONS)
