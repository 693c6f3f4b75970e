"""Where the gateway is and how to be let in, from arguments or else the standard OpenTelemetry variables."""

import logging
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

log = logging.getLogger("spanward_guard")


@dataclass(frozen=True)
class Address:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    tls: ssl.SSLContext | None


def find_address(endpoint: str | None, headers: Mapping[str, str] | None, tls: ssl.SSLContext | None) -> Address | None:
    url = (endpoint or _endpoint_from_environment()).rstrip("/").removesuffix("/v1/traces")
    if not url:
        return None
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        source = "the endpoint" if endpoint else _name_of("ENDPOINT")
        raise ValueError(f"{source} must look like http://host:4318; give credentials in headers=")
    if tls and parts.scheme == "http":
        raise ValueError("tls= needs an https:// endpoint")
    given = {name.lower(): value for name, value in (headers or {}).items()}
    all_headers = {**parse_env_headers(_variable("HEADERS"), liberal=True), **given}
    for name, value in all_headers.items():
        if {"\r", "\n"}.intersection(str(value)):  # the HTTP client would fail at every request, and quote the value
            raise ValueError(f"headers cannot hold a line break, as {name} does")
    return Address(url, all_headers, tls or (_tls_from_environment() if parts.scheme == "https" else None))


def _endpoint_from_environment() -> str:
    endpoint = _variable("ENDPOINT")
    if endpoint and _variable("PROTOCOL") == "grpc":
        log.warning("The OTLP endpoint is for gRPC, so no budget is enforced. Give Guard the gateway's HTTP address.")
        return ""
    return endpoint


def _tls_from_environment() -> ssl.SSLContext:
    for setting in ("CERTIFICATE", "CLIENT_CERTIFICATE"):
        if (file := _variable(setting)) and not Path(file).exists():
            raise FileNotFoundError(f"{_name_of(setting)} names {file}, which does not exist")
    context = ssl.create_default_context(cafile=_variable("CERTIFICATE") or None)
    if certificate := _variable("CLIENT_CERTIFICATE"):
        context.load_cert_chain(certificate, _variable("CLIENT_KEY") or None)
    return context


def _variable(setting: str) -> str:
    return os.environ.get(_name_of(setting), "")


def _name_of(setting: str) -> str:
    for_traces = f"OTEL_EXPORTER_OTLP_TRACES_{setting}"
    return for_traces if os.environ.get(for_traces) else f"OTEL_EXPORTER_OTLP_{setting}"
