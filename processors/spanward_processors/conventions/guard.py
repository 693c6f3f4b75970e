"""Reads the spans of the guard."""

from collections.abc import Mapping
from typing import Any

import msgspec

from spanward_processors.conventions.info import GuardSpan, SpanInfo
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.values import value_of

FIELDS = {
    f"spanward.{key}": field
    for key, field in {
        "effect.run": "run", "effect.number": "number", "effect.name": "tool", "effect.key": "key",
        "effect.effect": "effect", "effect.idempotent": "idempotent", "effect.reversibility": "reversibility",
        "effect.timing": "timing", "effect.state": "state", "effect.landed": "landed",
        "escalation.run": "run", "escalation.phase": "phase",
        "branch.name": "branch", "branch.outcome": "outcome", "branch.left": "left",
        "identity.bound": "is_bound", "identity.acts_as": "acts_as",
        "state.id": "document", "state.outcome": "outcome", "state.version": "version",
        "state.read_version": "read_version",
        "lock.id": "lock", "lock.token": "token", "lock.outcome": "outcome",
    }.items()
}  # fmt: skip
"""Of `GuardSpan`, by attribute."""


def read(info: SpanInfo, attributes: Mapping[str, bytes]) -> GuardSpan | None:
    """None for a span that is not the guard's, or whose values are of the wrong types."""
    if not info.name.startswith("spanward."):
        return None
    said = {FIELDS[key]: _bounded(value_of(pair)) for key, pair in attributes.items() if key in FIELDS}
    place = {"span_id": info.span_id, "parent_id": info.parent_id, "start": info.start, "end": info.end}
    try:
        kind = info.name[:LONGEST_NAME].removeprefix("spanward.")
        return msgspec.convert(said | place | {"kind": kind}, GuardSpan, strict=False)
    except msgspec.ValidationError:
        return None


def _bounded(value: Any) -> Any:
    return value[:LONGEST_NAME] if isinstance(value, str) else value
