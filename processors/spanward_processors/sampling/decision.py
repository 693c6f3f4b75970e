"""What a run's tally earns it: its reasons to be kept, and its rest in the spool."""

from spanward_processors.policy import Policy
from spanward_processors.run.records import Totals
from spanward_processors.run.spool import Retention
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import ERROR, GUARDRAIL, SAMPLED


def update_reasons(run: Run, policy: Policy) -> None:
    tally = run.tally
    if tally.failed:
        run.reasons.add(ERROR)
    if tally.guardrail:
        run.reasons.add(GUARDRAIL)
    for rule in policy.sampling.keep:
        if (
            rule.when.holds(tally.outcomes)
            and (rule.slower_than is None or tally.seconds > rule.slower_than)
            and (rule.tokens_above is None or _tokens(run, policy) > rule.tokens_above)
        ):
            run.reasons.add(rule.name)


def retention_of(run: Run, policy: Policy, now: float) -> Retention:
    if run.is_untraced:
        return Retention(now)
    is_success, decision = run.reasons <= {SAMPLED}, None
    if not (is_success and run.has_root):
        spent = run.tally.spending.totals(policy.prices)
        if spent != Totals() or run.tally.spending.reservations or not is_success:
            decision = run.decision(spent, now)
    return Retention(now + policy.sampling.late_window, is_success, decision)


def _tokens(run: Run, policy: Policy) -> int:
    spent = run.tally.spending.totals(policy.prices, conclusive=run.has_root or not run.is_open)
    return run.tally.before_lift.tokens + spent.tokens
