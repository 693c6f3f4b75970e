"""Why a run is kept in full, and for how long the spool keeps it once it has settled."""

from spanward_processors.run.records import Totals
from spanward_processors.run.spool import Retention
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import ERROR, GUARDRAIL, SAMPLED
from spanward_processors.sampling.settings import SamplingSettings


def update_reasons(run: Run, sampling: SamplingSettings) -> None:
    tally = run.tally
    if tally.failed:
        run.reasons |= {ERROR}
    if tally.guardrail:
        run.reasons |= {GUARDRAIL}
    for rule in sampling.keep:
        if (
            rule.when.holds(tally.outcomes)
            and (rule.slower_than is None or tally.seconds > rule.slower_than)
            and (rule.tokens_above is None or _tokens(run) > rule.tokens_above)
        ):
            run.reasons |= {rule.name}


def written_threshold(run: Run, sampling: SamplingSettings) -> int:
    """For the trace state of a run that stands for others. Zero is none."""
    if sampling.hash_ids:
        return 0
    return sampling.threshold if run.rate_threshold is None else run.rate_threshold


def retention_of(run: Run, sampling: SamplingSettings, now: float) -> Retention:
    if run.is_untraced:
        return Retention(now)
    is_success, decision = run.reasons <= {SAMPLED}, None
    if not (is_success and run.has_root):
        spent = run.tally.spending.totals()
        if spent != Totals() or run.tally.spending.reservations or not is_success:
            decision = run.decision(spent, now)
    return Retention(now + sampling.late_window, is_success, decision)


def _tokens(run: Run) -> int:
    spent = run.tally.spending.totals(conclusive=run.has_root or not run.is_open)
    return run.tally.before_lift.tokens + spent.tokens
