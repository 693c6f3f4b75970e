"""The `findings` section of a policy."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Count, Duration, OneOrMore, Settings, Share
from spanward_processors.findings.catalogue import FindingName


def _usable(schema: dict[str, Any]) -> dict[str, Any]:
    from spanward_processors.base.validation import check_schema  # jsonschema is slow to import

    check_schema(schema)
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_usable)]
AnyCase = Annotated[FindingName, BeforeValidator(lambda name: str(name).lower())]
Lasting = Annotated[Duration, Field(gt=0, allow_inf_nan=False)]


class ToolSchemas(Settings):
    arguments: JsonSchema | None = Field(None, description="The schema of the object that holds the arguments by name.")
    result: JsonSchema | None = Field(None, description="The schema of a successful call's result.")


class SchemaSettings(Settings):
    tools: dict[str, ToolSchemas] = Field({}, description="JSON Schemas by tool name. They win over those in a trace.")
    from_traces: bool = Field(False, description="Also use the tool definitions that a trace records.")
    on_violation: Literal["flag", "withhold"] = Field(
        "flag", description="`withhold` also sends the call only as metadata."
    )


class Write(Settings):
    """A tool that changes something, for agents that do not use the guard."""

    tool: Patterns = Field(min_length=1, description="The tool's name.")
    undo: Patterns = Field((), description="The tools that reverse it. With none it is irreversible.")
    idempotent: bool = Field(False, description="Whether it is safe to repeat.")


class ContextGrowth(Settings):
    per_turn: Share = Field(0.1, description="The least growth that counts, as a share of the latest input.")
    within_turns: Annotated[Count, Field(le=1000)] = Field(3, description="How many turns ahead to look.")


class SlowGuardrail(Settings):
    share: Share = Field(0.3, description="The share of the run's time that one guardrail may take.")
    at_least: Duration = Field(0.5, description="A guardrail that takes less time is never reported.")


class RateLimitBurst(Settings):
    calls: Annotated[Count, Field(le=10_000)] = Field(
        5, description="How many calls one deployment must refuse with 429."
    )
    within: Lasting = Field(60, description="The period for those refusals. A period with none ends the burst.")


class ModelChanged(Settings):
    ignore: Patterns = Field((), description="Deployments that are meant to vary, such as a router.")
    forget_after: Duration = Field(
        86400, description="Once one model has answered alone this long, and 20 times, any other is new."
    )


class FindingsSettings(Settings):
    disabled: Annotated[tuple[AnyCase, ...], OneOrMore] = Field((), description="Findings not to raise.")
    schemas: SchemaSettings = Field(SchemaSettings(), description="The schemas that `schema_violation` checks.")
    writes: Annotated[tuple[Write, ...], OneOrMore] = Field(
        (), description="Tools that write, for agents without the guard. The first match applies."
    )
    context_growth: ContextGrowth = Field(ContextGrowth(), description="The settings of the finding `context_growth`.")
    slow_guardrail: SlowGuardrail = Field(SlowGuardrail(), description="The settings of the finding `slow_guardrail`.")
    rate_limit_burst: RateLimitBurst = Field(
        RateLimitBurst(), description="The settings of the finding `rate_limit_burst`."
    )
    model_changed: ModelChanged = Field(ModelChanged(), description="The settings of the finding `model_changed`.")
