"""Changes one budget of a policy, and writes the budgets as YAML."""

import glob
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import yaml
from pydantic import ValidationError

from spanward_collector.errors import UserError
from spanward_processors.base.matching import SERVICE, matches
from spanward_processors.base.settings import format_duration
from spanward_processors.breaker.budget import Budget

_AMOUNT = re.compile(r"((?:\d{1,3}(?:[, _]\d{3})+|\d{0,18})(?:\.\d{1,18})?(?:e[+-]?\d{1,2})?) ?([km]?)")
_FACTORS = {"": 1, "k": 1000, "m": 1_000_000}


def budgets_for_editing(budgets: Sequence[Budget], service: str | None, place: int | None) -> tuple[list[Budget], int]:
    """Returns the budgets, and the place of the one to edit. A service that shares its budget gets a copy of it."""
    all_budgets = list(budgets) or [Budget.only()]
    if place is not None:
        if place >= len(all_budgets):
            raise UserError(f"budget: the policy has only {len(all_budgets)}")
        return all_budgets, place
    place = next(at for at, one in enumerate(all_budgets) if _is_for_all_of(one, service))
    if service and all_budgets[place].when.service != (pattern := glob.escape(service),):
        own = all_budgets[place].model_dump(exclude_defaults=True) | {"when": {"service": pattern}}
        all_budgets.insert(place, Budget.model_validate(own | {"name": service[:64]}))
    return all_budgets, place


def with_limits(budget: Budget, typed: Mapping[str, str]) -> Budget:
    """A limit may be `off`, or a number such as `20,000`, `20k` or `2e4`."""
    limits = {rule: _limit(rule, text) for rule, text in typed.items()}
    try:
        return Budget.model_validate(budget.model_dump(exclude_defaults=True) | limits)
    except ValidationError as invalid:
        mistakes = (f"{one['loc'][0]}: {one['msg'].removeprefix('Value error, ')}" for one in invalid.errors())
        raise UserError("; ".join(mistakes).replace("Input should be", "expected")) from None


def as_typed(limits: Mapping[str, float | None]) -> dict[str, float | str | None]:
    """As a person would write them."""
    return {rule: format_duration(limit) if limit and rule == "duration" else limit for rule, limit in limits.items()}


def as_yaml(budgets: Sequence[Budget]) -> str:
    described = [
        {"name": one.name} | one.model_dump(mode="json", include={"when", "mode"}, exclude_defaults=True)
        | as_typed(one.limits) | one.model_dump(mode="json", exclude={*one.limits}, exclude_defaults=True)
        for one in budgets
    ]  # fmt: skip
    text = yaml.safe_dump({"budgets": described}, sort_keys=False, allow_unicode=True)
    return text.replace("$", "$$")  # or a policy would read it as a variable


def _is_for_all_of(budget: Budget, service: str | None) -> bool:
    return all(service and key == SERVICE and matches(patterns, service) for key, patterns in budget.when.conditions)


def _limit(rule: str, typed: str) -> Any:
    text = typed.strip().lower()
    if text in ("off", "null", "none", "forever"):
        return None
    if rule == "duration":
        return text
    if not (found := _AMOUNT.fullmatch(text)) or not found[1] or found[1].startswith("e"):
        raise UserError(f"{rule}: expected a number such as 20000 or 20k, or off")
    amount = Decimal(re.sub("[, _]", "", found[1])) * _FACTORS[found[2]]
    return int(amount) if amount == amount.to_integral_value() else float(amount)
