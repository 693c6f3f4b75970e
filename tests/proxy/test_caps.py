from tests.support.provider import Turn
from tests.support.proxied import Agent


def test_a_user_whose_cap_is_used_up_does_not_reach_the_model(new_proxied):
    proxied = new_proxied({"pools": {"per": "user", "cost": 0.0005, "every": "month"}})
    proxied.provider.script = lambda number, _: Turn(text=f"Answer {number}.")
    ada = Agent(f"{proxied.base}/user=ada")
    assert [ada.say("And then?").run() for _ in range(3)] == [1, 1, 0]
    assert "The monthly cap of 0.0005 USD for this user is used up" in ada.refusal["message"]
    assert (Agent(f"{proxied.base}/user=bob").run(), len(proxied.provider.heard)) == (1, 3)
