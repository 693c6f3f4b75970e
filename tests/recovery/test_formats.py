"""A data folder of every released format must open, whole.

To add one for a new format: `python -m tests.recovery.test_formats`. Never make an existing one again.
"""

import json
import os
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import apsw
import pytest

from spanward_collector.errors import UserError
from spanward_collector.exporters.local import upgrading
from spanward_collector.exporters.local import workspace as local
from spanward_collector.exporters.local.reading import latest_runs, read_run
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_collector.exporters.local.workspace import LocalWorkspace
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.outbox import SET_ASIDE
from spanward_collector.spool.store import SCHEMA, open_store
from spanward_processors.export.pending import Workspace
from tests.support.backend import Backend
from tests.support.commands import spanward_here
from tests.support.gateway import Gateway, eventually
from tests.support.spans import PAYLOAD, logs, model, root, span, tool, turns
from tests.support.stored import cold_over_time

ARCHIVES = Path(__file__).parent.parent / "data"
LATEST = max(SCHEMA.version, local.SCHEMA.version)
KEY = {"SPANWARD_SPOOL_KEY": "-".join(["fixture"] * 5)}
UNFINISHED, STOPPED, LIFTED, SUCCESS, CHANGED, LATER = (bytes([number]) * 16 for number in range(1, 7))


def policy(hot, breaker):
    """Nothing in it expires, so the folder never grows old."""
    forever = dict.fromkeys(["hot", "breaker", "cold_payloads", "rejected"], "forever")
    return {
        "sampling": dict.fromkeys(["idle_timeout", "late_window", "remember"], "forever"),
        "pools": [{"conversation": "*", "tokens": 1000}],
        "workspaces": {"hot": hot.workspace() | {"local": True}, "breaker": breaker.workspace() | {"local": True}},
        "retention": forever,
    }


def served_by(version, trace, number):
    return model(trace, number, attributes={"gen_ai.response.model": f"big-model-{version}"})


def make_archive():
    hot, breaker = Backend(), Backend()
    hot.go_down()
    breaker.answer = lambda _: 400
    with (
        tempfile.TemporaryDirectory() as folder,
        Gateway(Path(folder), policy(hot, breaker), environment=KEY) as gateway,
    ):
        gateway.send(*turns(UNFINISHED, 5), *turns(STOPPED, 9), *turns(LIFTED, 9), model(SUCCESS, 2))
        gateway.send(served_by("old", CHANGED, 2), served_by("new", CHANGED, 3), root(CHANGED))
        gateway.send(logs(SUCCESS, "a line of the log"))
        gateway.send(
            tool(STOPPED, 20, {"password": "not a real one"}), root(STOPPED), root(SUCCESS, {"user.id": "u-1"})
        )
        for step, call_id in [("model", "a"), ("model", "b"), ("none", "b")]:
            gateway.checkpoint(UNFINISHED, step, call_id=call_id, conversation_id="talk")
        gateway.checkpoint(STOPPED, "tool")
        gateway.command("lift", LIFTED.hex(), "--by", "fixture")
        eventually(lambda: not gateway.metric("backlog_bytes", destination="hot/local"))
        assert gateway.stop() == 0
        with tarfile.open(ARCHIVES / f"format-{LATEST}.tar.xz", "x:xz") as archive:
            for path in [gateway.data / "keyring.json", *sorted(gateway.data.glob("*.db"))]:
                archive.add(
                    path, path.name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False)
                )


