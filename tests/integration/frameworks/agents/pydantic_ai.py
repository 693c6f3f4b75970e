from pydantic_ai import Agent, ModelRetry
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import Hooks, RetryOnModelErrors
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from spanward_guard.adapters.pydantic_ai import protect
from tests.integration.frameworks.agents.job import MOST_STEPS, PROMPT

Agent.instrument_all()


async def tell_the_model(ctx, *, error, **_):
    """Left alone, a tool's exception ends the run."""
    raise ModelRetry(str(error))


def new_agent(job, tools=None, capabilities=()):
    model = OpenAIChatModel(job.model, provider=OpenAIProvider(openai_client=job.client()))
    capabilities = [Hooks(tool_execute_error=tell_the_model), *capabilities]
    return Agent(model, name=job.name, tools=tools or job.tools, retries=MOST_STEPS, capabilities=capabilities)


async def ask(job, agent):
    if job.stream:
        async with agent.run_stream(PROMPT) as stream:
            return await stream.get_output()
    return (await agent.run(PROMPT)).output


async def agent(job, guard):
    return await ask(job, protect(new_agent(job), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def subagent(job, guard):
    async def specialist() -> str:
        return await ask(job, protect(new_agent(job), guard))

    return await ask(job, protect(new_agent(job, [specialist]), guard))


async def retrying(job, guard):
    return await ask(job, protect(new_agent(job, capabilities=[RetryOnModelErrors()]), guard))


async def options_of_the_call(job, guard):
    agent, other = protect(new_agent(job), guard), new_agent(job)
    options = {"model": other.model, "capabilities": [Hooks()]}
    if not job.stream:
        return (await agent.run(PROMPT, **options)).output
    async with agent.run_stream_events(PROMPT, **options) as events:
        return len([event async for event in events])


async def overridden(job, guard):
    agent = protect(new_agent(job), guard)
    with agent.override(model=new_agent(job).model, capabilities=[Hooks()]):
        return await ask(job, agent)


async def wrapped(job, guard):
    return await ask(job, protect(WrapperAgent(protect(new_agent(job), guard)), guard))


async def fallback(job, guard):
    model = FallbackModel(new_agent(job).model, new_agent(job).model)
    return await ask(job, protect(Agent(model, tools=job.tools), guard))


async def unguardable(job, guard):
    protect(new_agent(job), guard).realtime("any")
