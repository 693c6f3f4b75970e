import os
import signal
import socket

import psutil

from tests.support.commands import spanward
from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, root, turns

ANY_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--admin", "127.0.0.1:0"]


def refusal(data, *arguments, **environment):
    """The one line with which `serve` declines to start."""
    done = spanward("serve", "--data", data, *ANY_PORTS, *arguments, check=False, env=os.environ | environment)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_sigterm_delivers_what_has_ended_and_keeps_the_rest(serve, new_backend):
    cold, dead, ended, going = new_backend(), new_backend(), new_trace(), new_trace()
    dead.go_down()
    workspaces = {"cold": cold.workspace(), "hot": dead.workspace()}
    gateway = serve({"sampling": {"settle_after": "1h"}, "workspaces": workspaces}, Gateway)
    (scrubber,) = psutil.Process(gateway.process.pid).children()
    gateway.send(root(ended, error="no"), *turns(going, 5))
    assert "in use by another gateway" in refusal(gateway.data)
    assert (gateway.stop(), scrubber.is_running(), "Traceback" in gateway.log) == (0, False, False)
    assert (cold.numbers(ended), cold.numbers(going)) == ([1], [])
    dead.come_back()
    gateway.start()
    assert gateway.checkpoint(going, "none")["remaining"]["turns"] == 3
    eventually(lambda: dead.numbers(ended) == [1])


def test_a_port_in_use_or_open_to_strangers_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for flag in ("--grpc", "--http"):
            assert f"{address}: address already in use; choose another with {flag}" in refusal(tmp_path, flag, address)
    assert "--allow-unauthenticated" in refusal(tmp_path, "--http", "0.0.0.0:0")


def test_a_policy_is_reloaded_and_a_bad_one_refused(serve):
    gateway, trace = serve(), new_trace()
    gateway.send(*turns(trace, 3))
    gateway.set_policy({"budgets": [{"turns": 20}], "scrub": {"paths": [{"path": "$..nickname"}]}})
    eventually(lambda: gateway.checkpoint(trace, "none")["remaining"]["turns"] == 17)
    gateway.send(model(trace, 9, attributes={"output.value": '{"nickname": "Sparrowhawk"}'}, error="no"))
    eventually(lambda: gateway.metric("removals_total"))

    gateway.set_policy({"budgets": [{"turnz": 1}]})
    eventually(lambda: gateway.metric("policy_reloads_total", outcome="refused") == 1)
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.metric("policy_reloads_total", outcome="refused") == 2)
    assert "did you mean turns?" in gateway.log
    assert gateway.checkpoint(trace, "none")["remaining"]["turns"] == 16


def test_keys_rotate_and_a_wrong_one_destroys_nothing(serve):
    gateway, trace = serve(), new_trace()
    gateway.send(*turns(trace, 5))
    first = (key_file := gateway.data / "spool.key").read_text().strip()
    gateway.command_as_process("rotate-key")
    gateway.kill()
    second, third = key_file.read_text().strip(), os.urandom(32).hex()
    key_file.unlink()

    before = {path: path.read_bytes() for path in gateway.data.iterdir() if path.is_file()}
    assert "has the key" in refusal(gateway.data)
    wrong = refusal(gateway.data, SPANWARD_SPOOL_KEY=first)
    assert "is not the one" in wrong and first not in wrong
    assert before == {path: path.read_bytes() for path in gateway.data.iterdir() if path.is_file()}

    for number, keys in enumerate([f"{third},{second}", third]):
        gateway.environment = {"SPANWARD_SPOOL_KEY": keys}
        gateway.restart()
        assert gateway.checkpoint(trace, "none", model(trace, 10 + number))["remaining"]["turns"] == 2 - number
