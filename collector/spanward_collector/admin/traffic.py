"""The metrics of the agents' runs."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import attrgetter

from prometheus_client.core import HistogramMetricFamily, Metric

from spanward_collector.admin.families import counter, gauge
from spanward_collector.admin.labels import Rows
from spanward_processors.metering.series import SECONDS, Series
from spanward_processors.run.records import EffectCounts

_RUN, _MODEL, _TOOL = ("service", "agent"), ("service", "agent", "model"), ("service", "agent", "tool")
_BOUNDS = [*(str(float(bound)) for bound in SECONDS), "+Inf"]
_OUTCOMES: dict[str, Callable[[Series], float]] = {
    "ok": lambda series: series.count - series.failures - series.aborts,
    "error": attrgetter("failures"),
    "aborted": attrgetter("aborts"),
}


def traffic(runs: Rows, models: Rows, tools: Rows, currency: str) -> Iterator[Metric]:
    outcomes = {(*key, name): of(series) for key, series in runs.items() for name, of in _OUTCOMES.items()}
    yield counter("agent_runs", "Runs of agents.", outcomes, *_RUN, "outcome")
    yield _durations("agent_run", "The length of runs.", runs, _RUN)

    tokens = {
        (*key, kind): number
        for kind in ("input", "output")
        for key, number in _column(models, f"{kind}_tokens").items()
    }
    yield counter("turns", "Model calls that answered.", _column(models, "turns"), *_MODEL)
    yield counter("tokens", "Tokens used.", tokens, *_MODEL, "type")
    costs = {(*key, currency): series.cost for key, series in models.items() if series.priced_tokens}
    yield counter("cost", "Of the calls whose cost is known.", costs, *_MODEL, "currency")
    yield counter("unpriced_tokens", "Tokens whose cost is unknown.", _column(models, "unpriced_tokens"), *_MODEL)
    yield counter("model_failures", "Model calls that did not answer.", _column(models, "failures"), *_MODEL)
    yield _durations("model", "The length of model calls.", models, _MODEL)

    yield counter("tool_calls", "Tool calls, failed ones included.", _column(tools, "count"), *_TOOL)
    yield counter("tool_failures", "Tool calls that failed.", _column(tools, "failures"), *_TOOL)
    yield _durations("tool", "The length of tool calls.", tools, _TOOL)


def side_effects(total: EffectCounts, recent: EffectCounts) -> Iterator[Metric]:
    failed = recent.failed_rollbacks / max(recent.rollbacks, recent.failed_rollbacks, 1)
    unclean = recent.unclean_switches / max(recent.switches, 1)
    yield gauge("orphaned_side_effect_count", "Effects left behind in the last hour.", recent.orphaned, prefix="")
    yield gauge("rollback_failure_rate", "The share of the last hour's rollbacks that failed.", failed, prefix="")
    meaning = "The share of the last hour's abandoned branches that left an effect."
    yield gauge("branch_switch_without_cleanup_rate", meaning, unclean, prefix="")
    yield counter("orphaned_side_effects", "Effects left behind.", total.orphaned)
    yield counter("rollbacks", "Effects whose undo was tried.", total.rollbacks)
    yield counter("rollback_failures", "Effects whose undo failed for good.", total.failed_rollbacks)
    yield counter("branch_switches", "Branches abandoned.", total.switches)
    yield counter("branch_switches_without_cleanup", "Abandoned branches that left an effect.", total.unclean_switches)


def _column(rows: Rows, name: str) -> dict[tuple[str, ...], float]:
    return {key: getattr(series, name) for key, series in rows.items()}


def _durations(name: str, meaning: str, rows: Rows, labels: tuple[str, ...]) -> Metric:
    family = HistogramMetricFamily(f"spanward_{name}_duration_seconds", meaning, labels=labels)
    for key, series in rows.items():
        family.add_metric(key, list(zip(_BOUNDS, accumulate(series.buckets), strict=True)), series.nanoseconds / 1e9)
    return family
