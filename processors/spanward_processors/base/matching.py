"""The `when` of budgets and keep rules."""

import fnmatch
import json
import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from spanward_processors.base.settings import OneOrMore, Settings

SERVICE, USER, CONVERSATION = "service.name", "user.id", "gen_ai.conversation.id"
MODEL = "gen_ai.request.model"
AGENT = "<agent>"
SPAN_NAME = "<span>"
_SHORT_KEYS = {"user": USER, "service": SERVICE, "model": MODEL, "conversation": CONVERSATION}


def full_key(per: str) -> str:
    """These four may be written short, and in any letter case. Any other attribute's key is exact."""
    key = _SHORT_KEYS.get(per.lower(), per.lower())
    return key if key in _SHORT_KEYS.values() else per


def _scalar_as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


Patterns = Annotated[tuple[Annotated[str, BeforeValidator(_scalar_as_text)], ...], OneOrMore]


@cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    exact = frozenset(pattern for pattern in patterns if not any(wildcard in pattern for wildcard in "*?["))
    others = re.compile("|".join(fnmatch.translate(one) for one in patterns if one not in exact) or "(?!)")
    return lambda value: value in exact or others.match(value) is not None


def matches(patterns: tuple[str, ...], value: str) -> bool:
    return matcher(patterns)(value)


class Condition(NamedTuple):
    subject: str
    """An attribute's key, `AGENT` or `SPAN_NAME`."""
    patterns: tuple[str, ...]


class Match(Settings):
    """Holds for a run when each key is met by some span of it, not necessarily the same one."""

    service: Patterns = Field((), description="The `service.name` of a span's resource.")
    agent: Patterns = Field((), description="An agent's name, in any convention, or else an agent span's name.")
    span: Patterns = Field((), description="A span's name.")
    attributes: dict[str, Patterns] = Field(
        {}, description="By key, patterns of a span's or resource's attribute, or of any item of an array."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_no_empty_key(cls, section: Any) -> Any:
        """Left to mean nothing, such a key would make the rule hold for every run."""
        pairs = list(section.items()) if isinstance(section, dict) else []
        pairs += [pair for _, inner in pairs if isinstance(inner, dict) for pair in inner.items()]
        if empty := [str(key) for key, value in pairs if value in (None, [], (), {})]:
            raise ValueError(f"{empty[0]} is empty; give it a value, or leave it out")
        return section

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        subjects = [
            (SERVICE, self.service),
            (AGENT, self.agent),
            (SPAN_NAME, self.span),
            *self.attributes.items(),
        ]
        return tuple(Condition(subject, patterns) for subject, patterns in subjects if patterns)

    def holds(self, outcomes: Mapping[Condition, bool]) -> bool:
        return all(map(outcomes.get, self.conditions))

    def may_hold(self, outcomes: Mapping[Condition, bool]) -> bool:
        """Whether a span still on its way could bring what is missing."""
        return all(
            outcomes.get(condition, condition.subject != SERVICE) or condition.subject in (SPAN_NAME, AGENT)
            for condition in self.conditions
        )
