"""The limits on one run."""

from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from msgspec.structs import replace
from pydantic import Field

from spanward_processors.base.matching import Match
from spanward_processors.base.settings import Name, Settings, with_fields
from spanward_processors.breaker.rules import RULES, Breach, RuleInput
from spanward_processors.breaker.settings import LoopSettings

Mode = Literal["enforce", "observe"]


@with_fields({name: rule.setting for name, rule in RULES.items()})
class Budget(Settings):
    """`null` turns a limit off."""

    name: Name = Field("default", description="The name shown on the abort and the summary.")
    when: Match = Field(Match(), description="Which runs it is for. The default is all.")
    mode: Mode = Field("enforce", description="`observe` reports the trip and stops nothing.")
    loops: LoopSettings = Field(LoopSettings(), description="Adjusts `repeated_failures` and `no_progress`.")

    @classmethod
    def only(cls, **settings: Any) -> "Budget":
        """With every other limit off."""
        return cls.model_validate(dict.fromkeys(RULES) | settings)

    @cached_property
    def limits(self) -> dict[str, Any]:
        """By rule, those that are on."""
        return {name: limit for name in RULES if (limit := getattr(self, name)) is not None}

    def breaches(self, run: RuleInput) -> list[Breach]:
        """The earliest first."""
        found = []
        for name, limit in self.limits.items():
            if breach := RULES[name].check(run, limit, self.loops):
                found.append(replace(breach, budget=self.name))
        return sorted(found, key=attrgetter("at"))
