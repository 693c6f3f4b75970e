"""The one object that an agent's code holds."""

import ssl
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn, overload

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from typing_extensions import Unpack

from spanward_guard.boundary.wrapping import is_checked
from spanward_guard.gateway.address import find_address
from spanward_guard.gateway.checkpoints import (
    CheckpointRequest,
    Checkpoints,
    OnUnavailable,
    Remaining,
    Step,
    run_attributes,
)
from spanward_guard.gateway.connection import Connection
from spanward_guard.journal.database import DEFAULT_URL
from spanward_guard.journal.store import KEEP_DAYS, LEASE_SECONDS, Journal
from spanward_guard.runs.recovery import recover
from spanward_guard.runs.run import Run, block
from spanward_guard.runs.scope import current_scope
from spanward_guard.runs.wrapping import wrap
from spanward_guard.runtime import ASYNCIO, BLOCKING, Function, run_blocking
from spanward_guard.telemetry import Telemetry
from spanward_guard.tools.declaration import Tool, ToolOptions
from spanward_guard.tools.failures import Classify
from spanward_guard.tools.job import Services
from spanward_guard.tools.retry import Retry


class Guard:
    """Opens runs, declares tools, and asks the gateway at `endpoint` before each step. One serves a whole process.

    `timeout_seconds` bounds one request, apart from the name look-up, and a checkpoint makes a request for each
    megabyte of spans. With `on_unavailable="continue"`, a trace that got no answer passes without asking for five
    seconds. `headers` are merged over those of the OpenTelemetry variable.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        on_unavailable: OnUnavailable = "continue",
        timeout_seconds: float = 2.0,
        journal: str = DEFAULT_URL,
        journal_key: str | bytes | None = None,
        lease_seconds: float = LEASE_SECONDS,
        keep_days: float = KEEP_DAYS,
        retry: Retry | None = None,
        classify: Classify | None = None,
    ) -> None:
        if retry and not isinstance(retry, Retry):
            raise ValueError("retry must be a Retry, such as Retry(attempts=3)")
        address = find_address(endpoint, headers, tls)
        self._connection = Connection(address) if address else None
        self._checkpoints = Checkpoints(self._connection, on_unavailable, timeout_seconds)
        self._services = Services(Journal(journal, journal_key, lease_seconds, keep_days), Telemetry())
        self._retry, self._classify = retry or Retry(), classify
        self._providers: list[TracerProvider] = []

    def instrument(self, tracer_provider: TracerProvider) -> None:
        """Exports the provider's spans to the gateway, and hands over the ended ones at each checkpoint.

        While the gateway is down, spans beyond 4,096 or 256 MiB are shortened: values over 1 KiB become digests. Beyond
        32 MiB of those the oldest are dropped, model and tool calls last. At exit the guard tries for three seconds.
        """
        if tracer_provider in self._providers:
            return
        if self._checkpoints.outbox and not hasattr(tracer_provider, "add_span_processor"):
            raise TypeError(
                "instrument needs the SDK's provider: make one with opentelemetry.sdk.trace.TracerProvider()"
            )
        self._providers.append(tracer_provider)
        self._services.telemetry.use(tracer_provider)
        if self._checkpoints.outbox:
            tracer_provider.add_span_processor(self._checkpoints.outbox)
            tracer_provider.add_span_processor(self._checkpoints.open_spans)

    def run(
        self,
        goal: str = "",
        id: str | None = None,  # noqa: A002
        pause_on: Iterable[type[BaseException]] = (),
        *,
        conversation: str | None = None,
        user: str | None = None,
        attributes: Mapping[str, object] | None = None,
    ) -> Run:
        """An exception undoes the run, unless it is one of `pause_on`. The same `id` resumes a run.

        An exception of `pause_on` pauses the run even if a framework swallows it. A resumed run gets the recorded
        result of each earlier call that still stands, once, if the arguments and branch names are the same. The end of
        the block waits up to `lease_seconds` for writes in flight. A cancelled rollback or commit goes on in the
        background, and a second Ctrl-C leaves the rest to recovery.

        Each checkpoint names `conversation`, `user` and `attributes` to the gateway, for its pools and its index.
        """
        named = run_attributes(user, attributes)
        return Run(self._services, self._checkpoints, str(goal), str(id) if id else None, pause_on, conversation, named)

    def checkpoint(self, step: Step, *, call_id: str | None = None, agent: str | None = None) -> Remaining:
        """Asks for the current run, or else the current trace. Returns what is left, or raises `Aborted`.

        The agents of the trace's open spans are named to the gateway. `agent` names one that has no such span.
        """
        return self._checkpoints.ask(_request(step, call_id, agent))

    async def acheckpoint(self, step: Step, *, call_id: str | None = None, agent: str | None = None) -> Remaining:
        return await self._checkpoints.ask_async(_request(step, call_id, agent))

    def block(self, reason: str) -> NoReturn:
        """`Run.block` for the current run, or else the current trace."""
        raise block(self._checkpoints, self._services.telemetry, _request("none", None).trace_id, reason)

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> Function: ...

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Function]: ...

    def tool(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declares a tool. With no options it writes, is not idempotent and cannot be undone.

        Under plain `with`, coroutine hooks run on the guard's own event loop, and under `async with`, blocking hooks
        run in a thread. A coroutine hook must use the guard's async methods. A tool that a hook calls runs unguarded.

        A tool is not retried once it has called another tool that writes. When a delete or an undo is repeated after an
        attempt that may have landed, a 404 counts as success.

        A tool that raises `Aborted` is probed at once and undone with the run. One that pauses in its own body is
        probed when the run ends or calls it again, unless it is idempotent, and its snapshot is restored only by a
        rollback. Such a tool must ask before it acts, and its `classify` can return "genuine" to say that it wrote
        nothing.
        """
        if function is None:
            return partial(self.tool, **options)
        if is_checked(function):
            raise ValueError("put a screen or a guardrail above guard.tool, so that an undo gets the real result")
        classifiers = tuple(filter(None, (options.pop("classify", None), self._classify)))
        defaults: dict[str, Any] = {"name": getattr(function, "__name__", ""), "retry": self._retry}
        if isinstance(omitted := options.get("omit"), str):
            options["omit"] = [omitted]
        tool = Tool(function=function, classifiers=classifiers, **defaults | options)
        if (known := self._services.tools.get(tool.name)) and _origin(known) != _origin(tool):
            raise ValueError(f"two tools are named {tool.name}; give one a name=, so that recovery can tell them apart")
        self._services.tools[tool.name] = tool
        return wrap(self._services, tool)

    def recover(self) -> dict[str, str]:
        """Finishes or undoes the runs whose lease has run out. Returns the status of each, by its id.

        A call whose outcome is unknown is probed. With no probe its snapshot is restored, or it is repeated and undone
        if it is idempotent; any other escalates.

        A process that is alive but silent may yet finish what it had begun. Its write or deferred call escalates unless
        the probe answers, and its undo unless the effect is gone. Its capture escalates. So does its call with a
        snapshot, and older calls then wait, because snapshots are restored in order. Until that process reports or
        dies, `erase` and `not-landed` are refused.
        """
        return run_blocking(recover(self._services, BLOCKING))

    async def arecover(self) -> dict[str, str]:
        return await recover(self._services, ASYNCIO)


def _request(step: Step, call_id: str | None, agent: str | None = None) -> CheckpointRequest:
    if scope := current_scope.get():
        return scope._run._request(step, call_id, agent)
    return CheckpointRequest(trace.get_current_span().get_span_context().trace_id, step, call_id, None, agent)


def _origin(tool: Tool) -> tuple[str, ...]:
    """A tool that is defined anew for each request is still the same tool."""
    return tuple(getattr(tool.function, name, "") for name in ("__module__", "__qualname__"))
