"""Azure Application Insights as a backend. Only `exporter` does any I/O."""

from spanward_collector.exporters.backends.application_insights.settings import ApplicationInsightsSettings

BACKEND = ApplicationInsightsSettings
