"""Checkpoints for Semantic Kernel."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.text_completion_client_base import TextCompletionClientBase
from semantic_kernel.filters import AutoFunctionInvocationContext, FilterTypes

from spanward_guard import Guard
from spanward_guard.adapters._aborts import unwrapping
from spanward_guard.adapters._intercepting import call_within, checkpointed, intercept, stream_within
from spanward_guard.adapters._reaching import cannot_guard, owner_of

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound=ChatCompletionAgent | Kernel)
_MODEL_CALLS = [
    (ChatCompletionClientBase, "get_chat_message_contents", call_within),
    (ChatCompletionClientBase, "get_streaming_chat_message_contents", stream_within),
    (TextCompletionClientBase, "get_text_contents", call_within),
    (TextCompletionClientBase, "get_streaming_text_contents", stream_within),
]


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes an agent or a kernel. Also covers later services, the kernel of a call, and agents as plugins."""
    if isinstance(agent, ChatCompletionAgent):
        _protect_kernel(agent.kernel, guard)
        intercept(agent, "_get_chat_completion_service_and_settings", partial(_with_kernel_of_call, guard))
    elif isinstance(agent, Kernel):
        _protect_kernel(agent, guard)
    else:
        raise cannot_guard(agent, "protect takes a ChatCompletionAgent or a Kernel")
    return agent


def _protect_kernel(kernel: Kernel, guard: Guard) -> None:
    def changing(method: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
        result = method(*args, **kwargs)
        _protect_kernel(result if isinstance(result, Kernel) else kernel, guard)
        return result

    for service in kernel.services.values():
        _protect_service(service, guard)
    intercept(kernel, "add_service", changing)
    intercept(kernel, "clone", changing)
    intercept(kernel, "invoke", call_within(partial(unwrapping, guard)))
    intercept(kernel, "invoke_stream", stream_within(partial(unwrapping, guard)))
    if not any(isinstance(added, _ToolFilter) for _, added in kernel.auto_function_invocation_filters):
        # The one kind of filter whose exception is not handed to the model as the tool's result.
        kernel.add_filter(FilterTypes.AUTO_FUNCTION_INVOCATION, _ToolFilter(guard))


def _protect_service(service: object, guard: Guard) -> None:
    """The tool loop runs inside the public methods, and no filter sees its model calls. So this takes the inner ones,
    unless the service has none of its own.
    """
    for base, name, within in _MODEL_CALLS:
        if isinstance(service, base):
            inner = f"_inner_{name}"
            has_inner = getattr(type(service), inner) is not getattr(base, inner)
            intercept(service, inner if has_inner else name, within(checkpointed(guard, "model")))


def _with_kernel_of_call(guard: Guard, select: Callable[..., object], /, kernel: Kernel, **kwargs: Any) -> object:
    _protect_kernel(kernel, guard)
    return select(kernel=kernel, **kwargs)


class _ToolFilter:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def __call__(
        self,
        context: AutoFunctionInvocationContext,
        next: Callable[[AutoFunctionInvocationContext], Awaitable[None]],  # noqa: A002 (passed by this name)
    ) -> None:
        await self._guard.acheckpoint("tool")
        if isinstance(subagent := owner_of(getattr(context.function, "method", None)), ChatCompletionAgent):
            protect(subagent, self._guard)
        await next(context)

    def __deepcopy__(self, _: object) -> "_ToolFilter":
        """A hand-off clones the kernel with its filters, and they are to share the guard."""
        return self
