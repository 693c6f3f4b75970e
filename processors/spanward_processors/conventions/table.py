"""All the conventions as one table: which keys are read, in which order, and which are metadata."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import Field as Setting

from spanward_processors.base.discovery import discover
from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Settings
from spanward_processors.conventions import known
from spanward_processors.conventions.convention import Convention, Field, Kind, MetadataField

LONGEST_NAME = 200
"""Names and ids from spans are cut to this."""

_INDEX = re.compile(r"\.\d+\.")


class MetadataSettings(Settings):
    keys: Patterns = Setting((), description="More attribute keys whose values are metadata. `*` is a wildcard.")


class Table:
    def __init__(self, conventions: Iterable[Convention]) -> None:
        self.kinds: dict[str, dict[str, Kind]] = {}
        """By key, in the order of rank, and by value in lower case."""
        self.keys: dict[Field, list[str]] = {}
        """In the order of rank."""
        self.fields: dict[str, list[Field]] = {}
        """By key."""
        metadata, payload = list[str](), list[str]()
        for convention in sorted(conventions, key=lambda convention: convention.rank):
            for key, kinds in convention.kinds.items():
                named = {value.lower(): kind for kind, values in kinds.items() for value in values}
                self.kinds[key] = named | self.kinds.get(key, {})
                metadata.append(key)
            for field, keys in convention.fields.items():
                for key in keys:
                    self.keys.setdefault(field, []).append(key)
                    self.fields.setdefault(key, []).append(field)
                    is_metadata = field in get_args(MetadataField) and key not in convention.payload
                    (metadata if is_metadata else payload).append(key)
            metadata += convention.metadata
            payload += convention.payload
        self.metadata, self.payload = tuple(metadata), tuple(payload)

    def first(self, attributes: Mapping[str, Any], *fields: Field) -> Any:
        """The value of the best key of the first of these fields that the attributes have, or None."""
        values = (attributes.get(key) for field in fields for key in self.keys.get(field, ()))
        return next((value for value in values if value not in (None, "")), None)


def without_indexes(key: str) -> str:
    return _INDEX.sub(".N.", key)


CONVENTIONS: list[Convention] = discover(known, "CONVENTION")
TABLE = Table(CONVENTIONS)
