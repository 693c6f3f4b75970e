"""Turns stored values into those of the API's JSON."""

from datetime import UTC, datetime
from typing import Any

from spanward_processors.otlp.values import as_text

Json = dict[str, Any]


def timestamp(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def number(value: Any) -> float:
    """A scrub rule can turn any attribute into a marker."""
    return value if isinstance(value, int | float) else 0


def names(value: Any) -> list[str]:
    return list(map(as_text, value)) if isinstance(value, list) else []


def shortened(value: Any, longest: int) -> str:
    try:
        text = as_text(value)
    except TypeError:  # JSON is read to a greater depth than it is written
        return "(nested too deeply to be laid out; the span's attributes have it)"
    return text if len(text) <= longest else f"{text[:longest]}… ({len(text) - longest:,} more characters)"


def telling_name(name: str) -> str:
    """The guard gives every run's span the same name."""
    return "" if name.startswith("spanward.") else name
