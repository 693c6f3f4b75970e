"""The ways in which an agent's traces can leave its runs uncounted, each with the likely cure."""

from collections import Counter
from typing import NamedTuple

from spanward_processors.run.tally import Tally

_LONE_CALLS_IN_A_ROW, _MOST_SERVICES = 5, 1000


class Gap(NamedTuple):
    title: str
    advice: str


GAPS = {
    "unknown_convention": Gap(
        "Model calls are not recognised",
        "The run looks like an agent's, but no span is known as a model call, so its turns are not counted, and its "
        "tokens may not be. See what `spanward explain` makes of it, then instrument the model's client, or name your "
        "attributes under `conventions` in the policy.",
    ),
    "no_model_spans": Gap(
        "A guarded run has no model spans",
        "Its tokens and loops are not counted. Switch on the framework's OpenTelemetry spans, with the tracer provider "
        "that the guard uses.",
    ),
    "single_call_traces": Gap(
        "Each model call is a trace of its own",
        "A budget applies to a trace, so none can trip. Start one span round the agent's whole run.",
    ),
    "broken_off": Gap(
        "A run through the proxy broke off",
        "The model asked for a tool, and no request answered it. That is harmless if the agent had stopped. If it went "
        "on with a rewritten history, it got a fresh budget: have it send one `traceparent` for the whole run, or name "
        "its conversation and give that a pool.",
    ),
}


class GapFinder:
    def __init__(self) -> None:
        self._lone_calls = Counter[str]()
        """By service, its latest traces in a row that were one model call and nothing more."""

    def gap_in(self, tally: Tally) -> str:
        """A key of `GAPS`, or nothing. Ask once for each run."""
        if tally.misses_model_calls:
            return "no_model_spans" if tally.is_guarded else "unknown_convention"
        turns = tally.spending.turns
        if not turns:
            return ""
        if tally.proxied_spans and not (tally.has_root or tally.agents) and turns.last and turns.last.asks_for_tools:
            return "broken_off"
        if tally.proxied_spans or turns.answered > 1 or tally.root_id not in turns:
            if self._lone_calls:
                self._lone_calls.pop(tally.service, None)
            return ""
        if len(self._lone_calls) >= _MOST_SERVICES:
            self._lone_calls.clear()
        self._lone_calls[tally.service] += 1
        is_one_step = turns.asked_for_tools or tally.spending.tool_calls
        return "single_call_traces" if is_one_step or self._lone_calls[tally.service] >= _LONE_CALLS_IN_A_ROW else ""
