"""`spanward-guard draft`, with a model server on loopback that says what each test tells it to."""

import json
import secrets
import threading
from contextlib import suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import SkipTest

import pytest
import yaml

from spanward_guard import Refused, Retry
from spanward_guard.testing import Harness
from tests.guard.harness.bank import STEPS, Bank
from tests.guard.world import Afterwards

GOOD = {
    "summary": "The deposit is refused.",
    "steps": STEPS,
    "failing_step": 2,
    "failure": "authorization_error",
    "compensations": ["open_account"],
    "assertions": [{"target": "cards", "operator": "count", "value": 0}],
    "idempotency_checks": ["open_account"],
    "degradation_notes": ["No account is opened."],
    "pass_criteria": ["The customer is told."],
}
LOG = Path(".spanward/drafts.jsonl")


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.requests.append((self.path, self.headers["authorization"], body))
        reply = self.server.replies.pop(0)
        status, text = reply if isinstance(reply, tuple) else (200, self.completion(reply))
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def completion(self, reply):
        content = reply if isinstance(reply, str) else f"Here it is:\n```json\n{json.dumps(reply)}\n```"
        return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]})

    def log_message(self, *_): ...


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bank(guard):
    return Bank(guard)


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("SPANWARD_MODEL_API_KEY", key := secrets.token_hex(16))
    return key


@pytest.fixture
def ask(command, model, bank):
    def ask(*arguments, replies):
        model.replies = list(replies)
        endpoint = f"http://127.0.0.1:{model.server_port}/v1/"
        about = ["--describe", "the deposit is refused", "--state", "cards", "--out", "a.yaml"]
        return command("draft", *arguments, *about, "--endpoint", endpoint, "--model", "small")

    return ask


@pytest.fixture
def recorded(guard, bank, monkeypatch):
    def record(error, *, lands=False):
        def fail(*arguments):
            if lands:
                Bank.book(bank, *arguments)
            raise error

        with monkeypatch.context() as patch, suppress(OSError), guard.run("private goal") as run:
            patch.setattr(bank, "book", fail)
            bank.deposit(bank.open_account("private owner")["id"], Decimal("10.50"))
        return run.id

    return record


def reviewed(name):
    return yaml.safe_load(Path(name).read_text()) | {"reviewed_by": "me"}


@pytest.mark.parametrize(
    ("error", "lands", "failure", "compensations"),
    [
        (PermissionError(), False, "authorization_error", ["open_account"]),
        (TimeoutError(), False, "timeout_before_write", ["open_account"]),
        (TimeoutError(), True, "timeout", ["deposit", "open_account"]),
        (json.JSONDecodeError("", "", 0), True, "malformed_response", ["deposit", "open_account"]),
    ],
)
def test_a_recorded_run_gives_a_scenario_that_passes(
    command, journal, bank, recorded, error, lands, failure, compensations
):
    run = recorded(error, lands=lands)
    assert command("draft", run, "--state", "ledger", "--out", "a.json", source=("--journal", journal))[0] == 0
    draft = reviewed("a.json")
    assert (draft["failing_step"], draft["failure"], draft["compensations"]) == (2, failure, compensations)
    assert draft["steps"][1]["arguments"] == {"account": {"$result": "1.id"}, "amount": 10.5, "memo": ""}
    assert bank.harness.run(draft).needs_review == ()


def test_contracts_give_a_scenario_without_a_journal_or_a_call(command, bank):
    status, output = command("draft", "--tool", "open_account", "--tool", "deposit", "--out", "a.yaml")
    assert (status, bank.accounts) == (0, {})
    assert "reviewed_by" in output
    assert reviewed("a.yaml")["steps"][0] == {"tool": "open_account", "arguments": {"owner": "some owner"}}
    assert reviewed("a.yaml")["compensations"] == ["open_account"]