def unpack(version, folder):
    with tarfile.open(ARCHIVES / f"format-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


@pytest.mark.parametrize("version", range(1, LATEST + 1))
def test_a_stored_data_folder_opens_whole(version, tmp_path, serve, new_backend):
    unpack(version, tmp_path / "data")
    hot, breaker = new_backend(), new_backend()
    gateway = serve(policy(hot, breaker), environment=KEY)
    assert gateway.checkpoint(UNFINISHED, "model", call_id="a")["remaining"]["turns"] == 2
    assert gateway.checkpoint(UNFINISHED, "none", model(UNFINISHED, 9, 500))["abort"]["rule"] == "conversation_tokens"
    assert gateway.checkpoint(STOPPED, "tool")["abort"]["rule"] == "turns"
    assert gateway.checkpoint(LIFTED, "none")["remaining"]["turns"] == 8

    gateway.send(span(SUCCESS, 3, error="late"))
    gateway.command("rejected", "--resend")
    eventually(lambda: len(hot.in_full(STOPPED)) == 9 and hot.in_full(SUCCESS) == [2] and "a line of the log" in hot)
    eventually(lambda: breaker.made(LIFTED, "lift"))
    assert PAYLOAD in gateway.command("show", STOPPED.hex(), "--json").stdout
    assert json.loads(gateway.command("erase", "--subject", "u-1", "--json").stdout)["traces"] == [SUCCESS.hex()]
    assert [one.entry.trace_id for one in find_runs(DataFolder(gateway.data), Query({"tool": "search"}), 5)] == [
        STOPPED
    ]
    if version > 1:
        gateway.send(served_by("new", LATER, 2), root(LATER, error="no"))
        eventually(lambda: hot.made(LATER, "summary"))
        assert hot.made(CHANGED, "summary")[0]["spanward.findings"] == ["model_changed"]
        assert "spanward.findings" not in hot.made(LATER, "summary")[0]


@pytest.mark.parametrize(
    ("reason", "queue"),
    [
        ("HTTP 400", "rejected"),
        ("HTTP 206, with 400 for 2 of the batch", "rejected"),
        ("2 of the batch: too old", "not offered"),
        ("HTTP 206, which did not say what became of each item", "not offered"),
        ("the destination has left the policy", "not offered"),
    ],
)
def test_what_format_2_set_aside_is_offered_again_only_if_that_is_safe(reason, queue, tmp_path, monkeypatch):
    unpack(2, tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | KEY)
    with closing(apsw.Connection(str(tmp_path / "spool.db"))) as database:
        database.execute("UPDATE parcels SET rejection = ? WHERE queue = 'rejected'", (reason,))
    with open_store(DataFolder(tmp_path), None) as store:
        assert store.outbox.queues(SET_ASIDE) == [("breaker/otlp", queue)]


@pytest.mark.parametrize("version", range(1, LATEST))
def test_stored_runs_get_their_user_and_model_in_the_upgrade(version, tmp_path, monkeypatch):
    unpack(version, tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | KEY)
    assert (
        "start the gateway on them once"
        in spanward_here("traces", "--user", "u-1", "--data", tmp_path, check=False).stderr
    )
    for name in Workspace:
        LocalWorkspace(DataFolder(tmp_path).workspace(name)).close()
    run = json.loads(spanward_here("traces", "--user", "u-1", "--json", "--data", tmp_path).stdout)
    assert (run["trace_id"], run["cost"]) == (SUCCESS.hex(), None)
    assert find_runs(DataFolder(tmp_path), Query(words=PAYLOAD), 10)
    by_model = json.loads(spanward_here("traces", "--by", "model", "--json", "--data", tmp_path).stdout)
    assert (by_model["model"], by_model["cost"], by_model["runs"]) == ("big-model", None, by_model["unpriced_runs"])


def test_runs_that_3d93285_stored_with_prices_users_and_conversations_are_added_up(tmp_path, serve):
    unpack("2-users", tmp_path / "data")
    gateway = serve({"retention": dict.fromkeys(["hot", "breaker", "cold_payloads"], "forever")}, environment=KEY)

    def costs(by, *more):
        rows = map(json.loads, gateway.command("traces", "--by", by, "--json", *more).stdout.splitlines())
        return [(one[by], one["runs"], one["cost"]) for one in rows]

    assert costs("conversation", "--user", "u-1") == [("talk", 2, 0.47)]
    assert costs("model") == [("big-model", 2, 0.28), ("small", 1, 0.19), ("gpt-4o", 1, None)]
    gateway.send(model(LATER, 2, attributes={"gen_ai.usage.cost": 1.0}), root(LATER, {"user.id": "u-1"}))
    eventually(lambda: [row[1:] for row in costs("user")] == [(3, 1.47), (1, None)])
    usage = json.loads(gateway.command("report", "--user", "u-2", "--json").stdout)["usage"]
    assert [(one["model"], one["cost"]) for one in usage] == [("gpt-4o", 0.000325)]


def contents(folder):
    runs = [run | {"user": None} for run in latest_runs(folder, Query(), 100)]  # the upgrade finds those
    return runs, [read_run(folder, run["trace_id"]) for run in runs]


def test_local_workspaces_of_format_1_read_the_same_before_and_after_their_upgrade(tmp_path, monkeypatch):
    unpack(1, tmp_path)
    folder = DataFolder(tmp_path)
    before = contents(folder)
    assert {STOPPED, SUCCESS} <= {run["trace_id"] for run in before[0]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upgrading, "astuple", Mock(side_effect=KeyboardInterrupt))
        LocalWorkspace(folder.workspace("cold"))
    assert contents(folder) == before

    for name in Workspace:
        LocalWorkspace(folder.workspace(name)).close()
    assert contents(folder) == before
    (listed,) = find_runs(folder, Query({"tool": "search", "rule": "turns", "reason": "breaker"}), 5)
    assert (listed.entry.trace_id, listed.entry.payload_bytes) == (STOPPED, None)
    settled = [run for run in before[0] if "cold" in run["workspaces"]]
    totals = cold_over_time(folder, 0, 2**62)
    assert sum(one.input_tokens for one in totals) == sum(run["input_tokens"] for run in settled) > 0


@pytest.mark.parametrize("name", ["spool.db", "register.db", "keyring.json", "cold.db"])
def test_a_newer_format_is_refused_and_left_as_it_is(name, tmp_path, monkeypatch):
    unpack(LATEST, tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | KEY)
    if name.endswith(".json"):
        (tmp_path / name).write_text('{"version": 99}')
    else:
        with closing(apsw.Connection(str(tmp_path / name))) as database:
            database.pragma("user_version", 99)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(UserError, match=f"{name} has format 99"), open_store(DataFolder(tmp_path), None):
        latest_runs(DataFolder(tmp_path), Query(), 1)
    assert (tmp_path / name).read_bytes() == before


if __name__ == "__main__":
    make_archive()
