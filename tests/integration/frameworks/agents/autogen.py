import os

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core.tools import FunctionTool, StaticWorkbench
from autogen_ext.models.openai import OpenAIChatCompletionClient
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

from spanward_guard.adapters.autogen import protect
from tests.integration.frameworks.agents.job import MOST_STEPS, PROMPT

os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
OpenAIInstrumentor().instrument()


def new_client(job):
    usage = {"stream_options": {"include_usage": True}} if job.stream else {}
    return OpenAIChatCompletionClient(model=job.model, base_url=job.model_url, api_key="unused", max_retries=0, **usage)


def new_agent(job, name="support", **options):
    defaults = {"model_client": new_client(job), "tools": job.tools, "max_tool_iterations": MOST_STEPS}
    return AssistantAgent(name, model_client_stream=job.stream, **defaults | options)


async def ask(job, agent):
    if job.stream:
        *_, result = [event async for event in agent.run_stream(task=PROMPT)]
    else:
        result = await agent.run(task=PROMPT)
    return result.messages[-1].content


async def agent(job, guard):
    return await ask(job, protect(new_agent(job), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def subagent(job, guard):
    specialist = protect(new_agent(job, "specialist"), guard)
    return await ask(job, protect(new_agent(job, tools=[AgentTool(specialist)]), guard))


async def handoff(job, guard):
    members = [new_agent(job, handoffs=["specialist"]), new_agent(job, "specialist")]
    return await ask(job, protect(Swarm(members, max_turns=2), guard))


async def round_robin(job, guard):
    shared = new_client(job)
    members = [new_agent(job, name, model_client=shared, max_tool_iterations=1) for name in ("support", "sales")]
    return await ask(job, protect(RoundRobinGroupChat(members, max_turns=MOST_STEPS), guard))


async def one_step_with_workbench(job, guard):
    workbench = StaticWorkbench([FunctionTool(tool, tool.__doc__) for tool in job.tools])
    return await ask(job, protect(new_agent(job, tools=None, workbench=workbench, max_tool_iterations=1), guard))
