"""Finding runs by the words in their kept payloads."""

import asyncio
import json
import secrets
import time
from contextlib import closing

import pytest

from spanward_collector.exporters.local.search import Query, find_runs
from spanward_collector.exporters.local.workspace import LocalWorkspace
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import signal_of
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from tests.support.gateway import eventually
from tests.support.spans import logs, new_trace, request, root, tool

RESULT = json.dumps({"note": json.dumps("Déjà vu:\nRefund A-17 for 東京都 हिन्दी"), "rows": [4711]})


class Stored:
    def __init__(self, workspace, folder):
        self.workspace, self.folder, self.position = workspace, folder, 0

    def add(self, trace, message, content=Content.FULL):
        self.position += 1
        chunk = Chunk(trace, self.position, signal_of(message), content, message.SerializeToString())
        for _ in range(2):  # as after a crash
            asyncio.run(self.workspace.export(chunk.signal, [chunk]))

    def found(self, words, **having):
        return {one.entry.trace_id for one in find_runs(self.folder, Query(having, words=words), 10)}

    def holds(self, text):
        return any(text.encode() in path.read_bytes() for path in self.folder.path.iterdir())


@pytest.fixture
def stored(tmp_path):
    with closing(LocalWorkspace(tmp_path / "hot.db")) as workspace:
        yield Stored(workspace, DataFolder(tmp_path))


def test_all_the_words_must_occur_somewhere_in_the_run(stored):
    trace, other = new_trace(), new_trace()
    stored.add(trace, request(tool(trace, 2, {"q": "bicycle"}, RESULT)))
    stored.add(trace, request(tool(trace, 3, error="the helmet is gone")))
    stored.add(trace, logs(trace, "packed on Friday"))
    stored.add(
        other, request(tool(other, 2, {"q": "bicycle"}, "x" * 131_000 + " word" * 100 + " last"), service="desk")
    )
    for words in (
        "refund",
        "DEJA  vu",
        "a-17",
        "4711",
        "京都",
        "都",
        "हिन्दी",
        "helmet bicycle friday",
        '"refund* (helmet',
    ):
        assert stored.found(words) == {trace}, words
    for words in ("refun", "nrefund", "京東", "refund OR nothing", "text:refund", "NOT", '"', "*", "last refund"):
        assert stored.found(words) == set(), words
    assert stored.found("bicycle") == stored.found(" ") == {trace, other}
    assert stored.found("bicycle", service="desk") == stored.found("last") == {other}


def test_random_data_takes_little_room_and_does_not_crowd_out_the_words_beside_it(stored):
    stored.add(
        trace := new_trace(), request(tool(trace, 2, result=f"{secrets.token_bytes(150_000).hex(' ', 4)} overdue"))
    )
    assert stored.found("overdue") == {trace} and stored.workspace.size < 400_000


def test_storing_a_run_takes_no_more_steps_in_a_fuller_workspace(stored):
    steps = []
    stored.workspace._connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
    taken = []
    for _ in range(100):
        steps.clear()
        stored.add(trace := new_trace(), request(tool(trace, 2, {"q": "bicycle"})))
        taken.append(len(steps))
    assert taken[-1] < 1.5 * taken[1]


def test_storing_a_chunk_takes_no_more_steps_in_a_run_of_ever_more_words(stored, monkeypatch):
    monkeypatch.setattr("spanward_collector.exporters.local.words._MOST_WORDS", 500)
    steps, taken, (trace, other) = [], [], (new_trace(), new_trace())
    stored.add(other, request(tool(other, 2, result="overdue")))
    stored.workspace._connection.set_progress_handler(lambda: bool(steps.append(1)), 10)
    for number in range(2, 42):
        steps.clear()
        text = secrets.token_bytes(800).hex(" ", 4) + " overdue" * (number > 20)
        stored.add(trace, request(tool(trace, number, result=text)))
        taken.append(len(steps))
    assert taken[-1] < 1.5 * taken[5]
    assert stored.found("overdue") == {trace, other}


@pytest.mark.parametrize("way", ["erasure", "retention", "retention of payloads", "eviction"])
def test_the_words_leave_the_file_with_their_payload(stored, way):
    workspace, prune, word = stored.workspace, Intake(Policy()).prune, "q" + secrets.token_hex(8)
    stored.add(trace := new_trace(), request(tool(trace, 2, {"q": word}, error="no")))
    stored.add(trace, logs(trace, word + " again"))
    assert stored.found(word) == {trace} and stored.holds(word[2:])
    work = {
        "erasure": lambda: workspace.erase([trace]),
        "retention": lambda: workspace.expire(time.time() + 1),
        "retention of payloads": lambda: workspace.expire_payloads(time.time() + 1, prune),
        "eviction": lambda: workspace.evict_payloads("failure", lambda _: False, prune),
    }
    asyncio.run(work[way]())
    asyncio.run(workspace.truncate_log())
    assert not stored.found(word) and not stored.found("again") and not stored.holds(word[2:])


def test_the_command_finds_what_was_kept_and_nothing_that_was_removed_or_pruned(serve):
    gateway, failed, fine = serve(), new_trace(), new_trace()
    gateway.send(tool(failed, 2, {"q": "bicycle", "to": "zed@example.org"}, error="no"), root(failed))
    gateway.send(tool(fine, 2, {"q": "bicycle"}), root(fine))
    eventually(
        lambda: fine.hex() in gateway.command("traces").stdout and failed.hex() in gateway.command("traces").stdout
    )
    listed = eventually(lambda: gateway.command("traces", "--search", "Bicycle", "--json").stdout)
    assert [json.loads(line)["trace_id"] for line in listed.splitlines()] == [failed.hex()]
    assert "No run matches" in gateway.command("traces", "--search", "zed").stdout
