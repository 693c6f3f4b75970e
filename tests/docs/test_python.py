"""Each page's Python runs, top to bottom, on the real guard and a real gateway.

A page whose examples lean on the reader's own code gets that from a function here, which then checks what they did.
"""

import ast
import asyncio
import contextlib
import inspect
import re
import sys
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from pydantic import BaseModel

from spanward_guard import Guard
from spanward_guard.commands import main as spanward_guard
from spanward_guard.screening import Withheld
from tests.docs.pages import DEFAULT_GATEWAY, PAGES, ROOT, blocks_of, yaml_blocks
from tests.guard.oauth import AGENT, Issuer, Server

IN_INTEGRATION = {"docs/guard/guard.md#framework-adapters"}  # Each of its examples needs a framework's own environment.
CHECKS = {}


class Page:
    def __init__(self, name, gateway, cleanup):
        self.name, self.gateway, self.cleanup = name, gateway, cleanup
        self.addresses = {DEFAULT_GATEWAY: gateway.http}

    def run(self, **names):
        """Returns the names that the examples leave."""
        for block in examples_of(self.name):
            source = re.sub(r"https?://[\w.:-]+", lambda found: self.addresses[found[0]], block.source)
            padded = "\n" * block.line + source  # so that a traceback names the page's own line
            code = compile(padded, ROOT / block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, names)):
                asyncio.run(result)
        if provider := names.get("provider"):
            self.cleanup.callback(provider.shutdown)
        return names


def examples_of(name):
    """A section that is named in `CHECKS` or `IN_INTEGRATION` runs apart from the rest of its page."""
    sections = [other for other in [*CHECKS, *IN_INTEGRATION] if other.startswith(f"{name}#")]
    apart = [block for section in sections for block in blocks_of(section, "python")]
    return [block for block in blocks_of(name, "python") if block not in apart]


def checks(page):
    return lambda function: CHECKS.setdefault(page, function)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", sorted(filter(examples_of, {*PAGES, *CHECKS} - IN_INTEGRATION)))


def test_the_examples_of_a_page_run(name, gateway, cleanup, monkeypatch, request):
    monkeypatch.setitem(Guard.__init__.__kwdefaults__, "timeout_seconds", 60)  # for a busy machine
    check = CHECKS.get(name, Page.run)
    fixtures = list(inspect.signature(check).parameters)[1:] if name in CHECKS else []
    check(Page(name, gateway, cleanup), *map(request.getfixturevalue, fixtures))


def test_every_check_has_its_page():
    assert [page for page in [*CHECKS, *IN_INTEGRATION] if not blocks_of(page, "python")] == []


@checks("guard/README.md")
def a_run_within_its_budget_is_kept(page):
    page.run(chat=(chat := Mock(**{"create_team.return_value.id": "team-1"})))
    chat.create_team.assert_called_once_with("acme")
    chat.delete_team.assert_not_called()


@checks("docs/guard/guard.md")
def a_loop_is_stopped(page, capsys):
    page.run()
    *turns, abort = capsys.readouterr().out.splitlines()
    assert "".join(turn[-1] for turn in turns) == "76543210"
    assert abort.startswith("turns 8 9 ")


@checks("docs/guard/undo.md")
def work_is_undone_kept_and_paused(page, capsys):
    graph, interrupt = Mock(**{"invoke.return_value": {"__interrupt__": []}}), type("GraphInterrupt", (Exception,), {})
    names = page.run(graph=graph, GraphInterrupt=interrupt, thread_id="trip-1", given={}, config={})
    assert capsys.readouterr().out == "rolled_back False\n"
    assert (Path("shared").exists(), Path("own").exists(), names["run"].status) == (False, True, "paused")

    names["write_report"] = lambda: names["make_folder"]("report")
    names["work"]("task-1")
    assert Path("report").exists()
    names["end"]("task-1", keep=False)
    assert not Path("report").exists()


@checks("docs/guard/journal.md")
def an_escalation_is_listed_as_shown_and_accepted(page, capsys):
    page.run()
    assert spanward_guard(["escalations"]) == 3
    assert capsys.readouterr().out == blocks_of(page.name, "text")[0].source
    assert spanward_guard(["accept", "job-7", "--by", "ann"]) == 0


@checks("docs/guard/screening.md#guardrails")
def a_promise_is_blocked(page, capsys):
    page.run()
    assert capsys.readouterr().out == "guardrail no_promises: we promise no returns\n"


@checks("docs/guard/screening.md")
def an_address_reaches_neither_model_nor_subagent(page, capsys):
    class Customer(BaseModel):
        id: int

    billing = AsyncMock()
    names = page.run(Customer=Customer, question="Why?", customer={"email": "ines@example.org"}, billing=billing)
    assert capsys.readouterr().out == "{'id': 81, 'contact': {'email': '<EMAIL_ADDRESS>'}}\n"
    billing.run.assert_awaited_once_with('{"question": "Why?", "customer": {"email": "<EMAIL_ADDRESS>"}}')
    with pytest.raises(Withheld):
        names["screen"].handoff({"id": "not a number"}, to="billing")


@checks("docs/guard/state.md")
def documents_are_written(page):
    state = page.run()["state"]
    assert state.get("session/42/findings").value == ["a flight at 9:05"]
    assert state.get("session/42/plan").value == {"seat": "7A"}


@checks("docs/guard/testing.md")
def the_harness_passes_every_scenario_shown(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "rollback_tests")
    page.cleanup.callback(sys.modules.pop, "shop", None)
    harness = inspect.unwrap(page.run()["rollback_harness"])()
    assert yaml_blocks("scenario")
    for block in yaml_blocks("scenario"):
        (scenario := Path(f"{block.line}.rollback.yaml")).write_text(block.source)
        # With `check`, the scenario's pass criteria would be logged, and listed at the end of our own test run.
        report = harness.run(scenario, check=False)
        assert (report.problems, [finding.kind for finding in report.needs_review]) == ((), ["criterion"])


class Entra(Issuer):
    def answer(self, request):
        request.path = "/keys" if request.path.endswith("/keys") else request.path
        return super().answer(request)


@checks("docs/guard/state.md#delegated-identity")
def the_user_reaches_the_api_and_the_subagent(page, monkeypatch):
    requests = []

    class Api(Server):
        def answer(self, request):
            request.rfile.read(int(request.headers.get("Content-Length", 0)))
            requests.append(dict(request.headers))
            return 200, {}

    entra, api = (page.cleanup.enter_context(contextlib.closing(server)) for server in (Entra("entra"), Api()))
    page.addresses |= {"https://login.microsoftonline.com": entra.url, "https://graph.microsoft.com": api.url}
    entra.url += "/acme/v2.0"
    for name, value in {
        "TENANT_ID": "acme",
        "CLIENT_ID": AGENT,
        "CLIENT_SECRET": entra.secret,
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, value)
    names = page.run(search_flights=lambda: names["read_mail"]())

    names["handle"](f"Bearer {entra.token('ann')}")
    with names["identity"].user(entra.token("bo")):
        names["delegate"](api.url, {})
    names["find_flights"](requests.pop())
    tokens = [request["Authorization"].removeprefix("Bearer ") for request in requests]
    assert [entra.user_of(token, f"{api.url}/Mail.Read") for token in tokens] == ["ann", "bo"]
