"""The `metrics` section of a policy."""

from typing import Annotated

from pydantic import Field

from spanward_processors.base.settings import Count, Duration, Settings


class MetricsSettings(Settings):
    max_values: Count = Field(200, description="Different services, and as many agents, models and tools.")
    max_series: Count = Field(1000, description="Combinations of them: for runs, for models and for tools.")
    export_every: Annotated[Duration, Field(ge=1)] | None = Field(
        None, description="How often the metrics also go to cold, as OTLP; at least 1s."
    )
