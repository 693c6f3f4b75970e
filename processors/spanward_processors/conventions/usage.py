"""A call's tokens and cost. Input includes the cache, and output includes reasoning, however they were reported."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from spanward_processors.base.effort import spend
from spanward_processors.conventions.attributes import Found
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import NO_USAGE, Usage
from spanward_processors.otlp.values import as_count, count, decoded, from_repr, structured, value_of

_COUNTS: tuple[Field, ...] = (
    "input_tokens", "uncached_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
    "total_tokens",
)  # fmt: skip
_BEYOND_INPUT_AND_OUTPUT = frozenset({*_COUNTS, "usage", "cost"} - {"input_tokens", "output_tokens"})
_NAMES: tuple[tuple[Field, re.Pattern[str]], ...] = (
    ("cache_write_tokens", re.compile(r"cache(creation|write)(input)?(tokens?|tokencount)?$")),
    ("cached_tokens", re.compile(r"cache(d|read|dcontent|hit)(input)?(tokens?|tokencount)?$")),
    ("reasoning_tokens", re.compile(r"(reasoning|thoughts|thinking)(output)?(tokens?|tokencount)?$")),
    ("input_tokens", re.compile(r"^(input|prompt)(tokens?|tokencount)?$")),
    ("output_tokens", re.compile(r"^(output|completion|candidates)(tokens?|tokencount)?$")),
    ("total_tokens", re.compile(r"^total(tokens?|tokencount)?$")),
)
"""The names in providers' usage objects, in lower case and without `_`. An inner name follows its object's."""
_CACHE_TIER = re.compile(r"(cache_creation|ephemeral)_(5m|1h)")
_USAGE_KEYS = ("usage", "usage_metadata", "usageMetadata", "token_usage")
_DEEPEST, _MOST_COST = 5, 1e6


def usage_of(found: Found) -> Usage:
    if _BEYOND_INPUT_AND_OUTPUT.isdisjoint(found):  # as in most spans
        read, written = count(found.get("input_tokens")), count(found.get("output_tokens"))
        return Usage(read, written) if read or written else NO_USAGE
    counts = {field: count(found[field]) for field in _COUNTS if field in found}
    if "usage" in found:
        counts = counts_in(from_repr(structured(found["usage"]))) | {key: n for key, n in counts.items() if n}
    return _completed(counts, cost_in(value_of(found["cost"])) if "cost" in found else None)


def usage_in_response(response: Any, depth: int = _DEEPEST) -> tuple[Usage, str]:
    """For spans that have it only inside the provider's response. Also returns the model that is named beside it."""
    spend(1)
    if isinstance(response, dict):
        for key in _USAGE_KEYS:
            if (usage := _completed(counts_in(response.get(key)), None)) != NO_USAGE:
                return usage, model if isinstance(model := response.get("model"), str) else ""
    inside = (
        list(response.values())[:20] if isinstance(response, dict) else response[-1:] if type(response) is list else []
    )
    usages = (usage_in_response(one, depth - 1) for one in inside if depth and isinstance(one, dict | list))
    return next((found for found in usages if found[0] != NO_USAGE), (NO_USAGE, ""))


def _completed(counts: Mapping[Field, int], cost: float | None) -> Usage:
    """Adds the cache and the reasoning where the figures show that they were left out, and only there."""
    read, written, total = counts.get("input_tokens", 0), counts.get("output_tokens", 0), counts.get("total_tokens", 0)
    cached, reasoning = counts.get("cached_tokens", 0), counts.get("reasoning_tokens", 0)
    cache = cached + (cache_writes := counts.get("cache_write_tokens", 0))
    if not read:
        read = counts["uncached_tokens"] + cache if "uncached_tokens" in counts else max(total - written, cache)
    elif cache > read or total - read - written >= cache > 0 != total - read - written - reasoning:
        read += cache
    if reasoning > written:
        written += reasoning
    elif written and total > read + written:
        written = total - read
    if not (read or written):
        return NO_USAGE
    return Usage(read, written, cached, cost or 0, 0 if cost is None else read + written, cache_writes)


def counts_in(usage: Any) -> dict[Field, int]:
    counts: dict[Field, int] = {}
    tiers: dict[str, int] = {}
    for name, value in _leaves(usage) if isinstance(usage, dict) else ():
        if (field := _field_named(name[:100])) and (number := as_count(value)) > counts.get(field, 0):
            counts[field] = number
        elif not field and (tier := _CACHE_TIER.search(name[:100])):
            tiers[tier[2]] = as_count(value)
    if tiers:  # Anthropic's writes by lifetime, which some report in place of their sum
        counts["cache_write_tokens"] = max(counts.get("cache_write_tokens", 0), sum(tiers.values()))
    return counts


def _leaves(usage: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    spend(len(usage) / 4)
    for name, value in usage.items():
        if isinstance(value, dict):
            spend(len(value) / 4)
            yield from ((f"{name}{inner}", number) for inner, number in value.items())
        else:
            yield str(name), value


@lru_cache(maxsize=256)
def _field_named(name: str) -> Field | None:
    return next((field for field, pattern in _NAMES if pattern.search(name.lower().replace("_", ""))), None)


def cost_in(reported: Any) -> float | None:
    """From a number, or from an object of costs."""
    if isinstance(reported := decoded(reported), dict):
        parts = [cost for cost in reported.values() if isinstance(cost, int | float)]
        reported = reported.get("total", reported.get("total_cost", sum(parts) if parts else None))
    try:
        return cost if 0 <= (cost := float(reported)) < _MOST_COST else None
    except (TypeError, ValueError, OverflowError):
        return None
