"""A real gateway, with a receiver on loopback."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanward_collector.admin.client import ask_gateway
from spanward_collector.spool.folder import DataFolder
from spanward_guard import Guard
from tests.support.gateway import ForkedGateway, eventually
from tests.support.spans import new_trace, request, root, turns
from tests.support.webhook import Hook

PAGE = Path(__file__).parents[2] / "docs" / "operate" / "alerts.md"


def policy(*webhooks, cool_down="1h"):
    return {"alerts": {"webhooks": webhooks, "cool_down": cool_down, "console_url": "https://spanward.example/"}}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerts")
    with contextlib.closing(Hook()) as hook, ForkedGateway(folder, policy(hook.settings())) as gateway:
        yield gateway, hook


@pytest.fixture
def gateway(started):
    return started[0]


@pytest.fixture
def hook(started):
    gateway, hook = started
    yield hook
    hook.come_back()
    assert hook.token not in gateway.log + gateway.fetch(f"{gateway.admin}/metrics")[1].decode()


def trip(gateway, service, runs=1):
    """Returns the runs' ids, once their aborts have been shipped."""
    traces = [new_trace() for _ in range(runs)]
    gateway.send(request(*(one for trace in traces for one in (*turns(trace, 9), root(trace))), service=service))
    eventually(lambda: not gateway.metric("spans_waiting", destination="cold/local"))
    return [trace.hex() for trace in traces]


def reload(gateway, new_policy):
    before = gateway.metric("policy_reloads_total", outcome="applied")
    gateway.set_policy(new_policy)
    eventually(lambda: gateway.metric("policy_reloads_total", outcome="applied") > before)


def operate(gateway, name, **arguments):
    return ask_gateway(DataFolder(gateway.data), name, **arguments)


def listed(data):
    return [alert["trace_id"] for alert in data["alerts"]]


def test_a_trip_is_posted_with_its_links_and_passes_the_manuals_check_of_the_signature(gateway, hook):
    (trace,) = trip(gateway, "signed")
    (data,) = eventually(lambda: hook.about("signed"))
    assert (data["name"], data["severity"], data["count"]) == ("turns", "high", 1)
    assert data["alerts"][0]["url"] == f"https://spanward.example/runs/{trace}"
    assert data["advice_url"] == "https://spanward.example/docs/alerts#a-run-was-stopped"

    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    exec(blocks["python"], manual := {})
    headers, body = next(attempt for attempt in hook.attempts if trace.encode() in attempt[1])
    assert manual["is_authentic"](hook.secret, headers, body)
    assert not manual["is_authentic"](hook.secret, headers, body.replace(b"turns", b"burns"))
    example = json.loads(blocks["json"])
    assert (example.keys(), example["data"].keys()) == (json.loads(body).keys(), data.keys())
    assert example["data"]["alerts"][0].keys() == data["alerts"][0].keys()


def test_an_alert_is_scrubbed_first(gateway, hook):
    said = {"spanward.escalation.cause": "outcome_unknown", "spanward.escalation.failed_at": "mail ada@example.com"}
    gateway.send(request(root(new_trace(), said, name="spanward.escalation"), service="mailer"))
    (data,) = eventually(lambda: hook.about("mailer"))
    assert (data["name"], data["alerts"][0]["message"]) == ("outcome_unknown", "At mail <EMAIL_ADDRESS>.")


def test_what_a_real_guard_could_not_undo_is_posted_as_an_escalation_and_a_finding(gateway, hook, tmp_path):
    guard = Guard(gateway.http, journal=f"sqlite:///{tmp_path}/journal.db")
    guard.instrument(provider := TracerProvider(resource=Resource({"service.name": "guarded"}), shutdown_on_exit=False))

    @guard.tool()
    def send_mail():
        return "sent"

    with pytest.raises(LookupError), guard.run("welcome"):
        send_mail()
        raise LookupError
    provider.shutdown()
    eventually(lambda: {"no_clean_rollback", "stranded_action"} <= {data["name"] for data in hook.about("guarded")})
    (data,) = [data for data in hook.about("guarded") if data["name"] == "stranded_action"]
    assert (data["severity"], data["advice_url"]) == ("high", "https://spanward.example/docs/findings#stranded_action")
    assert "send_mail" in data["alerts"][0]["message"]


def test_a_rejected_message_is_kept_and_can_be_resent_even_to_a_renamed_webhook(gateway, hook):
    hook.answer = lambda body: 403
    traces = trip(gateway, "refused")
    (export,) = eventually(lambda: operate(gateway, "list_rejected")["exports"])
    assert (export["destination"], export["why"], export["traces"]) == ("alerts/webhook", "HTTP 403", traces)
    hook.come_back()
    traces += trip(gateway, "refused")  # held back, when its webhook leaves the policy

    reload(gateway, policy())
    assert operate(gateway, "settle_rejected", ids=[], resend=True) == {"exports": 0, "left": 2}
    reload(gateway, policy(hook.settings(name="renamed")))
    assert operate(gateway, "settle_rejected", ids=[], resend=True) == {"exports": 2, "left": 0}
    eventually(lambda: [trace for data in hook.about("refused") for trace in listed(data)] == traces)


def test_alerts_and_cool_downs_outlast_an_outage_and_a_kill_but_not_erasure(gateway, hook):
    reload(gateway, policy(hook.settings(name="oncall")))
    trip(gateway, "cooling")
    eventually(lambda: hook.about("cooling"))
    hook.answer = lambda body: 500
    (waiting,) = trip(gateway, "outage")
    eventually(lambda: not gateway.metric("destination_up", destination="alerts/oncall"))
    erased, *held = trip(gateway, "cooling") + trip(gateway, "cooling", 25)
    assert gateway.fetch(f"{gateway.admin}/readyz")[0] == 200
    assert operate(gateway, "erase", traces=[erased], subjects=[])["erased"]["the backlog of alerts/oncall"] == 1

    gateway.restart()
    hook.come_back()
    eventually(lambda: hook.about("outage"))
    attempts = [(headers["webhook-id"], body) for headers, body in hook.attempts if waiting.encode() in body]
    assert len(attempts) > len(set(attempts)) == 1
    held += trip(gateway, "cooling")
    trip(gateway, "afterwards")
    eventually(lambda: hook.about("afterwards"))
    assert len(hook.about("cooling")) == 1

    reload(gateway, policy(hook.settings(name="oncall"), cool_down="1ms"))
    (data,) = eventually(lambda: hook.about("cooling")[1:])
    assert data["count"] == len(held) == 26
    assert set() < set(listed(data)) < set(held)
