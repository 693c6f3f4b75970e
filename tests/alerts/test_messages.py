"""From runs to messages, in memory."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from spanward_collector.commands import app
from spanward_collector.config.loading import load_policy
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError
from spanward_collector.exporters.webhook.advice import advice_for
from spanward_collector.exporters.webhook.alert import Alert, Group, Kind, alerts_in
from spanward_collector.exporters.webhook.forms import FORMS, payload
from spanward_collector.exporters.webhook.grouping import (
    MOST_GROUPS,
    MOST_LISTED,
    CoolDown,
    Groups,
    as_chunks,
    entries_in,
)
from spanward_collector.exporters.webhook.settings import AlertSettings
from spanward_collector.net.listening import Address, Addresses
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline import control
from spanward_processors.run.records import Finding
from spanward_processors.scrubbing import jobs
from tests.support.spans import model, new_trace, request, root, span, tool, turns
from tests.support.webhook import Hook, new_secret
from tests.support.world import World

DOCS = Path(__file__).parents[2] / "docs"
TRIPS = Group(Kind.ABORT, "turns", "high", "shop")


class AlertingWorld(World):
    def restart(self, **policy):
        super().restart(alerts={"webhooks": {"url": "http://127.0.0.1", "format": "slack"}}, **policy)
        self.pipeline.configure(self.pipeline.policy, [one.route for one in self.pipeline.policy.destinations()])

    @property
    def alerts(self):
        sent = [message.SerializeToString() for message in self.got["alerts/webhook"].requests]
        chunks = [Chunk(b"run", 0, Signal.TRACES, Content.PRIORITY, data) for data in sent]
        return [alert for chunk in chunks for alert in alerts_in(chunk, self.now)]

    @property
    def told(self):
        return [(alert.group.kind, alert.group.name) for alert in self.alerts]


def test_a_run_that_only_fails_or_is_sampled_is_no_alert():
    world, failed, sampled = AlertingWorld(), new_trace(), new_trace(sampled=True)
    world.send(tool(failed, 2, error="no"), root(failed), model(sampled, 2), root(sampled))
    world.settle()
    assert world.hot.numbers(failed) == world.hot.numbers(sampled) == [1, 2]
    assert world.got["alerts/webhook"].requests == []


@pytest.mark.parametrize(("mode", "kind"), [("enforce", Kind.ABORT), ("observe", Kind.WOULD_ABORT)])
def test_a_trip_is_told_at_once_and_only_once(mode, kind):
    world, trace = AlertingWorld(budgets={"mode": mode}), new_trace()
    world.send(*turns(trace, 9))
    assert world.told == [(kind, "turns")]
    world.restart()
    if mode == "enforce":
        control.lift(world.pipeline, trace, "ada", "it is sound", world.now)
    world.send(model(trace, 20), root(trace))
    world.wait(3600)
    assert world.told == [(kind, "turns")]
    assert trace in world.spool.retained


def test_a_finding_is_told_when_its_run_settles_and_not_again_with_a_later_one():
    world, trace = AlertingWorld(), new_trace()
    for number, name in enumerate(["lost_update", "blind_retry"], 1):
        world.send(span(trace, number))
        before = world.told
        world.pipeline.record(world.pipeline.runs[trace], Finding(world.now, name, "medium", f"About {name}."))
        world.wait(0)
        assert world.told == before
        world.restart()
        world.settle()
        assert world.told == [*before, (Kind.FINDING, name)]
    data = payload(world.alerts[1:], AlertSettings(docs_url="https://wiki.example/spanward/"))["data"]
    assert (data["severity"], data["alerts"][0]["message"]) == ("medium", "About blind_retry.")
    assert data["advice_url"] == "https://wiki.example/spanward/findings#blind_retry"


def test_each_finding_in_the_manual_has_advice_of_its_own():
    names = [
        "unheard_of",
        *re.findall(r"^#+ `?([a-z]+_[a-z_]+)`?$", (DOCS / "guide" / "findings.md").read_text(), re.MULTILINE),
    ]
    assert len({advice_for(Group(Kind.FINDING, name, "low", "shop")).sentence for name in names}) == len(names) > 10


def test_an_agent_cannot_choose_the_title_of_an_escalation():
    world = AlertingWorld()
    world.send(span(new_trace(), 2, {"spanward.escalation.cause": "call_this_number"}, name="spanward.escalation"))
    assert world.told == [(Kind.ESCALATION, "unknown")]


def test_an_alert_that_the_scrubber_withholds_is_still_told():
    world = AlertingWorld()
    world._scrub = lambda batch: [jobs.withhold(job) for job in batch]
    world.send(*turns(new_trace(), 9))
    assert world.told == [(Kind.WITHHELD, "unknown")]


@pytest.mark.parametrize("seed", range(5))
def test_every_alert_is_counted_once_and_no_group_is_told_within_its_cool_down(seed):
    chance, stored, sent, told, last = random.Random(seed), [], Counter(), Counter(), {}
    for now in range(1, 140):
        for _ in range(chance.choice([0, 0, 1, 40]) if now < 100 else 0):
            service = f"service-{chance.choice([0, chance.randrange(200)])}"
            group = Group(Kind.ABORT, chance.choice(["turns", "tokens"]), "high", service)
            stored += as_chunks([Alert(group, now, chance.randbytes(16))])
            sent[group.name] += 1
        groups = Groups(entries_in(stored), cool_down=30)
        for message in groups.release(now):
            (group,) = {alert.group for alert in message}
            assert now - last.get(group, -30) >= 30
            assert len(message) <= MOST_LISTED + 1
            last[group] = now
            told[group.name] += sum(alert.count for alert in message)
        stored = as_chunks(groups.entries)
        assert len({entry.group for entry in groups.entries}) <= MOST_GROUPS + 2
    assert told == sent


def test_stored_alerts_still_open():
    group = b"\xa5group\x84\xa4kind\xaespanward.abort\xa4name\xa5turns\xa8severity\xa4high\xa7service\xa4shop"
    stored = [
        b"\x86\xa4type\xa5alert" + group + b"\xa2at\x07\xa8trace_id\xc4\x01t\xa7message\xa2hi\xa5count\x01",
        b"\x83\xa4type\xa4told" + group + b"\xa2at\x07",
    ]
    chunks = [Chunk(b"", 0, Signal.TRACES, Content.PRIORITY, data) for data in stored]
    assert list(entries_in(chunks)) == [Alert(TRIPS, 7, b"t", "hi"), CoolDown(TRIPS, 7)]


def parts_of(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from parts_of(inner)


@pytest.mark.parametrize(("form", "as_text"), [("slack", "plain_text"), ("teams", "TextRun")])
def test_words_from_a_trace_stay_text_in_a_chat_and_within_its_limits(form, as_text):
    words = "MARK <!here> @all <at>x</at> [a](https://a.example) www.b.example {{DATE(1)}}\n" + "\U0001f600" * 9000
    world = AlertingWorld()
    said = {"spanward.escalation.failed_at": words}
    world.send(request(span(new_trace(), 2, said, name="spanward.escalation"), service=words))
    (message,) = Groups(world.alerts * 1200).release(world.now)
    body = FORMS[form](payload(message, AlertSettings()))

    bearers = [part for part in parts_of(body) if any("MARK" in one for one in part.values() if isinstance(one, str))]
    assert [part["type"] for part in bearers] == [as_text] * (MOST_LISTED + 1)
    assert not [part for part in bearers if re.search(r"[<>@\n]|://|www\.|\{\{", part["text"])]
    assert "1,200 times" in bearers[0]["text"]
    assert max(len(part["text"]) for part in bearers) < 2000
    assert len(json.dumps(body, ensure_ascii=False).encode()) < 20_000


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.FINDING])
def test_the_manual_has_the_advice_that_an_alert_links_to(kind):
    page, anchor = advice_for(Group(kind, "name", "low", "shop")).page.split("#")
    [path] = DOCS.glob(f"*/{page}.md")
    assert re.search(rf"^#+ {anchor.replace('-', ' ')}$", path.read_text(), re.MULTILINE | re.I)


def write_policy(folder, *webhooks):
    (path := folder / "policy.yaml").write_text(json.dumps({"alerts": {"webhooks": webhooks}}))
    return path


@pytest.mark.parametrize(
    ("webhooks", "mistake"),
    [
        ([{"url": "hooks.example/HIDDEN", "format": "slack"}], "url: expected a URL"),
        ([{"url": "https://hooks.example:HIDDEN/", "format": "slack"}], "url: expected a URL"),
        ([{"url": "https://hooks.example/HIDDEN"}], "needs a secret"),
        ([{"url": "https://hooks.example/", "secret": "HIDDEN"}], "secret: expected whsec_"),
        ([{"url": "https://hooks.example/HIDDEN", "format": "Teams"}] * 2, "a name of its own"),
        ([{"name": "https://hooks.example/HIDDEN"}], "name: expected"),
        (["https://hooks.example/HIDDEN"], "expected keys and values"),
    ],
)
def test_a_mistake_is_named_without_its_value(tmp_path, webhooks, mistake):
    with pytest.raises(UserError, match=mistake) as refusal:
        load_policy(write_policy(tmp_path, *webhooks))
    assert "HIDDEN" not in str(refusal.value).replace(str(tmp_path), "")


def test_check_posts_a_test_alert_only_when_asked(tmp_path, new_backend):
    good, bad = new_backend(Hook), new_backend(Hook)
    bad.answer = lambda body: 404
    rotating = good.settings(name="good", secret=[good.secret, new_secret()])
    path = str(write_policy(tmp_path, {"name": "bad", "url": bad.url, "format": "slack"}, rotating))
    assert CliRunner().invoke(app, ["check", path]).exit_code == 0
    assert good.attempts == []

    result = CliRunner().invoke(app, ["check", path, "--send-test-alert"])
    assert "alerts/good took the test alert." in result.output
    assert str(result.exception) == "alerts/bad did not take the test alert (HTTP 404)"
    assert good.taken[0]["type"] == "spanward.test"
    assert len(set(good.attempts[0][0]["webhook-signature"].split())) == 2


def test_links_follow_the_admin_port_unless_the_policy_gives_one():
    addresses = Addresses(*(Address.parse("--admin", "0.0.0.0:9000"),) * 3)
    for given, url in (({}, "http://127.0.0.1:9000"), ({"console_url": "https://a.example"}, "https://a.example")):
        policy = GatewayPolicy(alerts=given | {"webhooks": [{"url": url, "format": "slack"}]})
        (hook,) = policy.linked_to(addresses.admin).alerts.destinations()
        assert hook.alerts.console_url == url
