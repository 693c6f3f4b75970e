"""A mistake in setting the guard up is refused at once, by its name, and not met in the middle of a rollback."""

import getpass

import pytest
from cryptography.fernet import Fernet
from opentelemetry import trace

from spanward_guard import Guard
from tests.guard.world import failing


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"journal_key": "a pass phrase"}, "journal_key.*generate_key"),
        ({"journal": "sqlite+aiosqlite:///effects.db"}, r"leave out \+aiosqlite"),
        ({"journal": "postgresql+asyncpg://127.0.0.1:1/effects"}, r"leave out \+asyncpg"),
        ({"retry": 3}, r"Retry\(attempts="),
    ],
)
def test_a_wrong_setting_is_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        Guard(**options)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"ENDPOINT": "collector:4317"}, "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ({"ENDPOINT": "https://127.0.0.1:1", "CERTIFICATE": "missing.pem"}, "OTEL_EXPORTER_OTLP_CERTIFICATE"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, variables, complaint):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with pytest.raises((ValueError, OSError), match=complaint):
        Guard()


def test_a_provider_that_takes_no_processor_is_refused():
    with pytest.raises(TypeError, match="TracerProvider"):
        Guard("http://127.0.0.1:1").instrument(trace.ProxyTracerProvider())


@pytest.mark.parametrize(("option", "value"), [("undo", "remove"), ("probe", True), ("retry", 3)])
def test_an_option_of_the_wrong_kind_is_refused_when_the_tool_is_declared(world, option, value):
    with pytest.raises(ValueError, match=f"the tool make .*{option}="):
        world.tool(**{option: value})


def test_pause_on_takes_only_exception_classes(guard):
    with pytest.raises(TypeError, match="pause_on"):
        guard.run(pause_on=["GraphInterrupt"])


def test_a_key_works_as_it_is_generated(new_guard, world, command):
    world.guard = new_guard(journal_key=Fernet.generate_key())
    with world.guard.run() as run:
        world.tool()("a")
    assert "encrypted=true" in command("show", run.id)[1]


def test_omit_takes_one_name_whole(guard, audit):
    sent = []
    send = guard.tool(lambda to, token, **more: sent.append(to), name="send", omit="token")
    for _ in range(2):
        with guard.run(id="job") as run:
            send("ann", "secret"), run.pause()
    assert (sent, audit("job")["actions"][0]["arguments"]["to"]) == (["ann"], "ann")


def test_reading_a_journal_needs_no_gateway_settings(guard, world, command, journal, monkeypatch):
    with guard.run() as run:
        world.tool()("a")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4317")
    status, text = command("runs", source=("--journal", journal))
    assert (status, run.id in text) == (0, True)


@pytest.mark.parametrize("app", ["./agent.py:guard", "agent.py", ":guard"])
def test_an_app_that_is_no_module_is_explained(command, app):
    status, text = command("recover", source=("--app", app))
    assert (status, "my_agent:guard" in text) == (1, True)


def test_a_user_with_no_login_name_is_asked_for_one(guard, world, command, monkeypatch):
    with guard.run() as run:
        world.tool(undo=world.remove)("a")
    monkeypatch.setattr(getpass, "getuser", lambda: {}["uid not found"])  # as in a container with an arbitrary uid
    status, text = command("rollback", run.id)
    assert (status, "--by" in text, world.things) == (1, True, ["a"])


def test_the_command_in_an_escalation_is_safe_to_paste(guard, world, caplog):
    with failing(guard.run(id="order 7; $(date)")):
        world.tool()("a")
    assert caplog.messages[-1].endswith("spanward-guard show 'order 7; $(date)'")
