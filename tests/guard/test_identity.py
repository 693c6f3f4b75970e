"""Calls carry the user, or do not go out."""

import asyncio
import contextlib
import json
import logging
import multiprocessing
import secrets
import subprocess
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from spanward_guard.guardrails import Guardrail, Verdict
from spanward_guard.identity import Identity, IdentityError
from spanward_guard.state import State
from spanward_guard.testing import Harness
from tests.guard import subagent
from tests.guard.oauth import Apis, Issuer, new_key
from tests.guard.world import failing

both_flows = pytest.mark.parametrize("issuer", ["entra", "rfc8693"], indirect=True)


@pytest.fixture
def issuer(request, cleanup):
    return cleanup.enter_context(contextlib.closing(Issuer(getattr(request, "param", "entra"))))


@pytest.fixture
def identity(guard, issuer):
    return Identity(guard, **issuer.settings)


@pytest.fixture
def fetch(guard, identity):
    """A tool that returns the token that it is given."""
    return guard.tool(identity.requires("mail")(lambda: identity.token()), name="fetch", undo=lambda call: None)


@pytest.fixture(scope="module")
def other_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, subagent.__file__], **pipes) as process:

        def ask(*request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


@pytest.fixture
def fan_out(guard, identity, issuer, other_process, cleanup, tmp_path):
    """Five subagents, in two threads, two tasks and another process. Returns their answers and the APIs' log."""
    apis = cleanup.enter_context(contextlib.closing(Apis(issuer)))
    tools = subagent.tools(guard, identity, apis.url)

    def work():
        with contextlib.suppress(IdentityError):
            return [tool() for tool in tools]
        return "refused"

    async def tasks():
        return await asyncio.gather(asyncio.to_thread(work), asyncio.to_thread(work))

    def fan_out():
        with guard.run() as run, ThreadPoolExecutor() as threads:
            started = [threads.submit(run.bind(work)) for _ in range(2)]
            started.append(threads.submit(other_process, issuer.settings, apis.url, identity.handoff()))
            return [*asyncio.run(tasks()), *(one.result() for one in started)], Counter(apis.calls)

    return fan_out


@both_flows
def test_five_subagents_call_three_apis_as_the_user(identity, issuer, fan_out):
    with identity.user(issuer.token("ann")):
        answers, calls = fan_out()
    assert (answers, calls) == ([["ann"] * 3] * 5, {(api, "ann"): 5 for api in subagent.APIS})
    assert Counter(form["scope"] for form in issuer.asked) == dict.fromkeys(subagent.APIS, 2)  # once in each process


def test_with_the_server_down_no_call_goes_out(identity, issuer, fan_out):
    with identity.user(issuer.token("ann")):
        issuer.close()
        assert fan_out() == (["refused"] * 5, {})


def test_users_at_the_same_time_each_get_their_own_token(guard, identity, issuer):
    @guard.tool(effect="read")
    @identity.requires("mail")
    async def whose():
        await asyncio.sleep(0)
        return issuer.user_of(identity.token(), "mail")

    async def serve(user):
        async with identity.user(f"Bearer {issuer.token(user)}"), guard.run():
            return await asyncio.gather(*(whose() for _ in range(10)))

    async def both():
        return await asyncio.gather(serve("ann"), serve("bob"))

    assert (asyncio.run(both()), len(issuer.asked)) == ([["ann"] * 10, ["bob"] * 10], 2)


def test_an_expired_token_is_refreshed_once_under_fan_out(guard, identity, issuer, fetch):
    gate = threading.Barrier(8)

    def together(_):
        gate.wait()
        return fetch()

    with identity.user(issuer.token("ann")), guard.run() as run, ThreadPoolExecutor(8) as threads:
        issuer.lifetime = 0
        first = fetch()
        issuer.lifetime = 3600
        tokens = set(threads.map(run.bind(together), range(8)))
    assert (len(tokens), first in tokens, len(issuer.asked)) == (1, False, 2)


@both_flows
def test_only_a_users_valid_token_for_this_service_binds(identity, issuer):
    header, claims, _ = issuer.token("ann").split(".")
    for token, complaint in [
        (issuer.token("ann", key=new_key("first")), "bad_signature"),
        (issuer.token("ann", key=new_key("unheard of")), "not valid"),
        (issuer.token("ann", "mail"), "aud"),
        (issuer.token("ann", iss="https://example.org"), "iss"),
        (issuer.token("ann", exp=1), "expired"),
        (issuer.token(None), "a service's"),
        (f"{header}.{claims}.", "not valid"),
        ("ann", "not valid"),
        ("Bearer ", "no bearer token"),
        (None, "no bearer token"),
    ]:
        with pytest.raises(IdentityError, match=complaint), identity.user(token):
            pass


def test_a_new_signing_key_is_fetched(identity, issuer, monkeypatch):
    monkeypatch.setattr("spanward_guard.identity.keys._AT_MOST_EVERY_SECONDS", 0)
    for name in ("first", "second"):
        issuer.key = new_key(name)
        with identity.user(token := issuer.token("ann")):
            assert token in identity.handoff()["authorization"]


@pytest.mark.parametrize("failure", [(503, {}), (200, {"keys": []}), (200, "a proxy's page")], ids=str)
def test_the_last_good_keys_outlast_an_outage_of_a_day(identity, issuer, monkeypatch, failure):
    def binds_at(hours, token):
        monkeypatch.setattr("spanward_guard.identity.keys.monotonic", lambda: hours * 3600)
        with contextlib.suppress(IdentityError), identity.user(token):
            return True
        return False

    token, answer = issuer.token("ann"), issuer.answer
    assert binds_at(0, token)
    issuer.answer = failing_answer = Mock(return_value=failure)
    assert [binds_at(hours, token) for hours in (2, 2.001, 23.9, 24.1)] == [True, True, True, False]
    assert failing_answer.call_count == 3
    issuer.answer, issuer.key = answer, new_key("second")
    assert (binds_at(25, issuer.token("ann")), binds_at(25, token)) == (True, False)


@both_flows
def test_a_token_that_the_issuer_refuses_does_not_get_that_of_the_users_other_session(identity, issuer):
    with identity.user(with_second_factor := issuer.token("ann")):
        granted = identity.handoff("mail")
    issuer.tamper = lambda _: (400, {"error": "interaction_required"})
    with identity.user(issuer.token("ann")), pytest.raises(IdentityError, match="interaction_required"):
        identity.handoff("mail")
    with identity.user(with_second_factor):
        assert identity.handoff("mail") == granted


def test_a_handoff_continues_the_trace_and_is_good_only_with_its_users_token(guard, identity, issuer):
    helper = Identity(guard, **issuer.settings | {"audience": "helper", "client_id": "helper"})
    with identity.user(issuer.token("ann")), guard.run() as parent:
        headers = asyncio.run(identity.ahandoff("helper"))
    with helper.accept({name.title(): value for name, value in headers.items()}), guard.run() as run:
        assert (run.trace_id, issuer.user_of(helper.requires("mail")(helper.token)(), "mail")) == (
            parent.trace_id,
            "ann",
        )
    for other in ("", issuer.token("bob", "helper"), issuer.token(None, "helper")):
        with pytest.raises(IdentityError), helper.accept(headers | {"authorization": other, "baggage": "user.id=ann"}):
            pass


@both_flows
def test_a_bad_reply_fails_the_call_and_the_next_call_asks_again(guard, identity, issuer, fetch, outcomes):
    bad = {
        "not this user's": lambda reply: (200, reply | {"access_token": issuer.token("bob", "mail")}),
        "a service's": lambda reply: (200, reply | {"access_token": issuer.token(None, "mail")}),
        "allow_opaque": lambda reply: (200, reply | {"access_token": secrets.token_hex()}),
        "no bearer token": lambda reply: (200, reply | {"token_type": "N_A"}),
        "HTTP 503": lambda reply: (503, {}),
        "HTTP 307": lambda reply: (307, None),
        "HTTP 200": lambda reply: (200, []),
        "invalid_grant": lambda reply: (400, {"error": "invalid_grant"}),
    }
    with identity.user(issuer.token("ann")), failing(guard.run()) as run:
        for complaint, issuer.tamper in bad.items():
            with pytest.raises(IdentityError, match=complaint):
                fetch()
    assert (outcomes(run), len(issuer.asked)) == (["failed"] * len(bad), len(bad))


def test_entras_challenge_is_passed_on(identity, issuer):
    issuer.tamper = lambda _: (400, {"error": "interaction_required", "error_codes": [50079], "claims": "{}"})
    with identity.user(issuer.token("ann")), pytest.raises(IdentityError, match="required AADSTS50079") as caught:
        identity.handoff("mail")
    assert caught.value.claims == "{}"


@both_flows
def test_a_client_assertion_an_audience_and_an_opaque_token(guard, issuer):
    options = {"client_secret": None, "client_assertion": lambda: issuer.secret, "allow_opaque": True}
    identity, opaque = Identity(guard, **issuer.settings | options), secrets.token_hex()
    issuer.tamper = lambda reply: (200, reply | {"access_token": opaque})
    with identity.user(issuer.token("ann")):
        assert identity.requires("read", audience="mail")(identity.token)() == opaque
    assert issuer.asked[0].items() >= {"scope": "read", "audience": "mail"}.items()


def test_a_run_stays_with_its_user(guard, identity, issuer, fetch):
    with identity.user(issuer.token("ann")), guard.run(id="job") as run:
        fetch(), run.pause()
        with pytest.raises(IdentityError, match="another user"), identity.user(issuer.token("bob")):
            pass
    for who in (identity.user(issuer.token("bob")), contextlib.nullcontext()):
        with who, pytest.raises(IdentityError, match="run job is"), guard.run(id="job"):
            pass
    with identity.user(issuer.token("ann")), guard.run(id="job") as run:
        pass
    assert run.status == "committed"
    with guard.run():
        with pytest.raises(IdentityError, match="no user is bound"):
            fetch()
        with pytest.raises(IdentityError, match="began with no user"), identity.user(issuer.token("ann")):
            pass


@pytest.mark.parametrize(("user", "status"), [("ann", "rolled_back"), ("bob", "escalated"), (None, "escalated")])
def test_an_undo_acts_only_as_the_runs_own_user(guard, identity, issuer, world, user, status):
    make = world.tool(undo=identity.requires("mail")(world.remove))
    world.fail("remove a", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt), identity.user(issuer.token("ann")), guard.run() as run:
        make("a")
        raise KeyboardInterrupt
    with identity.user(issuer.token(user)) if user else contextlib.nullcontext():
        assert guard.recover() == {run.id: status}


def test_spans_say_as_whom_each_call_was_made(guard, identity, issuer, fetch, spans):
    def read(name, function):
        return guard.tool(function, name=name, effect="read")

    with identity.user(issuer.token("ann")), guard.run():
        fetch()
        read("undeclared", lambda: None)()
        read("ignores its token", identity.requires("mail")(lambda: None))()
        read("adds", identity.exempt(lambda: None))()
        issuer.close()
        with pytest.raises(IdentityError):
            read("fails", identity.requires("files")(identity.token))()
    with guard.run():
        read("undeclared", lambda: None)()
    ended = [(span.name.removeprefix("spanward."), span.attributes) for span in spans.get_finished_spans()]
    acts_as = [one.get("spanward.identity.acts_as") for name, one in ended if name == "attempt"]
    assert acts_as == ["user", "service", "service", "exempt", "none", None]
    assert [one.get("spanward.identity.bound") for name, one in ended if name == "run"] == [True, None]
    assert not any("acme/ann" in str(dict(one)) for _, one in ended)


@both_flows
def test_no_token_reaches_a_span_a_log_an_error_or_the_journal(guard, identity, issuer, fetch, spans, caplog, tmp_path):
    @guard.tool
    @identity.requires("mail")
    def careless(text):
        raise ValueError(f"{text} was refused, and so was {identity.token()}") from OSError(identity.token())

    caplog.set_level(logging.DEBUG)
    mine, errors = issuer.token("ann"), []
    with identity.user(mine), failing(guard.run(f"use {mine}")):
        State(guard).set("token", fetch(), version=0)
        issuer.tamper = lambda reply: (400, {"error": mine, "error_description": reply["access_token"]})
        for attempt in (lambda: careless(mine), lambda: identity.handoff("files"), identity.user(mine[1:]).__enter__):
            with pytest.raises((ValueError, IdentityError)) as caught:
                attempt()
            errors += traceback.format_exception(caught.value)
    stored = [file.read_text("latin-1") for file in tmp_path.glob("effects.db*")]
    written = "".join([*errors, *stored, caplog.text, *(span.to_json() for span in spans.get_finished_spans())])
    assert "<TOKEN> was refused" in written
    assert [secret for secret in (issuer.secret, *issuer.issued) if secret[-20:] in written] == []


def test_mistakes_are_named(guard, identity, issuer, fetch):
    with pytest.raises(ValueError, match=r"flow must.*token_url must be https.*one of client_secret"):
        Identity(guard, **issuer.settings | {"flow": "obo", "token_url": "http://example.org", "client_secret": ""})
    with pytest.raises(TypeError, match=r"under @guard\.tool"):
        identity.requires("mail")(fetch)
    with pytest.raises(ValueError, match="needs a scope"):
        identity.requires(print)
    with pytest.raises(IdentityError, match="only inside"):
        identity.token()


class Request(NamedTuple):
    headers: Mapping[str, str]


@pytest.mark.parametrize(
    "error",
    [
        lambda token: subprocess.CalledProcessError(22, ["curl", "-H", f"Authorization: Bearer {token}"]),
        lambda token: RuntimeError(Request(MappingProxyType({"Authorization": token})), {"sent": token.encode()}),
        lambda token: FileNotFoundError(2, f"not for {token}", f"/cache/{token}"),
        lambda token: ExceptionGroup("tasks", [ValueError(token)]),
    ],
    ids=["command", "request", "file", "group"],
)
def test_an_error_loses_a_token_wherever_it_holds_it(identity, issuer, error):
    @identity.requires("mail")
    def careless():
        raise error(identity.token())

    with identity.user(issuer.token("ann")), pytest.raises(type(error(""))) as caught:
        careless()
    shown = "".join([repr(caught.value), *traceback.format_exception(caught.value)])
    assert ("<TOKEN>" in shown, issuer.issued[-1] in shown) == (True, False)


@pytest.mark.parametrize("mode", ["observe", "background"])
def test_a_guardrail_acts_as_the_user_and_is_shown_no_token(guard, identity, issuer, fetch, spans, mode):
    @identity.requires("safety")
    def check(text):
        return Verdict(False, f"{issuer.user_of(identity.token(), 'safety')} sent {text} with {identity.token()}")

    guardrail = Guardrail(guard, check, mode)
    with identity.user(issuer.token("ann")), guard.run():
        guardrail.result(fetch)()
    assert guardrail.flush()
    (event,) = (event for span in spans.get_finished_spans() for event in span.events)
    assert event.attributes["gen_ai.evaluation.explanation"] == "ann sent <TOKEN> with <TOKEN>"


def test_a_forked_worker_does_not_keep_the_user_who_started_it(identity, issuer):
    def next_job():
        with pytest.raises(IdentityError, match="no user is bound"):
            identity.handoff()

    with identity.user(issuer.token("ann")):
        (worker := multiprocessing.get_context("fork").Process(target=next_job)).start()
    worker.join()
    assert worker.exitcode == 0


def test_the_harness_runs_tools_as_the_user(guard, identity, issuer, world):
    as_user = identity.requires("mail")

    @guard.tool(undo=as_user(world.remove), probe=as_user(world.find))
    @as_user
    def make(thing):
        world.things.append(thing)

    harness = Harness(tools=[make], state={"things": lambda: world.things}, reset=world.things.clear)
    with identity.user(issuer.token("ann")):
        report = harness.run({"steps": [{"tool": "make", "arguments": {"thing": "a"}}], "compensations": ["make"]})
    assert (report.problems, report.needs_review) == ((), ())


def test_a_thread_without_the_user_writes_no_token_to_the_journal(guard, identity, issuer, tmp_path):
    with identity.user(mine := issuer.token("ann")), guard.run() as run, ThreadPoolExecutor() as threads:
        guard.tool(lambda token: None, name="look", effect="read")(mine)
        threads.submit(run.join, Mock()).result()
    stored = "".join(file.read_text("latin-1") for file in tmp_path.glob("effects.db*"))
    assert ("<TOKEN>" in stored, mine in stored) == (True, False)
