"""What the gateway does for the people whom proxied runs name: caps, alerts and erasure."""

import json

from tests.support.gateway import eventually
from tests.support.provider import MESSAGES, Turn
from tests.support.proxied import Agent
from tests.support.webhook import Hook


def test_a_user_whose_cap_is_used_up_does_not_reach_the_model_however_the_request_names_them(new_proxied, new_backend):
    hook = new_backend(Hook)
    pools = {"per": "user", "cost": 0.0005, "every": "month"}
    proxied = new_proxied({"pools": pools, "alerts": {"webhooks": [hook.settings()]}})
    proxied.provider.script = lambda number, _: Turn(text=f"Answer {number}.")
    ada = Agent(f"{proxied.base}/user=ada")
    assert [ada.say("And then?").run() for _ in range(3)] == [1, 1, 0]
    assert "The monthly cap of 0.0005 USD for this user is used up" in ada.refusal["message"]
    assert not Agent(proxied.base, headers={"X-Spanward-User": "ada"}).run()
    assert not Agent(proxied.base, user="ada").run()
    assert not Agent(proxied.base, MESSAGES, metadata={"user_id": "ada"}).run()
    assert (Agent(f"{proxied.base}/user=bob").run(), len(proxied.provider.heard)) == (1, 3)
    eventually(lambda: "spend" in [alert["name"] for alert in hook.about(proxied.service)])


def test_a_model_whose_cap_is_used_up_gets_no_first_call(new_proxied):
    proxied = new_proxied({"pools": {"per": "model", "tokens": 150, "every": "month"}})
    assert [Agent(proxied.base, model=model).run(3) for model in ("large", "large", "small")] == [2, 0, 2]


def test_erasing_a_user_takes_their_proxied_runs(proxied):
    assert [Agent(proxied.base, user=f"{name}-{proxied.service}").run() for name in ("ada", "bob")] == [8, 8]
    proxied.wait_for("spanward.summary", 2)
    report = json.loads(proxied.gateway.command("erase", "--subject", f"ada-{proxied.service}", "--json").stdout)
    assert report["traces"] == [proxied.spans("chat")[0].trace_id.hex()] and report["erased"]["the spool"] == 1
