"""One model call through the proxy: finds its run, asks the breaker, and records what came of it.

Nothing here may fail the call. Whatever cannot be done in time is left undone, and counted.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

import zstandard
from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.errors import BusyError, describe_safely
from spanward_collector.proxy.target import Target
from spanward_collector.service.dispatcher import Dispatcher
from spanward_processors.base.effort import if_quick, in_background
from spanward_processors.base.matching import MODEL, SERVICE, USER
from spanward_processors.breaker.rules import Step
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.pipeline.control import PROXY_CALL, CheckpointRequest
from spanward_processors.proxy import linking
from spanward_processors.proxy.api import Api, Failure, Reply
from spanward_processors.proxy.bodies import Json, parse_request
from spanward_processors.proxy.links import Claim, Put
from spanward_processors.proxy.requests import Request, all_messages, calls_and_results
from spanward_processors.proxy.spans import MOST_BYTES, Exchange, SpanMaker
from spanward_processors.run.records import Link, Trip

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_QUICK_BYTES = 256 << 10


async def aside(size: int, work: Callable[[], Result]) -> Result:
    """In a thread, unless it is so quick that other calls can wait for it. It may be begun twice."""
    done = if_quick(lambda: [work()]) if size <= _QUICK_BYTES else None
    return done[0] if done else await asyncio.to_thread(in_background, work)


class Call:
    def __init__(
        self, dispatcher: Dispatcher, target: Target, api: Api, request: Request, body: bytes, gaps: Counter[str]
    ) -> None:
        self._dispatcher, self._gateway, self._gaps = dispatcher, dispatcher.gateway, gaps
        self._target, self._api, self._request = target, api, request
        # It is held for as long as the reply takes.
        self._body, self._size = zstandard.compress(body, 1), len(body)
        self._names = target.names._replace(
            user=target.names.user or request.user[:LONGEST_NAME],
            conversation=target.names.conversation or request.conversation[:LONGEST_NAME],
        )
        self._keys_put: set[bytes] = set()
        self._model = request.model or _deployment_in(target.path)
        self._answered: tuple[Claim, Link] | None = None
        self._is_continued = self.is_linked = self.has_ended = False

    async def begin(self) -> Trip | None:
        """Returns the abort if the call is to be refused."""
        return await self._attempt("unchecked", self._begin())

    async def link(self, reply: Reply) -> None:
        """Call it before the agent has the whole reply, since its answer may come at once."""
        self.is_linked = True
        await self._attempt("unlinked", self._put_links(reply))

    async def end(self, reply: Reply, status: int, secrets: Iterable[str] = (), *, is_cut_short: bool = False) -> None:
        self.has_ended = True
        if reply.failure:
            reply.failure = _without(secrets, reply.failure, status)
        await asyncio.gather(self.link(reply), self._attempt("unstored", self._end(reply, status, is_cut_short)))

    async def _begin(self) -> Trip | None:
        request, parent = self._request, self._target.parent
        self._answered = await self._attempt("unlinked", self._claim())
        answered = self._answered[1] if self._answered else None
        self._link, self._is_continued = linking.next_link(request, answered, parent, self._names, self._gateway.now())
        policy = self._gateway.policy
        record_size = policy.kafka.max_record_size if policy.kafka else MOST_BYTES
        # The history takes half, and the scrubber would replace it whole if that were over its `max_size`.
        largest = min(policy.limits.attribute_size, 2 * policy.scrub.max_size, record_size)
        self._maker = SpanMaker(self._link, self._names, parent, largest)
        if answered and self._is_continued:
            tools = await aside(self._size, partial(self._tool_spans, answered))
        elif request.results and not request.said:
            # Its tools are still worth seeing, and under a `traceparent` they still count.
            self._gaps["unlinked"] += not answered
            tools = await aside(self._size, partial(self._tool_spans, replace(self._link, at=self._link.at - 0.001)))
        else:
            tools = []
        if trip := await self._checkpoint("model", tools):
            await asyncio.gather(self._hand_back(is_refused=self._is_continued), self._record([], is_last=True))
        return trip

    async def _put_links(self, reply: Reply) -> None:
        now, by_id = self._gateway.now(), self._api.keeps_history
        puts = {
            put.key: put
            for choice in (*reply.other_choices, reply)
            for put in linking.puts_of(self._request, choice, self._link, self._names, now, by_id=by_id)
            if put.key not in self._keys_put  # a stream may go on after it seemed complete
        }
        self._keys_put.update(puts)
        await asyncio.gather(*map(self._dispatcher.link, puts.values()))

    async def _end(self, reply: Reply, status: int, is_cut_short: bool) -> None:
        span = await aside(self._size, partial(self._model_span, reply, status, is_cut_short, self._gateway.now()))
        if reply.failure or is_cut_short:
            # The agent may try again. If this was its first call, it begins another run by that.
            await self._hand_back(is_refused=False)
            is_last = not self._is_continued
        else:
            is_last = linking.is_final(self._request, reply) and not linking.is_summary(self._request, reply)
        await self._record([span], reply.failure, is_last=is_last)

    async def _claim(self) -> tuple[Claim, Link] | None:
        for claim in await aside(self._size, partial(linking.claims_of, self._request, self._names)):
            if link := await self._dispatcher.link(claim):
                return claim, link
        return None

    async def _hand_back(self, *, is_refused: bool) -> None:
        """The reply that the request answered is open to an answer again, or stays refused for as long as its run."""
        if not self._answered:
            return
        claim, link = self._answered
        if is_refused:
            until = self._gateway.now() + self._gateway.policy.sampling.remember
            link = replace(link, is_refused=True, answer=claim.answer.own, said=claim.answer.said, until=until)
        await self._attempt("unlinked", self._dispatcher.link(Put(claim.key, link)))

    def _parsed(self) -> Json:
        return parse_request(zstandard.decompress(self._body), self._api.history_key)

    def _tool_spans(self, answered: Link) -> list[Span]:
        request = self._request
        parts = request.answered + request.results
        if 0 < len({result.call_id for result in request.results} & answered.tools.keys()) < len(answered.tools):
            parts = calls_and_results(self._api, self._parsed(), answered.tools)
        return list(self._maker.tool_spans(parts, answered))

    def _model_span(self, reply: Reply, status: int, is_cut_short: bool, now: float) -> Span:
        instructions, history = all_messages(self._api, self._parsed())
        host, model = self._target.url.host or "", self._model
        exchange = Exchange(self._api.provider, host, model, instructions, history, reply, status, is_cut_short)
        return self._maker.model_span(exchange, now)

    async def _record(self, spans: list[Span], failure: Failure | None = None, *, is_last: bool) -> None:
        # A lone call in the agent's own trace needs no span round it.
        if is_last and (self._is_continued or not self._link.parent_id):
            spans.append(self._maker.agent_span(self._gateway.now(), failure))
        if spans:
            await self._checkpoint("none", spans)

    async def _checkpoint(self, step: Step, spans: list[Span]) -> Trip | None:
        link, names = self._link, self._names
        agents = (names.agent,) if names.agent else ()
        attributes = (SERVICE, names.service), (USER, names.user), (MODEL, self._model)
        call_id = PROXY_CALL + link.span_id.hex()
        question = CheckpointRequest(
            link.trace_id, step, call_id, link.conversation, "", agents, attributes + names.attributes
        )
        asking = self._dispatcher.checkpoint(question, [self._maker.request_of(spans)] if spans else [])
        if not (answer := await self._attempt("unchecked" if step == "model" else "unstored", asking)):
            return None
        self._gaps["unstored"] += not answer[1]
        return answer[0].abort

    async def _attempt(self, gap: str, work: Awaitable[Result]) -> Result | None:
        try:
            return await work
        except Exception as error:
            self._gaps[gap] += 1
            if not isinstance(error, BusyError):
                log.error("the proxy let a call through %s: %s", gap, describe_safely(error))
            return None


def _without(secrets: Iterable[str], failure: Failure, status: int) -> Failure:
    """A provider may quote the key that it refuses, or part of it."""
    message = "" if status in (401, 403) else failure.message
    for secret in secrets:
        message = message.replace(secret, "<API_KEY>") if len(secret) > 8 else message
    return failure._replace(message=message)


def _deployment_in(path: str) -> str:
    """Azure OpenAI takes the model from the path."""
    return path.partition("/deployments/")[2].partition("/")[0]