def test_a_models_draft_is_mended_once_logged_and_left_for_review(ask, model, bank, key):
    wrong = GOOD | {"assertions": [{"target": "card", "operator": "exists"}], "pass_criteria": None}
    status, output = ask(replies=[wrong, GOOD | {"reviewed_by": "the model itself", "summary": f"with {key}"}])
    assert status == 0
    assert [request[:2] for request in model.requests] == [("/v1/chat/completions", f"Bearer {key}")] * 2
    assert "Opens an account" in model.requests[0][2]
    assert "did you mean cards?" in model.requests[1][2]
    replies = [entry for entry in map(json.loads, LOG.read_text().splitlines()) if "reply" in entry]
    assert [len(entry["mistakes"]) for entry in replies] == [2, 0]
    assert key not in output + LOG.read_text() + Path("a.yaml").read_text()
    with pytest.raises(SkipTest):
        bank.harness.run("a.yaml")
    assert [one.kind for one in bank.harness.run(reviewed("a.yaml")).needs_review] == ["criterion", "degradation"]


def test_two_bad_replies_write_no_scenario(ask, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", secrets.token_hex(16))
    status, output = ask(replies=["Sorry.", GOOD | {"steps": [{"tool": "invented"}]}, GOOD])
    assert (status, Path("a.yaml").exists()) == (1, False)
    assert "invented is not a registered tool" in output
    assert [request[1] for request in model.requests] == [None, None]


@pytest.mark.parametrize("option", [[], ["--send-inputs"]])
def test_recorded_inputs_are_sent_only_on_request(ask, model, recorded, option):
    run = recorded(PermissionError("private error"))
    assert ask(run, *option, replies=["?", GOOD])[0] == 0
    sent = "".join(request[2] for request in model.requests)
    assert [word in sent for word in ("private goal", "private owner", "private error", "10.5")] == [bool(option)] * 4
    assert reviewed("a.yaml")["steps"][0]["arguments"] == {"owner": "private owner"}


@pytest.mark.parametrize(("status", "words"), [(401, "HTTP 401"), (307, "HTTP 307"), (200, "not answer with a chat")])
def test_a_refusal_is_reported_without_the_key_and_no_redirect_is_followed(ask, model, key, status, words):
    exit_status, output = ask(replies=[(status, f"wrong key: {key}")])
    assert (exit_status, len(model.requests)) == (1, 1)
    assert words in output
    assert words in LOG.read_text()
    assert key not in output + LOG.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--describe", "x"], "go together"),
        (["--tool", "deposits"], "did you mean deposit?"),
        (["--send-inputs"], "needs a RUN"),
        (["--out", "."], "is not overwritten"),
        (["--describe", "x", "--state", "s", "--model", "m", "--endpoint", "localhost"], "must look like"),
    ],
)
def test_wrong_options_are_explained(command, bank, arguments, words):
    status, output = command("draft", *arguments)
    assert status == 1
    assert words in output


DECLARATIONS = [
    "undo",
    "undo idempotent",
    "undo idempotent once",
    "undo idempotent probe",
    "undo probe",
    "undo snapshot",
    "undo capture idempotent",
    "undo inner",
    "compensate idempotent",
    "deferred",
    "deferred probe",
    "irreversible",
]


@pytest.mark.parametrize("declaration", DECLARATIONS)
@pytest.mark.parametrize(
    "error", [ConnectionRefusedError(), Refused(), ValueError(), TimeoutError(), Afterwards(TimeoutError())], ids=repr
)
def test_correct_tools_pass_the_draft_of_any_failure(guard, world, command, journal, declaration, error):
    first = world.tool("first", undo=world.remove)
    options = {
        "undo": world.remove,
        "compensate": world.remove,
        "probe": world.find,
        "capture": world.capture,
        "snapshot": lambda call: None,
        "idempotent": True,
        "deferred": True,
    }
    chosen = {name: options[name] for name in declaration.split() if name in options}
    last = world.tool("last", **chosen, retry=Retry(attempts=1 if "once" in declaration else 2, first_delay=0))
    outer = guard.tool(lambda thing: first(thing), name="outer", undo=lambda call: None)
    world.fail("make b", error, error)
    with suppress(Exception), guard.run() as run:
        (outer if "inner" in declaration else first)("a"), last("b")
    assert command("draft", run.id, "--state", "things", "--out", "a.yaml", source=("--journal", journal))[0] == 0
    draft = reviewed("a.yaml")
    harness = Harness(tools=[first, last, outer], state={"things": lambda: world.things}, reset=world.start_over)
    assert (draft["failing_step"], harness.run(draft, check=False).problems) == (2, ())
    if declaration == "undo idempotent" and isinstance(error, ConnectionRefusedError):
        assert (draft["compensations"], len(draft["assertions"])) == (["last", "first"], 1)
