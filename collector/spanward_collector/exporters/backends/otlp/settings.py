"""A workspace's `otlp` section."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, field_validator, model_validator

from spanward_collector.exporters.backend import Backend
from spanward_collector.exporters.base import Exporter
from spanward_collector.exporters.batching import BatchLimit
from spanward_collector.net.endpoints import base_url
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Duration, Size

_HEADER_NAME = re.compile(r"[a-z0-9_.-]+(?<!-bin)")  # gRPC keeps that ending for binary values


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


class OtlpSettings(Backend):
    key = "otlp"
    description = (
        "An OTLP backend to send to. Workspaces with the same endpoint, protocol and headers share one "
        "destination, which gets each span once."
    )

    endpoint: str = Field(
        description="The backend's base URL, with no credentials or query. `http://` is plain and `https://` is TLS, "
        "for gRPC too. Over HTTP, `/v1/traces` and the like are added to it."
    )
    protocol: Literal["http/protobuf", "grpc"] = Field("http/protobuf", description="How exports are sent.")
    headers: dict[str, Annotated[SecretStr, BeforeValidator(_number_as_text)]] = Field(
        {}, description="Headers for every request. Their values are never logged."
    )
    tls: ClientTls | None = Field(
        None, description="Certificates, for a backend with a private authority or one that demands mutual TLS."
    )
    compression: Literal["none", "gzip"] = Field("none", description="How requests are compressed.")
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

    def address(self, destination: str = "") -> str:
        return self.endpoint

    def batch_limit(self) -> BatchLimit:
        return BatchLimit(self.max_request_size, self.timeout)

    def exporter(self) -> Exporter:
        from spanward_collector.exporters.backends.otlp.exporter import GrpcExporter, HttpExporter

        return GrpcExporter(self) if self.protocol == "grpc" else HttpExporter(self)
