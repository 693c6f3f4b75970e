"""A guardrail that takes more than its share of a run's time."""

from collections.abc import Iterator
from operator import attrgetter

from spanward_processors.conventions.info import Check
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.findings.settings import SlowGuardrail
from spanward_processors.run.tally import Tally


def slow_guardrail(tally: Tally, settings: SlowGuardrail) -> Iterator[Evidence]:
    by_name: dict[str, list[Check]] = {}
    for check in sorted(tally.checks, key=attrgetter("start")):
        by_name.setdefault(check.name, []).append(check)
    checks = max(by_name.values(), key=_seconds)
    # What goes on after the root, such as a check in the background, keeps nobody waiting.
    end = tally.root_end if tally.root_end >= max(check.end for check in checks) else tally.end
    seconds, whole = _seconds(checks), (end - tally.start) / 1e9
    if whole > 0 and seconds >= settings.at_least and seconds > settings.share * whole:
        name, share = checks[0].name, min(seconds / whole, 1)
        message = f"The guardrail {name} took {seconds:.2f} s, which is {share:.0%} of the run."
        ids = [check.span_id for check in checks]
        yield Evidence("slow_guardrail", message, ids, {"guardrail": name, "share": round(share, 3)})


def _seconds(in_order: list[Check]) -> float:
    """Checks that run at the same time count once."""
    total = reached = 0
    for check in in_order:
        if check.start:
            total += max(check.end - max(check.start, reached), 0)
            reached = max(reached, check.end)
    return total / 1e9
