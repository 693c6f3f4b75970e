"""Why a run is kept, and how much of it."""

from collections.abc import Collection
from enum import IntEnum


class Verdict(IntEnum):
    """Only ever rises, because reasons are only ever added."""

    METADATA = 0
    FULL = 1
    VIOLATION = 2


BREAKER, ESCALATION, GUARDRAIL = "breaker", "escalation", "guardrail"
ERROR, WOULD_ABORT, SAMPLED = "error", "would_abort", "sampled"
VIOLATIONS = frozenset({BREAKER, ESCALATION, GUARDRAIL})
_RANKS = {BREAKER: 0, ESCALATION: 1, GUARDRAIL: 2, ERROR: 3, WOULD_ABORT: 4, SAMPLED: 6}
_RANK_OF_A_KEEP_RULE = 5
BUILT_IN_REASONS = frozenset(_RANKS)


def verdict_of(reasons: Collection[str]) -> Verdict:
    if not reasons:
        return Verdict.METADATA
    return Verdict.FULL if VIOLATIONS.isdisjoint(reasons) else Verdict.VIOLATION


def gravest_first(reasons: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(reasons, key=_rank))


def _rank(reason: str) -> tuple[int, str]:
    return _RANKS.get(reason, _RANK_OF_A_KEEP_RULE), reason
