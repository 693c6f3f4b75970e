"""The `metrics` section of a policy."""

from typing import Annotated

from pydantic import Field

from spanward_processors.base.settings import Count, Duration, Settings


class MetricsSettings(Settings):
    max_values: Count = Field(
        200, description="The most values for each of the labels `service`, `agent`, `model` and `tool`."
    )
    max_series: Count = Field(1000, description="The most combinations of labels, each for runs, models and tools.")
    export_every: Annotated[Duration, Field(ge=1)] | None = Field(
        None, description="How often the metrics also go to cold, as OTLP; at least 1s."
    )
