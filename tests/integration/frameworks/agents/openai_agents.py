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
from agents import handoff as handoff_to
from agents.realtime import RealtimeAgent
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from spanward_guard.adapters.openai_agents import protect
from spanward_guard.guardrails import Guardrail
from spanward_guard.screening import Screen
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
    return await ask(job, protect(new_agent(job, job.name or "support"), guard))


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


async def ask_with(job, guard, functions):
    tools = [function_tool(one, failure_error_function=lambda _, error: str(error)) for one in functions]
    return await ask(job, protect(new_agent(job, tools=tools), guard))


def file_tools(job, guard, hand_over):
    @guard.tool(effect="read")
    def read_file(customer: str) -> dict:
        """Reads a customer's file."""
        return job.record

    @guard.tool(effect="read")
    async def check_file(customer: str) -> str:
        """Checks a customer's file."""
        raise ValueError(f"The file is out of date: {job.record}")

    async def consult() -> str:
        """Asks a specialist."""
        specialist = protect(new_agent(job, "specialist"), guard)
        return (await Runner.run(specialist, str(await hand_over(job.record)))).final_output

    return [read_file, check_file, consult]


async def unscreened(job, guard):
    async def as_it_is(record):
        return record

    return await ask_with(job, guard, file_tools(job, guard, as_it_is))


async def screened(job, guard):
    files, anything = Screen(guard, schema={"type": "object", "required": ["account"]}), Screen(guard)

    async def hand_over(record):
        return (await files.ahandoff(record, to="specialist")).content

    read_file, check_file, consult = file_tools(job, guard, hand_over)
    return await ask_with(job, guard, [files.tool(read_file), anything.tool(check_file), consult])


async def guardrailed(job, guard):
    search = guard.tool(job.tools[0], undo=lambda call: job.tool_runs.remove(call.arguments["query"]))
    return await ask_with(job, guard, [Guardrail(guard, lambda text: "order 2" not in text).arguments(search)])


async def later_hooks(job, guard):
    agent = protect(new_agent(job), guard)
    agent.hooks = AgentHooks()
    return await ask(job, agent)


async def cloned(job, guard):
    return await ask(job, protect(new_agent(job), guard).clone(hooks=AgentHooks()))


async def unprotected_subagent(job, guard):
    specialist = new_agent(job, "specialist").as_tool(None, None, max_turns=MOST_STEPS)
    return await ask(job, protect(new_agent(job, tools=[specialist]), guard))


async def resumed_after_handoff(job, guard):
    """As in a process that takes up a saved run, which starts at the agent that it had reached."""
    specialist = new_agent(job, "specialist")
    specialist.handoffs.append(support := new_agent(job, handoffs=[handoff_to(specialist)]))
    protect(support, guard)
    return await ask(job, specialist)


async def unguardable(job, guard):
    protect(RealtimeAgent("support"), guard)
