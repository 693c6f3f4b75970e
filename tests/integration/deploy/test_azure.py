"""The queries with Microsoft's Kusto parser, and the alert rule with the Bicep compiler. Neither is run."""

import json
import os
import re

import pytest

from spanward_collector.exporters.backends.application_insights.envelopes import envelope_of
from spanward_collector.exporters.backends.application_insights.items import items_in
from spanward_collector.exporters.backends.application_insights.weights import Weights
from tests.integration.deploy.validators import DEPLOY, HERE, conda_program, node_modules, run
from tests.support.chunks import chunks_of
from tests.support.spans import new_trace, root, turns
from tests.support.world import World

QUERIES = {file.name: file.read_text() for file in (DEPLOY / "azure").glob("*.kql")}
RULE = DEPLOY / "azure" / "breaker-alert.bicep"

SHARED = (
    "timestamp: datetime, itemType: string, itemCount: int, operation_Id: string, operation_ParentId: string, "
    "cloud_RoleName: string, customDimensions: dynamic"
)
CALL = "id: string, name: string, success: string, duration: real"
TABLES = {
    "requests": f"({SHARED}, {CALL})",
    "dependencies": f"({SHARED}, {CALL})",
    "exceptions": f"({SHARED}, message: string, outerMessage: string)",
    "traces": f"({SHARED}, message: string)",
    "customEvents": f"({SHARED}, name: string)",
    "genAIContent": "(timestamp: datetime, operation_Id: string, id: string, toolCallResult: string)",
}


def compiled(file, home):
    """Its warnings, such as one for an unknown property, would come after the JSON and spoil it."""
    quiet = {"HOME": home, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
    prefix = (bicep := conda_program("bicep")).parents[1]
    environment = quiet | {"CONDA_PREFIX": prefix, "DOTNET_ROOT": prefix / "lib" / "dotnet", "DOTNET_LTTNG": "0"}
    return run(bicep, "build", "--stdout", "--no-restore", file, env=environment)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return json.loads(compiled(RULE, tmp_path_factory.mktemp("home")))


def test_the_rule_compiles_without_a_warning(template):
    [rule] = template["resources"]
    assert rule["type"] == "Microsoft.Insights/scheduledQueryRules"
    assert QUERIES["aborts.kql"] in template["variables"].values()


def test_the_queries_and_the_rules_are_valid(template):
    queries = QUERIES | {"rule": QUERIES["aborts.kql"] + template["variables"]["newAborts"]}
    given = json.dumps({"tables": TABLES, "queries": queries | {"wrong": "traces | project operationId"}})
    environment = os.environ | {"NODE_PATH": str(node_modules())}
    mistakes = json.loads(run("node", HERE / "node" / "check-kql.js", input=given, env=environment))
    assert "operationId" in mistakes.pop("wrong")[0]
    assert mistakes == {name: [] for name in queries}


def test_the_queries_read_what_the_gateway_writes():
    world, trace = World(), new_trace()
    world.send(*turns(trace, 9), root(trace, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}))
    world.settle()
    rows = [
        envelope_of(item, "", 0)["data"]["baseData"] for item in items_in(chunks_of(*world.cold.requests), Weights())
    ]
    for query, name in {"aborts.kql": "spanward.abort", "runs.kql": "spanward.summary"}.items():
        [row] = [one for one in rows if one.get("name") == name]
        assert f'name == "{name}"' in QUERIES[query]
        assert set(re.findall(r'customDimensions\["(.*?)"', QUERIES[query])) <= row["properties"].keys()
    assert "breaker" in json.loads(row["properties"]["spanward.reasons"])
