import json

import pytest

from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, root
from tests.support.webhook import Hook

POLICY = {
    "prices": {"big-*": {"input": 1000, "output": 0}},
    "pools": [
        {"per": "user.id", "values": ["vip-*"], "cost": 4, "every": "month"},
        {"per": "user.id", "cost": 1, "every": "month"},
        {"per": "team", "tokens": 10_000, "every": "month"},
    ],
}
ADA = "user-ada"
ODD = "h0123456789abcdef"
"""An id that looks like a hash."""


def spend(gateway, tokens, user=ADA, team="search"):
    trace = new_trace()
    abort = gateway.checkpoint(trace, "none", model(trace, 2, tokens), user_id=user, attribute=f"team={team}")["abort"]
    gateway.send(root(trace))
    return abort and abort["rule"]


def caps(gateway, *arguments):
    return [json.loads(line) for line in gateway.command("caps", *arguments, "--json").stdout.splitlines()]


def api(gateway, path, body=None):
    headers = {"Authorization": f"Bearer {gateway.admin_token}", "Content-Type": "application/json"}
    status, reply, _ = gateway.fetch(f"{gateway.admin}/api/v1/{path}", body and json.dumps(body).encode(), headers)
    return status, json.loads(reply)


def test_caps_are_listed_lifted_and_erased_and_survive_a_kill(serve):
    gateway = serve(POLICY)
    assert [spend(gateway, 600), spend(gateway, 2000, "vip-1"), spend(gateway, 1, ODD, "a@example.org")] == [None] * 3
    gateway.restart()
    assert spend(gateway, 600) == "spend"
    listed = caps(gateway)
    assert [(one["per"], one["used"], one["limit"]) for one in listed[:3]] == [
        ("user.id", 1.2, 1), ("user.id", 2, 4), ("team", 3230, 10_000),
    ]  # fmt: skip
    assert {one["value"] for one in listed if one["value"] != one["hash"]} == {"search"}
    assert caps(gateway, ADA) == caps(gateway, listed[0]["value"]) == caps(gateway, "--limit", "1") == listed[:1]
    assert api(gateway, "caps?per=user")[1]["caps"] == [one for one in listed if one["per"] == "user.id"]
    assert [one["used"] for one in api(gateway, f"caps?value={ODD}")[1]["caps"]] == [0.001]
    assert "1.2000 USD  1.0000 USD  120%" in gateway.command("caps").stdout

    assert "no cap is used up" in gateway.command("caps", "search", "--lift", check=False).stderr
    gateway.command("caps", ADA, "--lift")
    gateway.restart()
    assert [spend(gateway, 900), spend(gateway, 100)] == [None, "spend"]
    assert [(one["spent"], one["used"]) for one in caps(gateway, ADA)] == [(2.2, 1)]
    assert [api(gateway, "caps/lift", {"value": listed[0]["hash"], "by": "ops"})[0] for _ in range(2)] == [200, 409]

    assert gateway.stop() == 0
    assert json.loads(gateway.command("erase", "--subject", ADA, "--json").stdout)["caps"] == 1
    assert not any(listed[0]["hash"].encode() in path.read_bytes() for path in gateway.data.glob("*.db*"))
    gateway.start()
    assert (caps(gateway, ADA), len(caps(gateway))) == ([], len(listed) - 1)


@pytest.mark.parametrize("metadata", [[], ["user.id"]])
def test_alerts_tell_of_a_cap_and_nothing_names_its_user(serve, new_backend, metadata):
    hook = new_backend(Hook)
    gateway = serve(POLICY | {"metadata": {"keys": metadata}, "alerts": {"webhooks": hook.settings(), "cool_down": 0}})
    assert [spend(gateway, 850), spend(gateway, 150), spend(gateway, 3500, "vip-1"), spend(gateway, 4000, "vip-2")] == [
        None,
        "spend",
        None,
        "spend",
    ]
    hashed = caps(gateway, ADA)[0]["hash"]
    for told in (
        f"user.id {hashed}: The monthly cap of 1 USD for this user is 85% used, with 0.85 spent. It starts again at 20",
        f"user.id {hashed}: The monthly cap of 1 USD for this user is used up",
        "team search: The monthly cap of 10,000 tokens for this team is 85% used, with 8,540 spent.",
    ):
        eventually(lambda told=told: told in str(hook.taken))
    assert (gateway.metric("caps_near_total"), gateway.metric("trips_total", rule="spend")) == (3, 2)
    stopped = json.loads(gateway.command("traces", "--workspace", "breaker", "--user", ADA, "--json").stdout)
    seen = [hook.taken, gateway.log, gateway.fetch(f"{gateway.admin}/metrics")[1], caps(gateway), stopped]
    assert not any(user in str([*seen, api(gateway, "policy")]) for user in (ADA, "vip-"))
