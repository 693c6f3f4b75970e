"""Any OTLP backend."""

from spanward_collector.exporters.backends.otlp.settings import OtlpSettings

BACKEND = OtlpSettings
