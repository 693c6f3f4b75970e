"""A workspace's `application_insights` section."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, SecretStr, field_validator, model_validator

from spanward_collector.exporters.backend import Backend
from spanward_collector.exporters.base import Exporter
from spanward_collector.exporters.batching import BatchLimit
from spanward_collector.net.endpoints import base_url
from spanward_processors.base.settings import Duration
from spanward_processors.otlp.signals import Signal

GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_GLOBAL_SUFFIX = "services.visualstudio.com"
_KNOWN_PARTS = {
    "instrumentationkey", "endpointsuffix", "location", "authorization", "aadaudience", "applicationid", "liveendpoint",
    "profilerendpoint", "snapshotendpoint",
}  # fmt: skip
_CONVERTED_AT_ONCE = 1 << 20
_PADDING = " \t\r\n\ufeff\"'"


@dataclass(frozen=True)
class Connection:
    endpoint: str
    key: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Connection":
        """No error quotes any of it."""
        pairs = [part.partition("=") for part in text.strip(_PADDING).split(";") if part.strip()]
        given = {name.strip().lower(): value.strip() for name, _, value in pairs}
        if not pairs or not all(equals for _, equals, _ in pairs) or len(given) < len(pairs):
            raise ValueError("expected InstrumentationKey=...;IngestionEndpoint=..., as the Azure portal shows it")
        if not GUID.fullmatch(key := given.get("instrumentationkey", "").lower()):
            raise ValueError("it needs an InstrumentationKey, which is a GUID")
        if given.get("authorization", "ikey").lower() != "ikey":
            raise ValueError("its Authorization must be ikey; Microsoft Entra ID is not supported")
        if "ingestionendpoint" not in given and not given.keys() <= _KNOWN_PARTS:  # or a typo would choose the host
            raise ValueError("it has no IngestionEndpoint, and a part with an unknown name")
        suffix, location = given.get("endpointsuffix"), given.get("location")
        host = ".".join(filter(None, [suffix and location, "dc", suffix or _GLOBAL_SUFFIX]))
        try:
            endpoint = base_url(given.get("ingestionendpoint", f"https://{host}"))
        except ValueError:
            raise ValueError("its IngestionEndpoint must be a URL such as https://HOST/") from None
        if key in endpoint.lower() or "=" in endpoint:
            raise ValueError("a semicolon is missing after its IngestionEndpoint")
        return cls(re.sub(r"/v2(\.1)?/track$", "", endpoint), key)


class ApplicationInsightsSettings(Backend):
    key = "application_insights"
    description = (
        "An Azure Application Insights resource to send traces and logs to; it gets no metrics. Workspaces "
        "that name the same resource share one destination, which gets each span once."
    )
    signals = frozenset({Signal.TRACES, Signal.LOGS})

    connection_string: SecretStr = Field(
        description="The resource's connection string, as the Azure portal shows it. Its key is never logged. Without "
        "an `IngestionEndpoint` or `EndpointSuffix` it means Microsoft's global host, `dc.services.visualstudio.com`."
    )
    timeout: Duration = Field(
        30,
        gt=0,
        lt=math.inf,
        description="How long one request may take before it is given up, and smaller ones are sent.",
    )

    @model_validator(mode="before")
    @classmethod
    def _is_under_its_key(cls, section: Any) -> Any:
        """An unknown key would be quoted in the error."""
        if any("=" in str(key) for key in (section if isinstance(section, dict) else [section])):
            raise ValueError("the connection string belongs under the key connection_string")
        return section

    @field_validator("connection_string")
    @classmethod
    def _can_be_read(cls, text: SecretStr) -> SecretStr:
        Connection.parse(text.get_secret_value())
        return text

    @property
    def connection(self) -> Connection:
        return Connection.parse(self.connection_string.get_secret_value())

    @property
    def identity(self) -> str:
        return f"{self.connection.endpoint} {self.connection.key}"

    def address(self, destination: str = "") -> str:
        """All the resources of a region have one endpoint."""
        return self.connection.endpoint + (f" ({destination})" if destination else "")

    def batch_limit(self) -> BatchLimit:
        return BatchLimit(_CONVERTED_AT_ONCE, self.timeout)

    def exporter(self) -> Exporter:
        from spanward_collector.exporters.backends.application_insights.exporter import ApplicationInsightsExporter

        return ApplicationInsightsExporter(self)
