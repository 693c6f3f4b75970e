"""Checks a scenario's assertions against the state that a rollback left."""

import operator
from collections.abc import Callable
from typing import Any

from spanward_guard.testing.scenario import WITHOUT_VALUE, Assertion, Operator
from spanward_guard.testing.state import MISSING, StateCopy, Unordered, look_up, plain, shown


def _equals(found: Any, value: Any) -> bool:
    if isinstance(found, Unordered | list) and isinstance(value, list) and Unordered in (type(found), type(value)):
        return len(found) == len(value) and all(item in found for item in value) and all(one in value for one in found)
    return bool(found == value)


def _contains(found: Any, value: Any) -> bool:
    return (str(value) if isinstance(found, dict) else value) in found


_COMPARISONS: dict[Operator, Callable[[Any, Any], bool]] = {
    "equals": _equals,
    "not_equals": lambda found, value: not _equals(found, value),
    "contains": _contains,
    "not_contains": lambda found, value: not _contains(found, value),
    "greater_than": operator.gt,
    "less_than": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
    "count": lambda found, value: len(found) == value,
    "exists": lambda _found, _value: True,
}


def objection(assertion: Assertion, before: StateCopy, after: StateCopy) -> str | None:
    """Why the assertion does not hold, if it does not."""
    found, note = look_up(after, assertion.target), ""
    if assertion.operator == "unchanged":
        holds, note = found == (was := look_up(before, assertion.target)), f", and was {shown(was)}"
    elif assertion.operator == "absent" or found is MISSING:
        holds = assertion.operator == "absent" and found is MISSING
    else:
        try:
            holds = _COMPARISONS[assertion.operator](found, plain(assertion.value))
        except TypeError:
            holds, note = False, ", which cannot be compared in that way"
    return None if holds else f"{stated(assertion)} does not hold: it is {shown(found)}{note}"


def stated(assertion: Assertion) -> str:
    value = "" if assertion.operator in WITHOUT_VALUE else f" {shown(plain(assertion.value))}"
    return f"`{assertion.target} {assertion.operator}{value}`"
