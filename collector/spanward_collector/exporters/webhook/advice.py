"""What each alert is called, what to do about it, and where the manual says more."""

from typing import NamedTuple

from spanward_collector.exporters.webhook.alert import Group, Kind
from spanward_processors.pools.settings import SPEND_RULE


class Advice(NamedTuple):
    title: str
    sentence: str
    page: str


_BY_KIND = {
    Kind.ABORT: Advice(
        "The breaker stopped a run: {name}",
        "Open the run to see what it spent its budget on; if that was sound, raise the budget or use `spanward lift`.",
        "alerts#a-run-was-stopped",
    ),
    Kind.WOULD_ABORT: Advice(
        "The breaker would have stopped a run: {name}",
        "The budget only observes, so the run went on: check that it deserved stopping before you enforce the budget.",
        "alerts#a-run-would-have-been-stopped",
    ),
    Kind.CAP_NEAR: Advice(
        "A cap is nearly used up",
        "See who is spending with `spanward caps`, and raise the cap if the work is sound.",
        "alerts#a-cap-is-near",
    ),
    Kind.ESCALATION: Advice(
        "A run needs a person: {name}",
        "Read its record with `spanward-guard show`, see what still stands in the real system, and settle that.",
        "alerts#a-run-needs-a-person",
    ),
    Kind.FINDING: Advice(
        "Finding: {name}", "Open the run and read the spans that the finding names.", "findings#{name}"
    ),
    Kind.WITHHELD: Advice(
        "An alert could not be scrubbed",
        "The run tripped, escalated or had a finding, and the scrubber withheld which: read the gateway's log.",
        "alerts#an-alert-was-withheld",
    ),
    Kind.TEST: Advice("A test of this webhook", "Nothing is wrong, and nothing needs doing.", "alerts#try-it"),
}


_BY_FINDING = {
    "schema_violation": "Compare the call with the tool's schema, and mend the schema, the prompt or the tool.",
    "branch_without_cleanup": "Undo what the abandoned branch left standing, and give its tools an undo.",
    "orphaned_effect": "Check whether the effect still stands, and undo or accept it.",
    "failed_rollback": "Mend what made the undo fail, and then try it again with `spanward-guard retry`.",
    "stranded_action": "It cannot be undone, so tell whoever it touched; then make that tool wait for the commit.",
    "blind_retry": "Look for a duplicate of the write, and give the tool a probe or an idempotency key.",
    "acted_as_service": "Check what the call could reach, and have that tool use the user's own token.",
    "lost_update": "Check the value that was overwritten, and have its writers name the version that they read.",
    "expired_lock": "Check what was written after the lease ran out, and lengthen the lease or shorten the work.",
    "context_growth": "Find the result that swells the context, and trim or summarise it.",
    "slow_guardrail": "Run that guardrail on fewer hops, or in the background.",
    "rate_limit_burst": "Slow the run that used most, or raise the deployment's quota.",
    "model_changed": "Check that the change was meant, and compare the two models with `spanward gate`.",
}


def advice_for(group: Group) -> Advice:
    title, sentence, page = _BY_KIND[group.kind]
    if group.kind is Kind.ABORT and group.name == SPEND_RULE:
        sentence = "See who is spending with `spanward caps`; if that is sound, raise the cap or lift it with `--lift`."
    if group.kind is Kind.FINDING:
        sentence = _BY_FINDING.get(group.name, sentence)
    return Advice(title.format(name=group.name), sentence, page.format(name=group.name))
