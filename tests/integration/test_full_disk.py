"""A real disk that fills up: a tmpfs, in namespaces of the test's own so that it needs no root."""

import contextlib
import os
import string
import subprocess
from pathlib import Path

import pytest

from tests.gateway.test_eviction import MARKS
from tests.support.commands import SPANWARD
from tests.support.gateway import Gateway, eventually
from tests.support.spans import new_trace, request, root, span, turns


@pytest.fixture
def gateway(tmp_path, cleanup):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=50m,mode=700 tmpfs "$0" && echo mounted && exec sleep infinity'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    holder = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    cleanup.callback(holder.kill)
    assert holder.stdout.readline() == b"mounted\n"
    gateway = Gateway(tmp_path)
    gateway.program = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", SPANWARD]
    gateway.data, gateway.seen_from_here = disk, Path(f"/proc/{holder.pid}/root{disk}")
    cleanup.callback(gateway.kill)
    return gateway.start(gateway.program)


def noise(size):
    """Text that compresses badly, and in which the scrubber has little to look at."""
    return os.urandom(size).translate((string.ascii_lowercase * 9).ljust(256).encode()).decode()


def is_taken(gateway, one):
    return gateway.post("/v1/traces", request(one).SerializeToString())[0] == 200


def test_a_gateway_that_fills_its_disk_makes_room_and_keeps_its_violations(gateway, tmp_path):
    violation = new_trace()
    gateway.send(root(violation, {"guardrail.action": "block", "input.value": "worth keeping"}))
    for _ in range(300):
        failed = root(new_trace(), {"input.value": os.urandom(150_000).hex(" ", 4)}, error="no")
        eventually(lambda: is_taken(gateway, failed))  # noqa: B023
    eventually(lambda: gateway.metric("spans_delivered_total", destination="hot/local") == 301, 120)
    assert gateway.metric("evicted_total", what="failure_payloads")
    assert "database or disk is full" not in (tmp_path / "log").read_text()
    show = [*gateway.program, "show", violation.hex(), "--json", "--data", gateway.data]
    assert b"worth keeping" in subprocess.check_output(show)


def test_on_a_disk_that_something_else_keeps_filling_it_starts_and_answers_checkpoints(gateway):
    trace = new_trace()
    eventually((gateway.seen_from_here / "ballast").exists)
    gateway.send(*turns(trace, 9))
    for _ in range(2):
        gateway.kill()
        with contextlib.suppress(OSError), (gateway.seen_from_here / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        gateway.start(gateway.program)
        assert gateway.checkpoint(trace, "model")["abort"]["rule"] == "turns"
    (gateway.seen_from_here / "filler").unlink()
    eventually(lambda: is_taken(gateway, root(new_trace())))


@pytest.mark.parametrize(("outcome", "is_kept_open"), [("success", True), ("violation", False)])
def test_one_run_that_fills_the_disk_is_delivered_and_makes_room(gateway, outcome, is_kept_open):
    def is_over():
        if is_kept_open:
            gateway.checkpoint(trace, "model")
        return gateway.metric("spans_delivered_total", destination="cold/local") >= taken

    gateway.set_policy({"sampling": {"idle_timeout": "3s"}, "budgets": {"turns": None}})
    eventually(lambda: "reloaded" in gateway.log)
    trace, taken, marks = new_trace(), 0, MARKS[outcome].get("attributes", {})
    while is_taken(gateway, span(trace, taken + 2, marks | {"input.value": noise(200_000)})):
        taken += 1
    assert taken > 100
    eventually(lambda: is_over() and is_taken(gateway, root(new_trace())), 180)
