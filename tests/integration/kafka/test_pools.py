"""Pools on workers that come and go."""

import json
import time

from tests.gateway.test_caps import POLICY, spend
from tests.support.gateway import eventually


def caps(worker, *arguments):
    return [json.loads(line) for line in worker.command_as_process("caps", *arguments, "--json").stdout.splitlines()]


def test_a_cap_is_one_total_that_outlives_every_worker_and_follows_erasure(new_workers, broker):
    workers, users = new_workers(POLICY), ("user-ada", "user-bob")
    (first, second), front = workers.add_several(2), workers.add("--receive-only")
    workers.balanced()
    assert {spend(server, 100, user) for server in (first, second, front) * 3 for user in users} == {None}
    assert [one["used"] for one in caps(front)] == [0.9, 0.9, 1980]
    assert spend(front, 100, users[1]) == "spend"
    front.command_as_process("caps", users[1], "--lift")
    time.sleep(2)  # a worker writes its pages every second
    workers.lose(first)
    workers.lose(second)
    third = workers.add()
    workers.balanced()

    assert [spend(front, 50, users[0]), spend(third, 50, users[0]), spend(third, 900, users[1])] == [
        None,
        "spend",
        None,
    ]
    (ada,) = caps(third, users[0])
    assert json.loads(third.command_as_process("erase", "--subject", users[0], "--json").stdout)["caps"] == 1
    assert not caps(third, users[0])

    def is_gone():
        latest = {(one.partition(), one.key()): one.value() for one in broker.records(workers.topics["state"])}
        return {value for (_, key), value in latest.items() if ada["hash"].encode().hex().encode() in key} == {None}

    eventually(is_gone)
