"""Why a run is kept, and how much of it."""

from collections.abc import Collection
from enum import IntEnum


class Verdict(IntEnum):
    """Only ever rises, because reasons are only ever added."""

    METADATA = 0
    FULL = 1
    VIOLATION = 2


BREAKER, GUARDRAIL, ERROR, WOULD_ABORT, SAMPLED = "breaker", "guardrail", "error", "would_abort", "sampled"
_RANKS = {BREAKER: 0, GUARDRAIL: 1, ERROR: 2, WOULD_ABORT: 3, SAMPLED: 5}
_RANK_OF_A_KEEP_RULE = 4
BUILT_IN_REASONS = frozenset(_RANKS)


def verdict(reasons: Collection[str]) -> Verdict:
    if BREAKER in reasons or GUARDRAIL in reasons:
        return Verdict.VIOLATION
    return Verdict.FULL if reasons else Verdict.METADATA


def gravest_first(reasons: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(reasons, key=lambda reason: (_RANKS.get(reason, _RANK_OF_A_KEEP_RULE), reason)))
