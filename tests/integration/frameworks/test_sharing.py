"""Agents in several processes, and of several frameworks, on one budget or one quota."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.frameworks import scripts
from tests.integration.frameworks.model_server import ANSWER, Quota

NEIGHBOURS = ["agent_framework", "langgraph", "semantic_kernel"]


def test_a_coordinator_and_its_subagents_in_other_processes_share_eight_turns(agents, models):
    all_at_work = threading.Barrier(3, timeout=120)

    def looping_in_company():
        all_at_work.wait()
        yield from scripts.searches()

    subagents = {name: models.playing(looping_in_company()) for name in ("autogen", "langgraph", "openai_agents")}
    jobs = [{"url": agents(name).url, "model_url": model.url} for name, model in subagents.items()]
    coordinator = models.playing([scripts.turn_to("delegate")])

    outcome = agents("pydantic_ai").run(coordinator, subagents=jobs)

    assert (outcome.aborted, coordinator.calls) == ("turns", 1)
    assert sum(model.calls for model in subagents.values()) == 7
    assert all(model.calls for model in subagents.values())


@pytest.fixture
def share_a_quota(agents, models):
    """A rogue spends all that it can while its neighbours are each in the middle of a modest run."""

    def share(model_name):
        quota = Quota(30_000)
        rogue_starts, rogue_has_ended = (threading.Barrier(len(NEIGHBOURS) + 1, timeout=120) for _ in range(2))

        def modest():
            first, *rest = scripts.searches(2, tokens=300)
            yield first
            rogue_starts.wait()
            rogue_has_ended.wait()
            yield from rest

        rogue = models.playing(scripts.searches(tokens=4_000), quota)
        neighbours = {agents(name): models.playing(modest(), quota) for name in NEIGHBOURS}
        with ThreadPoolExecutor(len(NEIGHBOURS)) as threads:
            runs = [threads.submit(agent.run, model, model=model_name) for agent, model in neighbours.items()]
            rogue_starts.wait()
            outcome = agents("pydantic_ai").run(rogue, model=model_name)
            rogue_has_ended.wait()
        return (
            rogue,
            outcome,
            [(model.refused, run.result().answer) for model, run in zip(neighbours.values(), runs, strict=True)],
        )

    return share


def test_a_pool_stops_the_rogue_and_its_neighbours_get_no_429(share_a_quota):
    rogue, outcome, neighbours = share_a_quota("pooled")
    assert (outcome.aborted, rogue.calls, rogue.refused) == ("tokens_per_minute", 6, [])
    assert neighbours == [([], ANSWER)] * len(NEIGHBOURS)


def test_without_a_pool_the_rogue_keeps_to_its_own_budget_and_its_neighbours_get_429(share_a_quota):
    rogue, outcome, neighbours = share_a_quota("unpooled")
    assert (outcome.aborted, rogue.calls) == ("turns", 8)
    assert neighbours == [([429], None)] * len(NEIGHBOURS)
