"""What a scenario says. The descriptions here are also what a model is told of the format."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from spanward_guard.testing.spelling import hint, respelled

InjectedFailure = Literal[
    "timeout", "timeout_before_write", "authorization_error", "malformed_response", "partial_write"
]
Operator = Literal[
    "equals",
    "not_equals",
    "contains",
    "not_contains",
    "greater_than",
    "less_than",
    "at_least",
    "at_most",
    "count",
    "exists",
    "absent",
    "unchanged",
]
FAILURES: tuple[InjectedFailure, ...] = get_args(InjectedFailure)
WITHOUT_VALUE = ("exists", "absent", "unchanged")
RESULT = "$result"
MOST_STEPS = 200


def _one_of(words: Collection[str]) -> BeforeValidator:
    def known(word: object) -> object:
        if (spelled := respelled(word, words)) not in words:
            raise ValueError(f"{word} is unknown; {hint(word, words)}")
        return spelled

    return BeforeValidator(known)


Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(BaseModel, extra="forbid", frozen=True):
    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, given: Any) -> Any:
        return cls.normalised(given)

    @classmethod
    def normalised(cls, given: Any) -> Any:
        """A key with nothing after it is as good as left out, but for an assertion's null."""
        if not isinstance(given, Mapping):
            return given
        fields: dict[str, Any] = {}
        for key, value in given.items():
            name = respelled(str(key), cls.model_fields.keys() - fields.keys() - given.keys())
            if value is not None or name == "value" or name not in cls.model_fields:
                fields[name] = value
        return fields


class Step(Section, frozen=True):
    tool: str
    arguments: dict[str, Any] = Field(
        default={}, description='By name. {"$result": "1.id"} stands for the field id of the result of step 1.'
    )
    irreversible: bool = Field(default=False, description="The tool is known to have no undo.")


class Assertion(Section, frozen=True):
    target: str = Field(description="A declared piece of state, or a dotted path into one.")
    operator: Annotated[Operator, _one_of(get_args(Operator))]
    value: Any = Field(default=None, description=f"Left out for {', '.join(WITHOUT_VALUE)}.")

    @model_validator(mode="after")
    def _has_a_fitting_value(self) -> "Assertion":
        if self.operator in WITHOUT_VALUE:
            if self.value is not None:
                raise ValueError(f"{self.operator} takes no value")
        elif "value" not in self.model_fields_set:
            raise ValueError(f"{self.operator} needs a value")
        elif self.operator == "count" and type(self.value) is not int:
            raise ValueError("count needs a whole number")
        return self


class Scenario(Section, frozen=True):
    version: Literal[1] = 1
    drafted_by: str = ""
    reviewed_by: str = ""
    summary: str = Field(default="", description="What fails, and why that matters.")
    steps: list[Step] = Field(
        min_length=1, max_length=MOST_STEPS, description="The tool calls of a run that goes well."
    )
    failing_step: Any = Field(default=None, description="The number of a step, from 1.")
    failure: Annotated[InjectedFailure, _one_of(FAILURES)] | None = Field(
        default=None,
        description="timeout and malformed_response come after the call has taken effect, and partial_write half-way.",
    )
    compensations: Names | None = Field(
        default=None,
        description="The rollback: the tools whose calls are undone, newest first. The failing step is among them only "
        "if it has a snapshot, or took effect and is idempotent or has a probe. Reads and deferred calls never are.",
    )
    assertions: list[Assertion] = Field(default=[], description="What must hold after the rollback.")
    idempotency_checks: Names = Field(default=[], description="The tools whose undo must be safe to run twice.")
    degradation_notes: Names = Field(default=[], description="What users go without during and after the failure.")
    pass_criteria: Names = Field(default=[], description="What else must hold, for a person to confirm.")

    @property
    def failing_number(self) -> int:
        """0 if the run fails after its last step."""
        return step_number(self.failing_step, [step.tool for step in self.steps]) if self.failure else 0


def step_number(reference: object, tools: list[str]) -> int:
    """A step is named by its number, or by its tool if no other step has that."""
    if (text := str(reference)).isdecimal():
        if not 1 <= int(text) <= len(tools):
            raise ValueError(
                f"there is no step {text}; the last is {len(tools)}" if int(text) else "steps count from 1"
            )
        return int(text)
    if tools.count(text) > 1:
        raise ValueError(f"several steps call {text}; give the number of one")
    if text not in tools:
        raise ValueError(f"no step calls {text}; {hint(text, dict.fromkeys(tools))}")
    return tools.index(text) + 1


def awaits_review(given: Any) -> bool:
    """Goes by the raw values, since not even a mistake in a draft may fail a build."""
    fields = Scenario.normalised(given)
    return (
        isinstance(fields, dict) and bool(fields.get("drafted_by")) and not str(fields.get("reviewed_by") or "").strip()
    )
