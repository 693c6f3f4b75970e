"""Scenarios as people write them: what they expect is checked, and each of their mistakes is named."""

import json
import random
from unittest import SkipTest

import pytest

from spanward_guard.testing import Harness, ScenarioError
from spanward_guard.testing.catalogue import Catalogue
from spanward_guard.testing.loading import read, validate
from spanward_guard.testing.parsing import as_yaml, parse
from tests.guard.harness.bank import STEPS, Bank

SCENARIO = {
    "steps": STEPS,
    "failing_step": "deposit",
    "failure": "timeout",
    "compensations": ["reverse", "open_account"],
    "assertions": [{"target": "ledger.total", "operator": "equals", "value": 100}],
}
WRONG = """\
sumary: a deposit times out
steps:
  - tool: open_acount
  - tool: deposit
    arguments:
      acount: x
      amount: plenty
      memo: {$result: 2}
failing_step: 3
failure: timout
compensations: [revers]
assertions:
  - {target: leger.total, operator: equal, value: 1}
  - {target: cards, operator: count}
  - {target: cards, operator: exists, operator: absent}
"""


@pytest.fixture
def harness(guard):
    return Bank(guard).harness


def loaded(source):
    return validate(source, read(source), Catalogue(dict.fromkeys(["open_account", "deposit", "reverse"]), ["ledger"]))


def test_a_scenario_passes_and_each_undo_is_also_made_to_fail(harness):
    assert harness.run(SCENARIO).trials[2:] == (
        "timeout at step 2",
        "timeout at step 2, and the undo of step 2 fails",
        "timeout at step 2, and the undo of step 1 fails",
    )


def test_the_order_of_compensations_is_checked(harness):
    report = harness.run(SCENARIO | {"compensations": ["open_account", "deposit"]}, check=False)
    assert list(map(str, report.problems)) == [
        "wrong_compensations: expected open_account, deposit; got deposit, open_account"
    ]


def test_each_operator_holds_and_fails(guard):
    @guard.tool(effect="read")
    def look(): ...

    state = {"users": {"ann@example.com": {"age": 30, "roles": {"b", "a"}, "boss": None}}, "log": ["x"]}
    ann = "users.ann@example.com"
    cases = [
        (f"{ann}.roles", "equals", ["b", "a"], ["a"]),
        (f"{ann}.boss", "equals", None, "bob"),
        ("log.0", "not_equals", "y", "x"),
        ("users", "contains", "ann@example.com", "bob"),
        ("log", "not_contains", "y", "x"),
        (f"{ann}.age", "greater_than", 29, 30),
        (f"{ann}.age", "less_than", 31, "many"),
        (f"{ann}.age", "at_least", 30, 31),
        (f"{ann}.age", "at_most", 30, 29),
        ("log", "count", 1, 0),
    ]
    true = [(target, operator, value) for target, operator, value, _ in cases]
    true += [(ann, "exists", None), ("users.bob", "absent", None), ("log", "unchanged", None)]
    false = [(target, operator, value) for target, operator, _, value in cases]
    false += [("log.1", "exists", None), (ann, "absent", None), ("users.bob", "not_contains", 1)]
    harness = Harness(tools=[look], state={name: lambda name=name: state[name] for name in state}, reset=dict)

    def report_on(assertions):
        written = [dict(zip(("target", "operator", "value"), one, strict=True)) for one in assertions]
        return harness.run({"steps": [{"tool": "look"}], "assertions": written}, check=False)

    assert report_on(true).problems == ()
    assert [one.message for one in report_on(true).needs_review] == [
        "`users.bob absent` holds only because that never exists"
    ]
    assert [one.kind for one in report_on(false).problems] == ["failed_assertion"] * len(false)


def test_every_mistake_is_named_with_its_line_and_the_nearest_spelling(harness, tmp_path):
    (tmp_path / "a.yaml").write_text(WRONG)
    with pytest.raises(ScenarioError) as raised:
        harness.run("a.yaml")
    assert str(raised.value).splitlines() == [
        "a.yaml:1: sumary: unknown key; did you mean summary?",
        "a.yaml:3: steps.1.tool: open_acount is not a registered tool; did you mean open_account?",
        "a.yaml:5: steps.2.arguments.account: is missing",
        "a.yaml:6: steps.2.arguments.acount: deposit has no such argument; did you mean account?",
        "a.yaml:7: steps.2.arguments.amount: Input should be a valid decimal",
        "a.yaml:8: steps.2.arguments.memo: $result must name an earlier step: there is no step 2; the last is 1",
        "a.yaml:9: failing_step: there is no step 3; the last is 2",
        "a.yaml:10: failure: timout is unknown; did you mean timeout?",
        "a.yaml:11: compensations.1: revers is neither a registered tool nor the undo of one; did you mean reverse?",
        "a.yaml:13: assertions.1.target: leger is not declared state; did you mean ledger?",
        "a.yaml:13: assertions.1.operator: equal is unknown; did you mean equals?",
        "a.yaml:14: assertions.2: count needs a value",
        "a.yaml:15: assertions.3.operator: is given twice",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", b"", "a.yaml:1: expected keys and values"),
        ("a.yaml", b"steps:\n\t- tool: x", "a.yaml:2: this is not YAML"),
        ("a.yaml", b"steps: !!python/name:os.getcwd", "a.yaml:1: this is not YAML"),
        ("a.yaml", b"a: 1\nsummary: caf\xe9", "a.yaml:2: this is not UTF-8"),
        ("a.yaml", b"a: &a [*a]", "nested too deeply"),
        ("a.yaml", b"#" * (2 << 20), "larger than a scenario may be"),
        ("a.json", b'{"steps": [],\n?}', "a.json:2: this is not JSON"),
        ("a.json", b'{\n\t"steps": []}', "a.json:2: steps: is empty"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ScenarioError, match=message):
        loaded(name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "write"), [("a.yml", as_yaml), ("a.JSON", lambda one: json.dumps(one, indent="\t"))])
def test_a_file_as_people_save_and_spell_it(tmp_path, name, write, encoding):
    text = write(SCENARIO).replace("failing_step", "Failing step").replace("timeout", "Time-out")
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert loaded(name) == loaded(SCENARIO)


def test_yaml_keeps_text_that_looks_like_something_else():
    words = ["NO", "01234", "12:30", "2026-01-02"]
    assert parse(f"[{', '.join(words)}, 1e3, true, ~]".encode(), is_json=False).value == [*words, 1000, True, None]
    assert parse(as_yaml([*words, "1e3", 1e20, ""]).encode(), is_json=False).value == [*words, "1e3", 1e20, ""]


def test_any_damage_to_a_scenario_is_a_scenario_error():
    chance, refused = random.Random(7), 0

    def damaged(value):
        if chance.random() < 0.08:
            return chance.choice([None, 0, -1, True, "", "x", [], {}, [[]], {"$result": []}, {1: 2}, 1.5])
        if isinstance(value, dict):
            return {key: damaged(part) for key, part in value.items()}
        return [damaged(part) for part in value] if isinstance(value, list) else value

    for _ in range(200):
        try:
            assert loaded({key: damaged(part) for key, part in SCENARIO.items()}).failing_number in (0, 1, 2)
        except ScenarioError:
            refused += 1
    assert 50 < refused < 200


@pytest.mark.parametrize("change", [{}, {"compensations": []}, {"failure": "unheard of"}])
def test_a_draft_neither_passes_nor_fails(harness, change):
    with pytest.raises(SkipTest, match="reviewed_by"):
        harness.run(SCENARIO | change | {"drafted_by": "a model", "reviewed_by": " "})
