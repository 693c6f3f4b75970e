"""Numbers and names as they stand in a sentence."""

from collections.abc import Iterable

_MOST_NAMED = 3


def listed(names: Iterable[str]) -> str:
    """The first few, each once, for a sentence."""
    distinct = list(dict.fromkeys(names))
    shown = distinct[:_MOST_NAMED] + [f"{len(distinct) - _MOST_NAMED} more"] * (len(distinct) > _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
