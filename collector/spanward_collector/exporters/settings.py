"""The `workspaces` and `retention` sections of a policy, and the destinations that follow from them."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, field_validator, model_validator

from spanward_collector.exporters.backends.application_insights.settings import ApplicationInsightsSettings
from spanward_collector.exporters.batching import BatchLimit
from spanward_collector.net.endpoints import base_url
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Duration, OneOrMore, Settings, Size
from spanward_processors.export.pending import Route, Workspace
from spanward_processors.otlp.signals import Signal

_LOCAL_BATCH_BYTES = 4 << 20
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+(?<!-bin)")  # gRPC keeps that ending for binary values


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


class OtlpSettings(Settings):
    endpoint: str = Field(
        description="The backend's base URL, with no credentials or query. `http://` is plain and `https://` is TLS, "
        "for gRPC too. Over HTTP, `/v1/traces` and the like are added to it."
    )
    protocol: Literal["http/protobuf", "grpc"] = Field(
        "http/protobuf", description="How exports are sent: `http/protobuf` or `grpc`, as in the SDKs."
    )
    headers: dict[str, Annotated[SecretStr, BeforeValidator(_number_as_text)]] = Field(
        {}, description="A map of headers to send with every request, such as a token. Their values are never logged."
    )
    tls: ClientTls | None = Field(
        None, description="Certificates, for a backend with a private authority or one that demands mutual TLS."
    )
    compression: Literal["none", "gzip"] = Field("none", description="How requests are compressed: `none` or `gzip`.")
    timeout: Duration = Field(
        10,
        gt=0,
        lt=math.inf,
        description="How long one request may take before it is given up, and smaller ones are sent.",
    )
    max_request_size: Size = Field(
        ByteSize(4_000_000), description="The largest request, before compression. A larger batch is split."
    )

    @field_validator("endpoint")
    @classmethod
    def _is_base_url(cls, endpoint: str) -> str:
        return base_url(endpoint).removesuffix("/v1/traces")

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        tidy = {name.lower(): value.get_secret_value().strip() for name, value in headers.items()}
        if not all(
            _HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable() for name, value in tidy.items()
        ):
            raise ValueError("a header's name is a word that does not end in -bin, and its value one line of ASCII")
        return {name: SecretStr(value) for name, value in tidy.items()}

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        if self.tls and not self.endpoint.startswith("https:"):
            raise ValueError("tls is set, so the endpoint must start with https://")
        return self

    @property
    def identity(self) -> str:
        """Equal for one backend. Headers count, because they often choose the tenant."""
        headers = sorted((name, value.get_secret_value()) for name, value in self.headers.items())
        return f"{self.endpoint} {self.protocol} {headers}"


Backend = OtlpSettings | ApplicationInsightsSettings


class WorkspaceSettings(Settings):
    otlp: OtlpSettings | None = Field(
        None,
        description="An OTLP backend to send to. Workspaces with the same endpoint, protocol and headers share one "
        "destination, which gets each span once.",
    )
    application_insights: ApplicationInsightsSettings | None = Field(
        None,
        description="An Azure Application Insights resource to send traces and logs to; it gets no metrics. Workspaces "
        "that name the same resource share one destination, which gets each span once.",
    )
    local: bool | None = Field(
        None,
        description="Keep the workspace in a file in the data folder. The default is to do so if there is no backend.",
    )
    signals: Annotated[frozenset[Signal], OneOrMore] = Field(
        frozenset(Signal),
        description="Of `traces`, `logs` and `metrics`, those that the backends get; or the file, if there is none.",
    )
    max_backlog: Size = Field(
        ByteSize(1 << 30),
        description="How much may wait on disk for each of the workspace's destinations. Rejected exports get as "
        "much again.",
    )
    on_full: Literal["push_back", "drop_oldest"] = Field(
        "push_back",
        description="At `max_backlog`, `push_back` refuses new exports, and `drop_oldest` discards that "
        "destination's oldest data.",
    )

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if self.local is False and not self.backends:
            raise ValueError("with local: false the workspace needs otlp or application_insights")
        if self.application_insights and not self.otlp and self.signals == {Signal.METRICS}:
            raise ValueError("application_insights gets traces and logs, but no metrics")
        return self

    @property
    def backends(self) -> dict[str, Backend]:
        """By their keys."""
        named = {"otlp": self.otlp, "application_insights": self.application_insights}
        return {key: backend for key, backend in named.items() if isinstance(backend, Backend)}


@dataclass(frozen=True)
class Destination:
    route: Route
    settings: WorkspaceSettings
    backend: Backend | None

    @property
    def is_local(self) -> bool:
        """Whether it is a database in the data folder."""
        return self.backend is None

    @property
    def may_split(self) -> bool:
        return self.backend is not None

    def batch_limit(self) -> BatchLimit:
        if self.backend:
            return BatchLimit(self.backend.max_request_size, self.backend.timeout)
        return BatchLimit(_LOCAL_BATCH_BYTES, math.inf)

    @property
    def name(self) -> str:
        """Such as `hot/otlp`. It leaves the address out, so that a backlog follows a corrected one."""
        return self.route.destination


class Workspaces(Settings):
    hot: WorkspaceSettings = Field(WorkspaceSettings(), description="Where the runs worth reading go, in full.")
    cold: WorkspaceSettings = Field(
        WorkspaceSettings(),
        description="Where every run goes: as metadata, or in full if it is a violation. "
        "Metrics, and logs of no trace, go here too.",
    )
    breaker: WorkspaceSettings = Field(
        WorkspaceSettings(), description="Where aborts, lifts and escalations go, at once."
    )

    def destinations(self) -> list[Destination]:
        """Workspaces that name one backend share a destination, with the name and settings of the first."""
        sections: dict[Workspace, WorkspaceSettings] = {one: getattr(self, one) for one in Workspace}
        destinations = []
        for workspace, settings in sections.items():
            if settings.local or not settings.backends:
                signals = frozenset(Signal) if settings.backends else settings.signals
                destinations.append(Destination(Route(f"{workspace}/local", {workspace: signals}), settings, None))
            for key, backend in settings.backends.items():
                unwanted = {Signal.METRICS} if isinstance(backend, ApplicationInsightsSettings) else set()
                sharing = {
                    one: its.signals - unwanted
                    for one, its in sections.items()
                    if key in its.backends and its.backends[key].identity == backend.identity
                }
                if next(iter(sharing)) is workspace:
                    destinations.append(Destination(Route(f"{workspace}/{key}", sharing), settings, backend))
        return destinations


class RetentionSettings(Settings):
    """Each time is a duration, or `forever`."""

    hot: Duration = Field(7 * 86400, description="How long the local hot workspace keeps a run.")
    breaker: Duration = Field(90 * 86400, description="How long the local breaker workspace keeps a span.")
    cold_metadata: Duration = Field(math.inf, description="How long the local cold workspace keeps a run's metadata.")
    cold_payloads: Duration = Field(
        30 * 86400,
        description="How long the local cold workspace keeps payloads, logs and metrics. Spans then become metadata.",
    )
    rejected: Duration = Field(
        30 * 86400, description="How long exports that a backend refused are kept, and offered again."
    )
    max_size: Size | None = Field(
        None, description="Of the local workspaces and the register together. The default is what the disk holds."
    )
    on_full: Literal["delete_oldest", "push_back"] = Field(
        "delete_oldest",
        description="At `max_size`, or when the disk is nearly full, `delete_oldest` makes room, with successes first "
        "and violations last. `push_back` deletes nothing early, and refuses new exports.",
    )

    def of(self, workspace: Workspace) -> float:
        return {Workspace.HOT: self.hot, Workspace.COLD: self.cold_metadata, Workspace.BREAKER: self.breaker}[workspace]
