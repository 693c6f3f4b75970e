"""The manual names what the code has."""

import re
from unittest.mock import MagicMock

import jsonschema
import pytest
import yaml

from spanward_collector.admin.metrics import Metrics
from spanward_collector.proxy.receiver import Proxy
from spanward_processors.metering.meter import Meter
from tests.docs.pages import ROOT
from tools.reference import generated
from tools.schema import policy_schema


def test_the_reference_and_the_schema_are_those_of_the_settings():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], "Run `make docs`."


@pytest.mark.parametrize("path", [*sorted((ROOT / "policies").glob("*.yaml")), ROOT / "deploy" / "policy.yaml"])
def test_the_schema_takes_the_shipped_policies(path):
    assert jsonschema.Draft202012Validator(policy_schema()).is_valid(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("policy", "is_valid"),
    [
        ("sampling: {keep_successes: 10%, settle_after: 1m30s, hash_ids: '${env:HASH}'}", True),
        ("budgets: {when: {service: shop}, turns: null, tokens: '50,000'}", True),
        ("limits: {disk: 2GB}", True),
        ("sampling: {settle_after: soon}", False),
        ("budgets: [{mode: watch}]", False),
        ("budget: []", False),
    ],
)
def test_the_schema_takes_values_as_people_write_them(policy, is_valid):
    assert jsonschema.Draft202012Validator(policy_schema()).is_valid(yaml.safe_load(policy)) == is_valid


def test_the_documented_metrics_are_the_gateways():
    ingress = MagicMock(**{"gateway.pipeline.meter": Meter()})
    exposed = {
        family.name + "_total" * (family.type == "counter")
        for family in Metrics(ingress, Proxy(ingress.dispatcher)).collect()
    }
    section = (ROOT / "docs" / "operate" / "alerts.md").read_text().partition("\n## Metrics\n")[2]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == exposed


def test_every_azure_query_is_listed():
    listed = re.findall(r"^\| `(.*\.kql)`", (ROOT / "docs" / "guide" / "backends.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in (ROOT / "deploy" / "azure").rglob("*.kql"))
