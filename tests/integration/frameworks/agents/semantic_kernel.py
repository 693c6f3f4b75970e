import os
from functools import partial
from types import SimpleNamespace

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"  # read on import

from opentelemetry import trace
from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent, HandoffOrchestration, OrchestrationHandoffs
from semantic_kernel.agents.runtime import InProcessRuntime
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelArguments, kernel_function

from spanward_guard.adapters.semantic_kernel import protect
from tests.integration.frameworks.agents.job import MOST_STEPS, PROMPT

USE_TOOLS = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=MOST_STEPS)


def new_kernel(job):
    kernel = Kernel(services=[OpenAIChatCompletion(ai_model_id=job.model, async_client=job.client())])
    kernel.add_functions("shop", [kernel_function(tool) for tool in job.tools])
    return kernel


def new_agent(job, name="support", **options):
    options |= {"name": name, "description": name, "function_choice_behavior": USE_TOOLS}
    return ChatCompletionAgent(kernel=new_kernel(job), **options)


async def ask(job, agent):
    if job.stream:
        return "".join([str(chunk) async for chunk in agent.invoke_stream(PROMPT)])
    return str(await agent.get_response(PROMPT))


async def agent(job, guard):
    return await ask(job, protect(new_agent(job, job.name or "support"), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def subagent(job, guard):
    specialist = protect(new_agent(job, "specialist"), guard)
    return await ask(job, protect(new_agent(job, plugins=[specialist]), guard))


async def handoff(job, guard):
    members = [protect(new_agent(job, name), guard) for name in ("support", "specialist")]
    team = HandoffOrchestration(members, OrchestrationHandoffs().add("support", "specialist"))
    runtime = InProcessRuntime()
    with trace.get_tracer(__name__).start_as_current_span("request"):  # or each member has a trace of its own
        runtime.start()
        try:
            return str(await (await team.invoke(PROMPT, runtime)).get())
        finally:
            await runtime.stop_when_idle()


async def prompt_function(job, guard):
    kernel = protect(new_kernel(job), guard)
    arguments = KernelArguments(PromptExecutionSettings(function_choice_behavior=USE_TOOLS))
    if job.stream:
        return "".join([str(chunk[0]) async for chunk in kernel.invoke_prompt_stream(PROMPT, arguments=arguments)])
    return str(await kernel.invoke_prompt(PROMPT, arguments=arguments))


async def kernel_of_the_call(job, guard):
    agent, kernel = protect(new_agent(job), guard), new_kernel(job)
    calls = {name: partial(getattr(agent, name), kernel=kernel) for name in ("invoke_stream", "get_response")}
    return await ask(job, SimpleNamespace(**calls))


async def later_service(job, guard):
    agent = new_agent(job)
    protect(agent.kernel, guard).add_service(*new_kernel(job).services.values(), overwrite=True)
    return await ask(job, agent)


async def unprotected_subagent(job, guard):
    return await ask(job, protect(new_agent(job, plugins=[new_agent(job, "specialist")]), guard))


async def unguardable(job, guard):
    protect(new_kernel(job).get_service(), guard)
