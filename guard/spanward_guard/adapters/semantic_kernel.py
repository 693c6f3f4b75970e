"""Checkpoints for Semantic Kernel."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.filters import AutoFunctionInvocationContext, FilterTypes

from spanward_guard import Guard
from spanward_guard.adapters._aborts import unwrapping
from spanward_guard.adapters._intercepting import call_within, checkpointed, intercept, stream_within

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound=ChatCompletionAgent | Kernel)


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes an agent or a kernel, and covers the chat services that the kernel has by now."""
    kernel = agent.kernel if isinstance(agent, ChatCompletionAgent) else agent
    model_call = checkpointed(guard, "model")
    for service in kernel.services.values():
        if isinstance(service, ChatCompletionClientBase):
            # The tool loop runs inside the public methods, and no filter sees its model calls.
            intercept(service, "_inner_get_chat_message_contents", call_within(model_call))
            intercept(service, "_inner_get_streaming_chat_message_contents", stream_within(model_call))
    intercept(kernel, "invoke", call_within(partial(unwrapping, guard)))
    intercept(kernel, "invoke_stream", stream_within(partial(unwrapping, guard)))
    if not any(isinstance(added, _ToolFilter) for _, added in kernel.auto_function_invocation_filters):
        # The one kind of filter whose exception is not handed to the model as the tool's result.
        kernel.add_filter(FilterTypes.AUTO_FUNCTION_INVOCATION, _ToolFilter(guard))
    return agent


class _ToolFilter:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def __call__(
        self,
        context: AutoFunctionInvocationContext,
        next: Callable[[AutoFunctionInvocationContext], Awaitable[None]],  # noqa: A002 (passed by this name)
    ) -> None:
        await self._guard.acheckpoint("tool")
        await next(context)

    def __deepcopy__(self, _: object) -> "_ToolFilter":
        """A hand-off clones the kernel with its filters, and they are to share the guard."""
        return self
