"""Providers' list prices in US dollars, from the data that comes with genai-prices.

That library fetches newer data only if its `UpdatePrices` is started, and nothing here does so.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

CURRENCY = "USD"

_SELF_HOSTED = re.compile(r"ollama|vllm|lm.?studio|llama.?cpp|sglang")
_LOCAL_TAG = re.compile(r":(latest|[\d.x]+b\b)")
"""As in Ollama's `deepseek-r1:8b`, which costs nothing like the provider's model of that name."""
_OPEN_WEIGHTS = re.compile(r"gpt-oss|deepseek-(?!chat|reasoner)|gemma|glm|kimi|minimax|command-|\w+[sx]tral")
"""Of the models that are found by name alone, those that anyone can serve."""
_LOCAL_NAME = re.compile(r"[^.]+|.+\.(localhost|local|internal|lan|svc)")
_BEDROCK_VENDORS = ("amazon", "anthropic", "cohere", "deepseek", "meta", "mistral", "openai", "qwen")
_ON_BEDROCK = re.compile(rf"(\w+\.)?({'|'.join(_BEDROCK_VENDORS)})\.")
_PREFIXED = re.compile(r"(?!ft:|arn:)([a-z_-]+)[/:](.+)")
"""LiteLLM writes `openai/gpt-4o`, and Pydantic AI and LangChain `openai:gpt-4o`."""


class Rates(NamedTuple):
    """For a million tokens, in a call whose input is `above` so many."""

    input: float
    cached_input: float
    cache_write: float
    output: float
    above: int = -1
    per_call: float = 0


Tiers = tuple[Rates, ...]
"""The highest first. There are none where no price is known."""


def providers() -> list["Provider"]:
    """The import takes a fifth of a second, so it waits until a model needs a price."""
    from genai_prices.data import providers

    return providers


def list_price(model: str, provider: str, host: str, at: float) -> Tiers:
    """The price that held at that time. The provider and the host may be empty."""
    from genai_prices.types import ModelPrice, TieredPrices

    if not (found := _model(model.lower(), provider, host)):
        return ()
    price = found.get_prices(datetime.fromtimestamp(at, UTC))
    if price.input_mtok is None and price.output_mtok is None and price != ModelPrice():  # by the second, say
        return ()
    given = [price.input_mtok, price.cache_read_mtok, price.cache_write_mtok, price.output_mtok or 0]
    kinds = [(price.input_mtok or 0) if one is None else one for one in given]
    starts = {tier.start for one in kinds if isinstance(one, TieredPrices) for tier in one.tiers}

    def rates(above: int) -> Rates:
        read, cached, written, output = (
            float([one.base, *(tier.price for tier in one.tiers if tier.start <= above)][-1])
            if isinstance(one, TieredPrices)
            else float(one)
            for one in kinds
        )
        fee = price.requests_kcount
        return Rates(
            read, cached, written, output, above, 0 if isinstance(fee, TieredPrices) else float(fee or 0) / 1e3
        )

    return tuple(map(rates, [*sorted(starts, reverse=True), -1]))


@lru_cache(maxsize=1024)  # the library's own look-up remembers every name for ever
def _model(model: str, provider: str, host: str) -> "ModelInfo | None":
    if not model or _is_self_hosted(model, provider, host):
        return None
    found = (one.find_model(name, all_providers=providers()) for one, name in _candidates(model, provider, host))
    return next(filter(None, found), None)


def _is_self_hosted(model: str, provider: str, host: str) -> bool:
    if _SELF_HOSTED.search(f"{provider} {_split(model)[0]}") or _LOCAL_TAG.search(model):
        return True
    # A local address may also be a proxy in front of a seller, so it says nothing of a model such as gpt-4o.
    names_no_seller = provider in ("", "openai", "anthropic")
    return names_no_seller and bool(_OPEN_WEIGHTS.match(without_prefix(model))) and _is_local(host)


def _is_local(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_private
    except ValueError:
        return bool(_LOCAL_NAME.fullmatch(host))


def _candidates(model: str, provider: str, host: str) -> Iterator[tuple["Provider", str]]:
    """The likeliest first. The host says most, since `openai` is also the name of an API that others serve."""
    (prefix, rest), bare = _split(model), without_prefix(model)
    by_host = [one for one in providers() if host and re.match(one.api_pattern, f"https://{host}/")]
    for one in (*by_host, *_named(provider)):
        yield one, model
    for one in _named(prefix):
        yield one, rest
    for one in _named("aws") if _ON_BEDROCK.match(bare) else ():
        yield one, bare
    for name in (model, bare):
        yield from ((one, name) for one in providers() if one.model_match and one.model_match.is_match(name))
    for one in _named(provider):
        if one.id == "aws":  # some instrumentations cut the vendor off the id
            yield from ((one, f"{vendor}.{model}") for vendor in _BEDROCK_VENDORS)


def without_prefix(model: str) -> str:
    """Of a name in lower case."""
    return _split(model.rpartition("/")[2])[1]


def _split(model: str) -> tuple[str, str]:
    return (parts[1], parts[2]) if (parts := _PREFIXED.fullmatch(model)) else ("", model)


def _named(name: str) -> list["Provider"]:
    exact = [one for one in providers() if one.id == name]
    return exact or [one for one in providers() if name and one.provider_match and one.provider_match.is_match(name)]
