import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.types import ClauseEquals

from spanward_processors.conventions.info import Deployment, ModelCall, Usage
from spanward_processors.run.list_prices import providers
from spanward_processors.run.prices import Pricer, Prices
from tests.support.spans import model, root, span
from tests.support.world import World, summary_of

TUNED = "ft:gpt-4o-mini-2024-07-18:acme::x"
CACHED = {"gen_ai.usage.cache_read.input_tokens": 600, "gen_ai.usage.cache_creation.input_tokens": 300}


def named(name, **more):
    return {"gen_ai.request.model": name} | {key.replace("__", "."): value for key, value in more.items()}


def listed(name, read, provider=None, **more):
    usage = genai_prices.Usage(input_tokens=read, output_tokens=10, **more)
    return pytest.approx(float(genai_prices.calc_price(usage, name, provider_id=provider).total_price))


@pytest.mark.parametrize("size", [1000, 300_000])
def test_every_listed_model_costs_what_the_library_says(size):
    pricer, at, compared = Pricer(Prices(), "USD"), datetime(2026, 6, 1, 12, tzinfo=UTC), 0
    usage = Usage(size, 70, cached=600, cache_writes=300)
    theirs = genai_prices.Usage(input_tokens=size, output_tokens=70, cache_read_tokens=600, cache_write_tokens=300)
    for provider in providers():
        for one in provider.models:
            clause = getattr(one.match, "or_", [one.match])[0]
            if not isinstance(clause, ClauseEquals) or not one.get_prices(at).input_mtok:
                continue
            name, start = clause.equals, int(at.timestamp()) * 10**9
            call = ModelCall(b"", b"", start, start, "", "", "", name, "", usage, True, "", Deployment(name))
            call.provider = provider.id
            expected = genai_prices.calc_price(theirs, name, provider_id=provider.id, genai_request_timestamp=at)
            assert pricer.call(call, usage).cost == pytest.approx(float(expected.total_price)), (provider.id, name)
            compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    ("attributes", "name", "provider"),
    [
        (named("GPT-4o"), "gpt-4o", None),
        (named("openai/gpt-4o"), "gpt-4o", None),
        (named("openai:gpt-4o"), "gpt-4o", None),
        (named("google-gla:gemini-2.0-flash"), "gemini-2.0-flash", None),
        (named("groq:llama-3.3-70b-versatile"), "llama-3.3-70b-versatile", "groq"),
        (named("bedrock:us.amazon.nova-pro-v1:0"), "amazon.nova-pro-v1:0", "aws"),
        (named("nova-lite-v1:0", gen_ai__system="AWS"), "amazon.nova-lite-v1:0", "aws"),
        (named(TUNED, gen_ai__system="openai"), TUNED, "openai"),
        (named("models/gemini-2.0-flash"), "gemini-2.0-flash", None),
        (named("our-deployment", gen_ai__response__model="gpt-4o-2024-05-13"), "gpt-4o-2024-05-13", None),
        (named("claude-sonnet-4-5", gen_ai__provider__name="openai"), "claude-sonnet-4-5", None),
        (named("bedrock/us.anthropic.claude-sonnet-4-20250514-v1:0"), "claude-sonnet-4-20250514", None),
        (named("llama-3.3-70b-versatile", server__address="api.groq.com"), "llama-3.3-70b-versatile", "groq"),
        (named("gpt-4o", server__address="localhost"), "gpt-4o", None),
        (named("deepseek-chat", server__address="127.0.0.1"), "deepseek-chat", None),
        (named("mistral-nemo", server__address="127.0.0.1", gen_ai__system="mistral_ai"), "mistral-nemo", None),
        (named("mistral-nemo", server__address="llm.example.com"), "mistral-nemo", None),
    ],
)
def test_a_model_is_known_however_it_is_named(attributes, name, provider, trace):
    assert summary_of(model(trace, 2, 1000, attributes))["cost"] == listed(name, 1000, provider)


@pytest.mark.parametrize(
    "attributes",
    [
        *map(named, ("our-own", "deepseek-r1:8b", "ollama/deepseek-r1", "hosted_vllm/deepseek-r1")),
        named("deepseek-chat", gen_ai__system="ollama"),
        named("openai/gpt-oss-20b", server__address="localhost", gen_ai__system="openai"),
        *(named("mistral-nemo", server__address=host) for host in ("10.0.0.7", "::1", "gpu", "host.docker.internal")),
    ],
)
def test_a_cost_is_unknown_with_one_call_that_has_no_price(attributes, trace):
    summary = summary_of(model(trace, 2, 1000, named("gpt-4o")), model(trace, 3, 5, attributes), budgets=[{"cost": 1}])
    assert ("cost" in summary, summary["min_cost"], summary["blind"]) == (False, listed("gpt-4o", 1000), ["cost"])


