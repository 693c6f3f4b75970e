import json
import socket

import pytest

from spanward_processors.base.validation import Validator
from tests.recordings import recordings
from tests.support.spans import PAYLOAD, logs, model, new_trace, root, tool
from tests.support.world import World

ORDER = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "code": {"pattern": "^[A-Z]+$"}},
    "required": ["id"],
    "additionalProperties": False,
}
DRAFT = "https://json-schema.org/draft/2020-12/schema"
DEFINITIONS = {"gen_ai.tool.definitions": json.dumps([{"name": "search", "parameters": ORDER}])}


def with_schemas(**settings):
    return World(findings={"schemas": settings})


@pytest.mark.parametrize(
    ("arguments", "result", "broken"),
    [
        ({"id": 7, "code": "AB"}, '{"id": 7}', None),
        (None, "{'id': 7}", None),
        (None, '{"id": 7, "code": "cut o', None),
        ("a sole argument, recorded bare", "__REDACTED__", None),
        ({"id": "private"}, None, ("arguments", "#/properties/id/type")),
        ({"code": "AB"}, None, ("arguments", "#/required/id")),
        ({"id": 7, "private": 1}, None, ("arguments", "#/additionalProperties")),
        ({"id": 7}, '{"id": 7, "code": "private"}', ("result", "#/properties/code/pattern")),
        ({"id": 7}, "<html>private</html>", ("result", "#/type")),
    ],
)
def test_a_call_is_held_to_the_policys_schema_and_no_value_is_quoted(trace, arguments, result, broken):
    world = with_schemas(tools={"search": {"arguments": ORDER, "result": ORDER}})
    world.send(tool(trace, 2, arguments, result), tool(trace, 3, {}, tool_name="other"))
    assert bool(world.hot.requests) == bool(broken)
    world.send(root(trace))
    world.settle()
    assert [(one["part"], one["rule"]) for one in world.findings(trace).values()] == [broken] * bool(broken)
    assert "private" not in world.cold


@pytest.mark.parametrize("from_traces", [True, False])
def test_a_definition_may_come_after_the_call(trace, from_traces):
    world = with_schemas(from_traces=from_traces)
    world.send(tool(trace, 2, {"id": "7"}))
    world.restart()
    world.send(root(trace, DEFINITIONS))
    world.settle()
    assert list(world.findings(trace)) == ["schema_violation"] * from_traces


def test_the_definitions_that_real_frameworks_record_are_used():
    world, frameworks = with_schemas(from_traces=True), {}
    for recording in recordings():
        if recording.scenario == "ok":
            for request in recording.requests():
                # The schema now asks for a number, which takes as many bytes to say.
                request.ParseFromString(request.SerializeToString().replace(b'"string"', b'"number"'))
                world.send(request)
                for group in getattr(request, "resource_spans", []):
                    frameworks[recording.framework] = group.scope_spans[0].spans[0].trace_id
    world.settle()
    unchecked = [name for name, trace in frameworks.items() if not world.findings(trace)]
    assert unchecked == ["autogen", "langgraph_openinference"]  # no definitions; and only bare, sole arguments


def test_a_withheld_payload_leaves_in_no_span_or_log_and_no_span_is_lost(trace):
    world = with_schemas(tools={"search": {"result": ORDER}}, on_violation="withhold")
    result = json.dumps({"note": "malformed words"})
    world.send(logs(trace, result))
    world.send(logs(trace, "an innocent record"))
    repeating = model(trace, 5, attributes={"gen_ai.output.messages": json.dumps([result])})
    world.send(model(trace, 2), tool(trace, 3, {"q": PAYLOAD}, result), tool(trace, 4, {"q": PAYLOAD}, '{"id": 1}'))
    world.restart()
    world.send(repeating, root(trace))
    world.settle()
    assert (world.hot.numbers(trace), world.hot.in_full(trace)) == ([1, 2, 3, 4, 5], [2, 4])
    assert ("malformed" in world.hot, "innocent" in world.hot, "payload_withheld" in world.hot) == (False, True, True)


def doubling(keyword):
    levels = {f"n{level}": {keyword: [{"$ref": f"#/$defs/n{level + 1}"}] * 2} for level in range(60)}
    last = {"type": "string" if keyword == "anyOf" else "object"}
    return {"$defs": levels | {"n60": last}, "$ref": "#/$defs/n0"}


@pytest.mark.parametrize(
    "schema",
    [
        doubling("allOf"),
        doubling("anyOf"),
        {"$defs": doubling("anyOf")["$defs"], "allOf": [{"$schema": DRAFT, "$ref": "#/$defs/n0"}]},
        {"$ref": "#"},
        {"properties": {"text": {"not": {"pattern": "^(a+)+$"}}}},
        {"patternProperties": {"^(a+)+$": False}, "additionalProperties": {}},
        {"required": True, "type": "THING"},
    ],
)
def test_a_hostile_or_broken_schema_ends_with_no_verdict(schema):
    assert Validator(schema).broken_rule({"text": "a" * 80 + "!", "a" * 80 + "!": 1}, 1000)[0] == ""


def test_geminis_types_are_understood():
    schema = {"type": "OBJECT", "properties": {"id": {"type": "INTEGER"}}}
    assert [Validator(schema).broken_rule({"id": one}, 100)[0] for one in (7, "7")] == ["", "#/properties/id/type"]


def test_a_costly_schema_is_paid_for_only_a_few_times_in_one_request(trace, monkeypatch):
    world, checks = with_schemas(from_traces=True, tools={"own": {"arguments": ORDER}}), []
    monkeypatch.setattr(Validator, "broken_rule", lambda _, value, steps: checks.append(value) or ("", steps))
    calls = [tool(trace, number, {"text": "a" * 3000}) for number in range(2, 50)]
    world.send(root(trace, DEFINITIONS), *calls, tool(trace, 50, {"id": 1}, tool_name="own"))
    assert (len(checks), checks[-1]) == (5, {"id": 1})


def test_the_runs_of_one_request_share_an_allowance(monkeypatch):
    world, checks = with_schemas(from_traces=True), []
    monkeypatch.setattr(Validator, "broken_rule", lambda _, value, steps: checks.append(value) or ("", steps))
    for runs in (40, 1):
        traces = [new_trace() for _ in range(runs)]
        world.send(*(root(one, DEFINITIONS) for one in traces), *(tool(one, 2, {"text": "a" * 3000}) for one in traces))
    assert len(checks) == 20 + 1


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert Validator({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}).broken_rule({}, 1000)[0] == ""
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [({"type": "text"}, "not a JSON Schema"), ({"$ref": "other.json"}, "not supported"), ({"pattern": "(?=a)"}, "RE2")],
)
def test_a_schema_in_the_policy_must_be_usable(schema, complaint):
    with pytest.raises(ValueError, match=complaint):
        with_schemas(tools={"search": {"arguments": schema}})
