from functools import partial
from types import SimpleNamespace

from agent_framework import Agent, RawAgent, chat_middleware
from agent_framework.observability import enable_sensitive_telemetry
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder

from spanward_guard.adapters.agent_framework import protect
from tests.integration.frameworks.agents.job import MOST_STEPS, PROMPT

enable_sensitive_telemetry()


def new_agent(job, name="support", **options):
    limits = {"max_iterations": MOST_STEPS, "max_consecutive_errors_per_request": MOST_STEPS}
    client = OpenAIChatCompletionClient(job.model, async_client=job.client(), function_invocation_configuration=limits)
    return Agent(client, name=name, **{"tools": job.tools} | options)


async def ask(job, agent):
    if job.stream:
        return "".join([update.text async for update in agent.run(PROMPT, stream=True)])
    return (await agent.run(PROMPT)).text


async def agent(job, guard):
    return await ask(job, protect(new_agent(job, job.name or "support"), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def subagent(job, guard):
    specialist = protect(new_agent(job, "specialist"), guard)
    return await ask(job, protect(new_agent(job, tools=[specialist.as_tool()]), guard))


async def handoff(job, guard):
    options = {"require_per_service_call_history_persistence": True}
    members = [protect(new_agent(job, name, **options), guard) for name in ("support", "specialist")]
    workflow = HandoffBuilder(participants=members).with_start_agent(members[0]).build()
    return await ask(job, workflow.as_agent())


async def retrying(job, guard):
    @chat_middleware
    async def try_again(context, call_next):
        try:
            await call_next()
            if context.stream:  # which fails only when it is read
                await context.result.get_final_response()
        except Exception:
            await call_next()

    return await ask(job, protect(new_agent(job, middleware=[try_again]), guard))


async def later_middleware(job, guard):
    agent = protect(new_agent(job), guard)
    agent.middleware = []
    return await ask(job, agent)


async def middleware_of_the_call(job, guard):
    @chat_middleware
    async def ask_twice(context, call_next):
        await call_next()
        if context.stream:
            await context.result.get_final_response()
        await call_next()

    agent = protect(new_agent(job), guard)
    return await ask(job, SimpleNamespace(run=partial(agent.run, middleware=[ask_twice])))


async def unprotected_subagent(job, guard):
    return await ask(job, protect(new_agent(job, tools=[new_agent(job, "specialist").as_tool()]), guard))


async def unguardable(job, guard):
    protect(RawAgent(new_agent(job).client), guard)