def test_a_cost_is_unknown_with_one_call_that_has_no_tokens(trace):
    silent = span(trace, 3, {"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": ("stop",)})
    assert "cost" not in summary_of(model(trace, 2, 1000, named("gpt-4o")), silent)


def test_the_rate_for_a_long_context_goes_by_each_call(trace):
    sonnet = named("claude-sonnet-4-5")
    short = summary_of(*(model(trace, number, 150_000, sonnet) for number in (2, 3)), budgets=[])["cost"]
    long = summary_of(model(trace, 2, 300_000, sonnet), budgets=[])["cost"]
    assert (short / 2, long) == (listed("claude-sonnet-4-5", 150_000), listed("claude-sonnet-4-5", 300_000))


def test_the_policy_comes_first_then_the_list_and_then_the_span(trace):
    prices = {"gpt-4o": {"input": 100, "cached_input": 10, "cache_write": 1000, "output": 0}}
    call = model(trace, 2, 1000, named("gpt-4o") | CACHED | {"gen_ai.usage.cost": 7.0})
    assert summary_of(call, prices=prices)["cost"] == 0.316
    assert summary_of(call)["cost"] == listed("gpt-4o", 1000, cache_read_tokens=600, cache_write_tokens=300)
    assert summary_of(model(trace, 2, 1000, {"gen_ai.usage.cost": 7.0}))["cost"] == 7


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("gpt-4o", 1), ("azure/gpt-4o-2024-08-06", 1), ("openai:gpt-4o", 1), ("gpt-4o-2024-05-13", 2),
        ("vertex_ai/claude-sonnet-4@20250514", 3), ("gpt-4o-mini", listed("gpt-4o-mini", 1000)),
    ],
)  # fmt: skip
def test_a_policys_price_covers_the_other_spellings_of_its_model(name, cost, trace):
    given = {"GPT-4o": 1000, "gpt-4o-2024-05-13": 2000, "claude-*": 3000}
    prices = {key: {"input": price, "output": 0} for key, price in given.items()}
    assert summary_of(model(trace, 2, 1000, named(name)), prices=prices)["cost"] == cost


def test_a_free_model_costs_zero(trace):
    assert summary_of(model(trace, 2), prices={"*": {"input": 0, "output": 0}})["cost"] == 0


def test_dollars_are_not_added_to_another_currency(trace):
    calls = model(trace, 2, 1000), model(trace, 3, 1000, named("gpt-4o", gen_ai__usage__cost=7.0))
    summary = summary_of(*calls, currency="eur", prices={"big-*": {"input": 100, "output": 0}})
    assert ("cost" in summary, summary["min_cost"], summary["currency"]) == (False, 0.1, "EUR")


def test_a_call_is_priced_by_whichever_of_its_spans_names_the_model(trace):
    world, outer = World(), span(trace, 2, {"gen_ai.operation.name": "chat"} | named("gpt-4o"))
    world.send(model(trace, 3, 1000, named(""), parent=2), outer, root(trace))
    world.settle()
    assert (world.summary(trace)["turns"], world.summary(trace)["cost"]) == (1, listed("gpt-4o", 1000))


def test_a_call_that_comes_after_the_run_has_settled_is_in_its_cost(trace):
    world, late = World(prices={"big-*": {"input": 1000, "output": 0}}), model(trace, 3, 100)
    for spans in ((model(trace, 2, 1000), root(trace)), (late,), (late, span(trace, 4))):
        world.send(*spans)
        world.settle()
    assert [one["spanward.run.cost"] for one in world.cold.made(trace, "summary")] == [1, 1.1]
    assert len({one.span_id for one in world.cold.spans(trace, "spanward.summary")}) == 2


def test_prices_are_loaded_only_when_needed_and_open_no_socket():
    program = """
import sys, threading, spanward_collector.commands
from spanward_processors.run.list_prices import list_price
assert "genai_prices" not in sys.modules
used = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and used.append(event))
assert list_price("gpt-4o", "", "", 1.8e9) and not list_price("our-own", "", "", 1.8e9)
assert (used, threading.active_count()) == ([], 1)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
