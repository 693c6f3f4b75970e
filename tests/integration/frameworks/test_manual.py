"""The Python of docs/guard/guard.md, each example in its framework's environment."""

import textwrap

import pytest

from tests.docs.pages import DEFAULT_GATEWAY, blocks_of
from tests.integration.frameworks.environments import environment_of
from tests.integration.frameworks.scripts import searches

WHOLE, *SET_UPS = blocks_of("docs/guard/guard.md#framework-adapters", "python")
ENVIRONMENTS = {
    "AutoGen": "autogen",
    "LangGraph and LangChain": "langgraph",
    "Microsoft Agent Framework": "agent_framework",
    "Pydantic AI": "pydantic_ai",
    "OpenAI Agents": "openai_agents",
}
WITH_AN_AGENT = """
import asyncio
from spanward_guard import Guard
from tests.integration.frameworks.agents.job import Job
from tests.integration.frameworks.agents.pydantic_ai import new_agent

Guard.__init__.__kwdefaults__["timeout_seconds"] = 60  # for a busy machine

async def main(agent):
{example}

asyncio.run(main(new_agent(Job({url!r}))))
"""


def test_the_first_example_stops_a_runaway(gateway, models, tmp_path):
    model = models.playing(searches())
    example = textwrap.indent(WHOLE.source.replace(DEFAULT_GATEWAY, gateway.http), "    ")
    program = WITH_AN_AGENT.format(example=example, url=model.url)
    assert environment_of("pydantic_ai").run("-c", program, cwd=tmp_path).startswith("turns ")
    assert model.calls == 8


@pytest.mark.parametrize("block", SET_UPS, ids=lambda block: block.heading)
def test_a_frameworks_set_up_runs_without_complaint(block, tmp_path):
    """An instrumentor that cannot do its work only logs that."""
    logged = "import logging, sys; logging.basicConfig(stream=sys.stdout)\n"
    assert environment_of(ENVIRONMENTS[block.heading]).run("-c", logged + block.source, cwd=tmp_path) == ""
