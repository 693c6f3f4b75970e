"""What a call costs: at the policy's price, or else at the list price, or else as its span reports."""

import re
from collections.abc import Iterable

from pydantic import Field, NonNegativeFloat, RootModel

from spanward_processors.base.cache import Cache
from spanward_processors.base.matching import matches
from spanward_processors.base.settings import Settings
from spanward_processors.conventions.info import ModelCall, Usage
from spanward_processors.run.list_prices import CURRENCY, Rates, Tiers, list_price, without_prefix

_HALF_HOUR_SECONDS = 1800
"""List prices change on certain days, and some with the time of day."""
_HALF_HOUR = _HALF_HOUR_SECONDS * 10**9
_CACHE_BYTES = 1 << 20
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class Price(Settings):
    """For a million tokens, in the policy's `currency`."""

    input: NonNegativeFloat = Field(description="Input that was neither read from a cache nor written to one.")
    output: NonNegativeFloat = Field(description="Output, reasoning included.")
    cached_input: NonNegativeFloat | None = Field(None, description="Cache reads. The default is `input`.")
    cache_write: NonNegativeFloat | None = Field(None, description="Cache writes. The default is `input`.")

    @property
    def rates(self) -> Rates:
        cached, written = (self.input if one is None else one for one in (self.cached_input, self.cache_write))
        return Rates(self.input, cached, written, self.output)


class Prices(RootModel[dict[str, Price]], frozen=True):
    """By model. An exact name comes first, then the first pattern that matches."""

    root: dict[str, Price] = {}

    def find(self, *models: str) -> Price | None:
        """Tries the names as they are, and then in any letter case, without a provider's prefix, and without a date."""
        lower = [model.lower() for model in models]
        bare = [without_prefix(model) for model in lower]
        loosely = [*lower, *bare, *(_DATE.sub("", model) for model in lower + bare)]
        return _first_for(models, self.root) or _first_for(
            loosely, {name.lower(): price for name, price in self.root.items()}
        )


class Pricer:
    def __init__(self, prices: Prices, currency: str) -> None:
        self.currency = currency
        self._prices = prices
        self._tiers = Cache[tuple[str, str, str, str, int], Tiers](_CACHE_BYTES)

    def call(self, call: ModelCall, usage: Usage) -> Usage:
        """Returns the usage of one call with its cost. Another span of the same call may have reported it."""
        key = call.model, call.served_by, call.provider, call.deployment.host, call.start // _HALF_HOUR
        if (tiers := self._tiers.get(key)) is None:
            tiers = self._look_up(*key)
        for rates in tiers:
            if usage.input > rates.above:
                return _at(rates, usage)
        return self._as_reported(usage)

    def total(self, model: str, usage: Usage, at: int, *, is_one_call: bool = False) -> Usage:
        """The same for usage with no model span. A sum of calls is priced as if none had a long context."""
        if (tiers := self._tiers.get(key := (model, "", "", "", at // _HALF_HOUR))) is None:
            tiers = self._look_up(*key)
        size = usage.input if is_one_call else 0
        return next((_at(rates, usage) for rates in tiers if size > rates.above), self._as_reported(usage))

    def _look_up(self, model: str, served_by: str, provider: str, host: str, half_hour: int) -> Tiers:
        tiers: Tiers = ()
        if price := self._prices.find(model, served_by or model):
            tiers = (price.rates,)
        elif self.currency == CURRENCY:
            at = half_hour * _HALF_HOUR_SECONDS
            tiers = list_price(served_by, provider, host, at) or list_price(model, provider, host, at)
        self._tiers.put((model, served_by, provider, host, half_hour), tiers, len(model + served_by + provider + host))
        return tiers

    def _as_reported(self, usage: Usage) -> Usage:
        """Instrumentations report dollars."""
        if self.currency == CURRENCY or not usage.costed:
            return usage
        return Usage(usage.input, usage.output, usage.cached, 0, 0, usage.cache_writes)


def _first_for(models: Iterable[str], prices: dict[str, Price]) -> Price | None:
    for model in models:
        by_pattern = (price for pattern, price in prices.items() if matches((pattern,), model))
        if price := prices.get(model) or next(by_pattern, None):
            return price
    return None


def _at(rates: Rates, usage: Usage) -> Usage:
    read, written, cached, cache_writes = usage.input, usage.output, usage.cached, usage.cache_writes
    cost = (read - cached - cache_writes) * rates.input + written * rates.output
    if cached or cache_writes:
        cost += cached * rates.cached_input + cache_writes * rates.cache_write
    return Usage(read, written, cached, max(cost, 0) / 1e6 + rates.per_call, read + written, cache_writes)
