import os
from types import SimpleNamespace

from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    CodeExecutorAgent,
    MessageFilterAgent,
    MessageFilterConfig,
    SocietyOfMindAgent,
)
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core.code_executor import CodeResult
from autogen_core.tools import FunctionTool, StaticWorkbench
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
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
    return await ask(job, protect(new_agent(job, job.name or "support"), guard))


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


async def unprotected_subagent(job, guard):
    return await ask(job, protect(new_agent(job, tools=[AgentTool(new_agent(job, "specialist"))]), guard))


async def society(job, guard):
    team = RoundRobinGroupChat([new_agent(job)], max_turns=1)
    return await ask(job, protect(SocietyOfMindAgent("society", team, new_client(job)), guard))


async def filtered(job, guard):
    inner = MessageFilterAgent("filtered", new_agent(job), MessageFilterConfig(per_source=[]))
    return await ask(job, protect(RoundRobinGroupChat([inner], max_turns=1), guard))


class Custom(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, helper):
        super().__init__("custom", "Has a helper do the work.")
        self.helpers = {"only": helper}

    async def on_messages(self, messages, cancellation_token):
        return await self.helpers["only"].on_messages(messages, cancellation_token)

    async def on_reset(self, cancellation_token):
        pass


async def custom(job, guard):
    return await ask(job, protect(Custom(new_agent(job)), guard))


async def writing_code(job, guard):
    class Executor(LocalCommandLineCodeExecutor):
        async def execute_code_blocks(self, code_blocks, cancellation_token):
            job.tool_runs.append("code")
            return CodeResult(0, "done")

    team = RoundRobinGroupChat([new_agent(job), CodeExecutorAgent("runner", Executor())], max_turns=2)
    return str(await protect(team, guard).run(task="```python\nprint(1)\n```"))


async def with_parts_elsewhere(job, guard):
    member = new_agent(job)
    member.settings = SimpleNamespace(client=vars(member).pop("_model_client"))
    protect(RoundRobinGroupChat([member]), guard)


async def unguardable(job, guard):
    protect(RoundRobinGroupChat([Custom(job.client())]), guard)
