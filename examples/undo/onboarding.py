"""An agent sets up a shared workspace, is refused shared billing, and switches to another plan.

python examples/undo/onboarding.py [JOURNAL_URL]
"""

import sys
import tempfile
from collections import Counter

from spanward_guard import Call, Guard, Landed, NotLanded, Refused

folder = tempfile.TemporaryDirectory()
guard = Guard(journal=sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder.name}/journal.db")

PEOPLE = ["ann", "bob", "cho", "dev", "eva"]
# These stand for the chat service, and for people's inboxes.
teams: set[str] = set()
channels: set[str] = set()
invitations: list[tuple[str, str]] = []


def delete_team(call: Call) -> None:
    teams.discard(call.arguments["name"])


def find_team(call: Call) -> Landed | NotLanded:
    name = call.arguments["name"]
    return Landed(name) if name in teams else NotLanded()


@guard.tool(undo=delete_team, probe=find_team)
def create_team(name: str) -> str:
    teams.add(name)
    return name


@guard.tool(undo=lambda call: channels.discard(call.result), idempotent=True)
def create_channel(team: str, name: str) -> str:
    channels.add(channel := f"{team}/{name}")
    return channel


@guard.tool(deferred=True)  # an e-mail cannot be taken back, so it waits for the commit
def invite(team: str, person: str) -> None:
    invitations.append((person, team))


@guard.tool
def set_up_billing(team: str, plan: str) -> None:
    if plan == "shared":
        raise Refused("this tenant may not share billing")


def onboard(team_name: str, billing: str) -> None:
    team = create_team(team_name)
    for name in ("general", "support", "sales"):
        create_channel(team, name)
    for person in PEOPLE:
        invite(team, person)
    set_up_billing(team, billing)


with guard.run("onboard acme") as run:
    try:
        with run.branch("shared workspace"):
            onboard("acme-shared", billing="shared")
    except Refused:
        print("left of the first plan:", [*teams, *channels, *invitations])
        with run.branch("own workspace"):
            onboard("acme", billing="own")

print("teams:", *teams)
print("channels:", *sorted(channels))
print("invitations:", *(f"{person} to {team} x{count}" for (person, team), count in Counter(invitations).items()))
