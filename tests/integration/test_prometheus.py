"""The shipped alerting rules, with the real promtool and a real gateway."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.otelcol import CACHE
from tests.support.webhook import Hook

ROOT = Path(__file__).parents[2]
RULES_FILE = ROOT / "deploy" / "prometheus" / "rules.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]}

# A value a minute, for half an hour. A counter that is quiet rose long ago, and then began again with its process.
RISES, QUIET = "0x25 1x4", "0 3x19 0x9"
CASES = {  # the severity, a series, values that fire, and values that do not
    "SpanwardOrphanedSideEffects": ("medium", "orphaned_side_effect_count{}", "0x29 1", "1x29 0"),
    "SpanwardRollbacksFailing": ("medium", "rollback_failure_rate{}", "0.051x30", "0.05x30"),
    "SpanwardBranchCleanupSkipped": ("medium", "branch_switch_without_cleanup_rate{}", "0.101x30", "0.1x30"),
    "SpanwardBranchLeftEffects": ("high", 'spanward_findings_total{name="branch_without_cleanup"}', RISES, QUIET),
    "SpanwardStrandedAction": ("high", 'spanward_findings_total{name="stranded_action"}', RISES, QUIET),
    "SpanwardEscalation": ("high", "spanward_escalations_total{}", RISES, QUIET),
    "SpanwardBreakerTripped": ("medium", 'spanward_trips_total{mode="enforce",rule="turns"}', RISES, QUIET),
    "SpanwardAbortUnheard": ("high", "spanward_unheard_aborts_total{}", RISES, QUIET),
    "SpanwardDown": ("high", 'up{job="spanward"}', "1x27 0x2", "1x28 0x1"),
    "SpanwardPushingBack": ("high", "spanward_pushing_back{}", "0x27 1 0 1", "0x29 1"),
    "SpanwardDestinationDown": ("medium", 'spanward_destination_up{destination="hot/local"}', "1x24 0x5", "1x25 0x4"),
    "SpanwardSpansRejected": ("medium", 'spanward_spans_rejected_total{destination="hot/local"}', RISES, QUIET),
    "SpanwardSpansDropped": ("high", 'spanward_spans_dropped_total{destination="hot/local"}', RISES, QUIET),
    "SpanwardWebhookStuck": ("high", 'spanward_backlog_bytes{destination="alerts/webhook"}', "0x19 9x10", "0x25 9x4"),
    "SpanwardSpoolTight": ("low", "spanward_payloads_given_up_total{}", RISES, QUIET),
    "SpanwardScrubberRestarting": ("medium", "spanward_scrubber_restarts_total{}", RISES, QUIET),
    "SpanwardProxyGaps": ("medium", 'spanward_proxy_gaps_total{gap="unchecked"}', RISES, QUIET),
    "SpanwardPolicyRefused": ("medium", 'spanward_policy_reloads_total{outcome="refused"}', RISES, QUIET),
}
HARMLESS = [
    'spanward_findings_total{name="context_growth"}',
    'spanward_trips_total{mode="observe",rule="turns"}',
    'spanward_trips_total{mode="enforce",rule="manual"}',
    'spanward_backlog_bytes{destination="hot/local"}',
    'spanward_policy_reloads_total{outcome="applied"}',
]
IS_UP = {'up{job="spanward"}': "1x30"}


@pytest.fixture(scope="module")
def promtool():
    """The installed one, or else Debian's, unpacked into the cache. That needs no root and changes nothing else."""
    program = Path(shutil.which("promtool") or CACHE / "promtool")
    if not program.exists():
        assert shutil.which("apt-get"), "These tests need promtool, or apt-get to download it."
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "lists", "partial").mkdir(parents=True)
            apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
            subprocess.run([*apt, "update"], check=True)
            if subprocess.run([*apt, "download", "promtool"], cwd=folder).returncode:  # its own package since Debian 13
                subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "--extract", next(Path(folder).glob("*.deb")), folder], check=True)
            Path(folder, "usr", "bin", "promtool").replace(program)

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def expect(promtool, tmp_path):
    """Asserts that these series end with just these alerts firing, each given with its severity."""

    def run(series, **firing):
        samples = [{"labels": f'{{alertname="{name}", severity="{to}"}}', "value": 1} for name, to in firing.items()]
        query = 'count by (alertname, severity) (ALERTS{alertstate="firing"})'
        case = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": samples}],
        }
        (file := tmp_path / "case.yaml").write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": [case]}))
        promtool("test", "rules", file)

    return run


def test_the_rules_are_valid(promtool):
    assert f"{len(CASES)} rules found" in promtool("check", "rules", RULES_FILE)


@pytest.mark.parametrize("alert", RULES)
def test_a_rule_fires_and_stays_quiet_at_a_near_miss(expect, alert):
    severity, series, firing, quiet = CASES[alert]
    expect(IS_UP | {series: firing}, **{alert: severity})
    expect(IS_UP | {series: quiet})


def test_other_series_of_the_same_metrics_fire_nothing(expect):
    expect(IS_UP | dict.fromkeys(HARMLESS, "1+1x30"))


def test_a_gateway_that_is_not_scraped_at_all_counts_as_down(expect):
    expect({'up{job="other"}': "1x30"}, SpanwardDown="high")


@pytest.mark.parametrize("alert", RULES)
def test_a_rule_links_to_its_advice(alert):
    sections = (ROOT / "docs" / "operate" / "alerts.md").read_text().split("\n### ")
    by_anchor = {section.partition("\n")[0].lower().replace(" ", "-"): section for section in sections}
    assert alert in by_anchor[RULES[alert]["annotations"]["runbook_url"].split("#")[1]]


def test_a_new_gateway_serves_every_series_that_the_rules_and_their_cases_name(serve, new_backend):
    """From its start, or `increase` would miss the first rise."""
    gateway = serve({"alerts": {"webhooks": new_backend(Hook).settings()}})
    families = text_string_to_metric_families(gateway.fetch(f"{gateway.admin}/metrics")[1].decode())
    served = [(sample.name, sample.labels.items()) for family in families for sample in family.samples]
    for alert, (_, series, *_) in CASES.items():
        metric, labels = series.partition("{")[0], dict(re.findall(r'(\w+)="(.*?)"', series))
        named = set(re.findall(r"\b[a-z_]{2,}\b(?!\()", re.sub(r"\{.*?\}", "", RULES[alert]["expr"]))) - {"or"}
        assert named == {metric}
        assert metric == "up" or any(name == metric and labels.items() <= its for name, its in served), series
