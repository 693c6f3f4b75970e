"""The model proxy on workers."""

import itertools
import signal

from tests.support.gateway import eventually
from tests.support.provider import Provider
from tests.support.proxied import Agent


def test_runs_go_on_through_any_worker_and_outlive_their_owners(new_workers, backends, new_backend):
    provider = new_backend(Provider)
    workers = new_workers({"proxy": {"models": {"upstream": provider.url}}})
    (first, second), front = workers.add_several(2), workers.add("--receive-only")
    workers.balanced()
    bases = itertools.cycle(f"{worker.http}/proxy/models" for worker in (first, second, front))
    stopped, going = ([Agent(next(bases)) for _ in range(6)] for _ in range(2))
    for agent in stopped:
        agent.tidy = lambda agent: vars(agent).update(base=next(bases))
    assert [agent.run() for agent in stopped] + [agent.run(5) for agent in going] == [8] * 6 + [5] * 6
    eventually(lambda: len(backends["breaker"].spans(name="spanward.abort")) == 6)
    assert not any(worker.metric("proxy_gaps_total", gap="unchecked") for worker in workers.running)

    assert second.stop() == 0
    workers.lose(second)
    workers.balanced()
    for agent in stopped + going:
        agent.base, agent.tidy = f"{front.http}/proxy/models", lambda agent: None
    assert [agent.run() for agent in stopped + going] == [0] * 6 + [3] * 6


def test_calls_pass_and_runs_are_stopped_while_the_broker_is_frozen(new_workers, broker, new_backend):
    provider = new_backend(Provider)
    workers = new_workers({"proxy": {"models": {"upstream": provider.url}}})
    worker = workers.add()
    workers.balanced()
    agent = Agent(f"{worker.http}/proxy/models")
    assert agent.run(7) == 7
    broker.process.send_signal(signal.SIGSTOP)
    try:
        assert agent.run(3) == 1 and agent.refusal["type"] == "spanward_abort"
        assert worker.metric("proxy_gaps_total", gap="unchecked") == 1
    finally:
        broker.process.send_signal(signal.SIGCONT)
