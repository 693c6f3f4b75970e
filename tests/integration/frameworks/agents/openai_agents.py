from agents import (
    Agent,
    AgentHooks,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    retry_policies,
)
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from spanward_guard.adapters.openai_agents import protect
from tests.integration.frameworks.agents.job import MOST_STEPS, PROMPT

OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)  # in place of the upload to OpenAI


def new_agent(job, name="support", retry=None, **options):
    model = OpenAIChatCompletionsModel(job.model, job.client())
    options = {"tools": [function_tool(tool) for tool in job.tools]} | options
    return Agent(name, model=model, model_settings=ModelSettings(include_usage=True, retry=retry), **options)


async def ask(job, agent):
    if not job.stream:
        return (await Runner.run(agent, PROMPT, max_turns=MOST_STEPS)).final_output
    result = Runner.run_streamed(agent, PROMPT, max_turns=MOST_STEPS)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def agent(job, guard):
    return await ask(job, protect(new_agent(job), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def subagent(job, guard):
    specialist = protect(new_agent(job, "specialist"), guard).as_tool(None, None, max_turns=MOST_STEPS)
    return await ask(job, protect(new_agent(job, tools=[specialist]), guard))


async def handoff(job, guard):
    return await ask(job, protect(new_agent(job, handoffs=[new_agent(job, "specialist")]), guard))


async def retrying(job, guard):
    retry = ModelRetrySettings(max_retries=2, policy=retry_policies.http_status([503]))
    return await ask(job, protect(new_agent(job, retry=retry), guard))


async def with_hooks(job, guard):
    heard = []

    class Listener(AgentHooks):
        async def on_llm_start(self, *_):
            heard.append("model")

        async def on_tool_start(self, *_):
            heard.append("tool")

    await ask(job, protect(new_agent(job, hooks=Listener()), guard))
    return " ".join(heard)
