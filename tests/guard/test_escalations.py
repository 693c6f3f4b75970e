"""What a person is told, and what they can do about it."""

import contextlib
import json

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard import Escalated
from tests.guard.world import Afterwards, failing


@pytest.fixture
def stuck(guard, world):
    """A run whose rollback could not remove b."""
    make = world.tool(undo=world.remove)
    world.fail("remove b", PermissionError("no right to delete"))
    with failing(guard.run("onboard acme")) as run:
        make("a"), make("b")
    return run


def attributes_of(spans, name):
    return [dict(span.attributes) for span in spans.get_finished_spans() if span.name == f"spanward.{name}"]


def test_an_escalation_is_one_span_that_tells_the_whole_story(stuck, spans):
    (escalation,) = attributes_of(spans, "escalation")
    assert (
        escalation.items()
        >= {
            "spanward.escalation.cause": "no_clean_rollback",
            "spanward.escalation.failed_at": "#2 make",
            "spanward.escalation.half_done": "#2 make",
            "spanward.escalation.actions": "#1 make (write, reversible): undone\n#2 make (write, reversible): stranded",
            "spanward.escalation.record": f"spanward-guard show {stuck.id}",
            "spanward.content.goal": "onboard acme",
            "spanward.content.failure": "PlanError: the plan did not work",
            "spanward.content.error": "PermissionError: no right to delete",
        }.items()
    )


def test_every_step_is_a_span_in_the_runs_trace_with_content_kept_apart(guard, world, spans):
    world.fail("make private", Afterwards(TimeoutError("private")))
    with guard.run("private") as run, failing(run.branch("plan")):
        world.tool(undo=world.remove, probe=world.find)("private")
    ended = spans.get_finished_spans()
    assert [(span.name, span.attributes.get("spanward.effect.state")) for span in ended] == [
        ("spanward.attempt", "unknown"),
        ("spanward.probe", "unknown"),
        ("spanward.undo", "undone"),
        ("spanward.branch", None),
        ("spanward.run", None),
    ]
    assert {span.context.trace_id for span in ended} == {int(run.trace_id, 16)}
    assert (
        attributes_of(spans, "branch")[0].items()
        >= {"spanward.branch.outcome": "abandoned", "spanward.branch.left": 0}.items()
    )
    telling = {name for span in ended for name, value in span.attributes.items() if "private" in str(value)}
    assert telling == {"spanward.content.goal", "spanward.content.error"}


def test_escalations_are_listed_with_what_is_half_done(stuck, command, journal):
    status, text = command("escalations", source=("--journal", journal))
    assert status == 3
    for part in (stuck.id, "onboard acme", "no right to delete", '#2 make is stranded: {"thing": "b"}'):
        assert part in text
    assert [(run["run"], run["half_done"]) for run in json.loads(command("escalations", "--json")[1])] == [
        (stuck.id, [2])
    ]


@pytest.mark.parametrize(("decision", "things"), [("retry", []), ("rollback", []), ("accept", ["b"])])
def test_a_decision_is_carried_out_and_added_to_the_history(stuck, world, command, audit, decision, things):
    before = audit(stuck.id)["events"]
    assert command(decision, stuck.trace_id, "--by", "ann", "--reason", "checked") == (0, f"{stuck.id} rolled_back\n")
    after = audit(stuck.id)
    assert (world.things, after["actions"][1]["overridden_by"]) == (things, "ann")
    assert after["events"][: len(before)] == before
    assert after["events"][len(before)]["details"] == {"by": "ann", "reason": "checked"}
    assert command("escalations") == (0, "Nothing needs a person.\n")


def test_accepting_without_the_tools_leaves_the_rest_of_a_commit_to_recovery(guard, world, command, journal):
    send = world.tool(deferred=True)
    world.fail("make a", Afterwards(TimeoutError()))
    with pytest.raises(Exception, match="stopped at #1"), guard.run() as run:
        send("a"), send("b")
    assert command("accept", run.id, source=("--journal", journal)) == (0, f"{run.id} committing\n")
    assert command("recover") == (0, f"{run.id} committed\n")
    assert world.things == ["a", "b"]


def test_not_landed_without_the_tools_leaves_the_undos_to_recovery(guard, world, command, journal, caplog):
    make, send = world.tool(undo=world.remove), world.tool(name="send", deferred=True)
    world.fail("make b", TimeoutError())
    with pytest.raises(Exception, match="stopped at #2"), guard.run() as run:
        make("a"), send("b")
    assert command("not-landed", run.id, source=("--journal", journal)) == (0, f"{run.id} rolling_back\n")
    assert "is left to a process that has these tools" in caplog.text
    assert world.things == ["a"]
    assert command("recover") == (0, f"{run.id} rolled_back\n")
    assert world.things == []


@pytest.mark.parametrize("error", [None, Afterwards(TimeoutError())], ids=["done", "unknown"])
def test_a_person_can_roll_back_a_committed_run(guard, world, command, error):
    world.fail("make a", error)
    with guard.run() as run, contextlib.suppress(TimeoutError):
        world.tool(undo=world.remove)("a")
    assert (command("rollback", run.id), world.things) == ((0, f"{run.id} rolled_back\n"), [])


def test_the_audit_trail_names_the_agent_and_is_safe_to_print(guard, world, command):
    guard.instrument(TracerProvider(resource=Resource({"service.name": "onboarder", "service.version": "2.1"})))
    with guard.run("clear \x1b[2J") as run:
        guard.tool(lambda: None, name="look", effect="read")()
        world.tool(undo=world.remove)("a")
    trail = command("show", run.id)[1]
    for part in ("onboarder", "2.1", "#1 look", "write/no/reversible/immediate", '{"thing": "a"}', 'result="id of a"'):
        assert part in trail
    assert "\x1b" not in trail
    assert f"{run.id}  " in command("runs")[1]


def test_commands_refuse_what_they_cannot_do(guard, world, stuck, command):
    with guard.run() as live:
        world.tool()("c")
        assert command("rollback", live.id) == (1, f"spanward-guard: run {live.id} is still held by a process\n")
    for arguments, complaint in [
        (("show", "nothing"), "has no run"),
        (("erase", stuck.id), "is not finished"),
        (("retry", live.id), "no open escalation"),
    ]:
        status, text = command(*arguments)
        assert (status, complaint in text) == (1, True)
    assert command("runs", source=("--journal", "sqlite:///typo.db"))[0] == 1


@pytest.mark.parametrize("deferred", [False, True])
def test_a_retry_that_is_refused_leaves_the_first_attempt_in_doubt(guard, world, command, outcomes, deferred):
    make = world.tool(undo=world.remove, deferred=deferred)
    world.fail("make a", Afterwards(TimeoutError()), FileExistsError())
    with contextlib.suppress(Escalated), guard.run() as run, contextlib.suppress(TimeoutError):
        make("a")
    command("retry", run.id)
    assert (world.things, outcomes(run)) == (["a"], ["unknown outcome_unknown"])
    assert (command("rollback", run.id), world.things) == ((0, f"{run.id} rolled_back\n"), [])


def test_a_retry_that_is_never_reached_leaves_its_call_in_doubt(guard, world, command, outcomes):
    make = world.tool(undo=world.remove)
    world.fail("make a", TimeoutError(), PermissionError())
    world.fail("make b", Afterwards(TimeoutError()))
    with guard.run() as run:
        for thing in "ab":
            with contextlib.suppress(TimeoutError):
                make(thing)
    command("retry", run.id), command("rollback", run.id)
    assert (world.things, outcomes(run)[1]) == (["b"], "unknown outcome_unknown")
