"""Maps a span or a log record to an envelope of Application Insights, as Microsoft's own exporters do."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_collector.exporters.backends.application_insights.items import Item
from spanward_collector.exporters.backends.application_insights.limits import (
    ITEM_BYTES,
    limited_fields,
    limited_id,
    limited_measurements,
    limited_properties,
    size_of,
)
from spanward_collector.exporters.backends.application_insights.weights import SAMPLE_RATE
from spanward_processors.otlp.values import as_text, plain

Json = dict[str, Any]
Texts = dict[str, str]

_TAG_BYTES, _FIELD_BYTES = 4000, 44_000
_INCOMING = (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CONSUMER)
_SEVERITIES = ((21, "Critical"), (17, "Error"), (13, "Warning"), (9, "Information"), (1, "Verbose"))
_MOST_LINKS = 100
_LONGEST_MICROSECONDS = 1000 * 86_400 * 10**6 - 1
_UNNAMED = "(unnamed)"
_EVENT_NAME, _EVENT_MARKER = "microsoft.custom_event.name", "APPLICATION_INSIGHTS_EVENT_MARKER_ATTRIBUTE"
_MEASUREMENTS = "microsoft.custom_measurements"
_IDENTITIES = {
    "ai.session.id": ("session.id",),
    "ai.user.id": ("enduser.pseudo.id",),
    "ai.user.authUserId": ("enduser.id", "user.id"),
}
_REDACTED = re.compile(r"<[A-Z][A-Z0-9_]*>")


def envelope_of(item: Item, key: str, now: int) -> Json:
    """`now`, in nanoseconds, stands in for a time that is missing."""
    record, resource = item.record, _texts(Resource.FromString(item.origin.resource).attributes)
    properties, tags = _texts(record.attributes), _service_tags(resource)
    properties.pop(SAMPLE_RATE, None)
    if isinstance(record, Span):
        kind, data = _span(record, properties)
        at, parent = record.start_time_unix_nano, record.parent_span_id
        tags["ai.operation.name"] = record.name if kind == "Request" or not any(parent) else ""
    else:
        kind, data = _log(record, properties)
        at, parent = record.time_unix_nano or record.observed_time_unix_nano, record.span_id
    tags |= {"ai.operation.id": _id(record.trace_id), "ai.operation.parentId": _id(parent)}
    tags |= _identity_tags(resource | properties)
    data |= {"ver": 2, "properties": {}} | _measurements(properties)
    envelope = {
        "ver": 1,
        "name": f"Microsoft.ApplicationInsights.{kind}",
        "time": _time(at or now),
        "sampleRate": 100 / item.weight,
        "iKey": key,
        "tags": limited_fields(tags, _TAG_BYTES),
        "data": {"baseType": f"{kind}Data", "baseData": data},
    }
    inherited = {name: text for name, text in resource.items() if not name.startswith("telemetry.")}
    data["properties"] = limited_properties(inherited | properties, ITEM_BYTES - size_of(envelope))
    return envelope


def _service_tags(resource: Texts) -> Texts:
    """Takes what it uses out of `resource`."""
    role = resource.pop("service.namespace", ""), resource.pop("service.name", "") or "unknown_service"
    return {
        "ai.cloud.role": ".".join(filter(None, role)),
        "ai.cloud.roleInstance": resource.pop("service.instance.id", "") or resource.get("host.name", ""),
        "ai.application.ver": resource.pop("service.version", ""),
        "ai.internal.sdkVersion": "spanward",
    }


def _identity_tags(properties: Texts) -> Texts:
    """An id that the scrubber redacted would count all such people as one. A hashed one still tells them apart."""
    ids = {tag: _first(properties, *keys).strip() for tag, keys in _IDENTITIES.items()}
    return {tag: limited_id(tag, text) for tag, text in ids.items() if not _REDACTED.search(text)}


def _measurements(properties: Texts) -> Json:
    """Takes their attribute out of `properties`, unless it holds more than they do."""
    with suppress(orjson.JSONDecodeError):
        if _MEASUREMENTS in properties and isinstance(given := orjson.loads(properties[_MEASUREMENTS]), dict):
            numbers = limited_measurements({key: one for key, one in given.items() if type(one) in (int, float)})
            if numbers == given:
                del properties[_MEASUREMENTS]
            return {"measurements": numbers} if numbers else {}
    return {}


def _span(span: Span, properties: Texts) -> tuple[str, Json]:
    """Adds to `properties` what the envelope has no field for."""
    if span.status.message:
        properties["otel.status_description"] = span.status.message
    if span.links:
        links = [{"operation_Id": link.trace_id.hex(), "id": link.span_id.hex()} for link in span.links[:_MOST_LINKS]]
        properties["_MS.links"] = as_text(links)
    status = _first(properties, "http.response.status_code", "http.status_code")
    code = status or properties.get("rpc.grpc.status_code") or "0"
    url = _first(properties, "url.full", "http.url")
    if span.kind in _INCOMING:
        kind, fields = "Request", {"responseCode": code, "url": url}
    else:
        command = url or _first(properties, "db.query.text", "db.statement")
        about = {"type": _dependency_type(span, properties), "target": _target(properties)}
        kind, fields = "RemoteDependency", {"resultCode": code, "data": command} | about
    # A server's span has no error status for a 4xx, which Application Insights counts as a failed request.
    has_failed = span.status.code == Status.STATUS_CODE_ERROR or status.startswith(("4", "5"))
    return kind, {
        **limited_fields({"id": span.span_id.hex(), "name": span.name.strip() or _UNNAMED} | fields, _FIELD_BYTES),
        "duration": _duration(span.end_time_unix_nano - span.start_time_unix_nano),
        "success": not has_failed,
    }


def _dependency_type(span: Span, properties: Texts) -> str:
    if span.kind == Span.SPAN_KIND_PRODUCER:
        return " | ".join(filter(None, ["Queue Message", properties.get("messaging.system")]))
    if provider := _first(properties, "gen_ai.provider.name", "gen_ai.system"):
        return f"GenAI | {provider}"
    if span.kind != Span.SPAN_KIND_CLIENT:
        return "InProc"
    if _first(properties, "http.request.method", "http.method"):
        return "HTTP"
    return _first(properties, "db.system.name", "db.system", "messaging.system", "rpc.system") or "N/A"


def _target(properties: Texts) -> str:
    host, port = (
        _first(properties, "server.address", "net.peer.name"),
        _first(properties, "server.port", "net.peer.port"),
    )
    address = f"{host}:{port}" if host and port not in ("", "80", "443") else host
    return properties.get("peer.service") or address or properties.get("messaging.destination.name", "")


def _log(record: LogRecord, properties: Texts) -> tuple[str, Json]:
    """Moves the attributes of an exception or a custom event out of `properties`, into fields of their own."""
    body = as_text(plain(record.body)).strip()
    severity = next((name for least, name in _SEVERITIES if record.severity_number >= least), None)
    if record.event_name == "exception" or _first(properties, "exception.type", "exception.message"):
        return "Exception", {"exceptions": [_exception(body, properties)], "severityLevel": severity or "Error"}
    if body and record.event_name:
        properties["event.name"] = record.event_name
    message = body or record.event_name.strip() or properties.get("event.name", "").strip() or _UNNAMED
    if properties.keys() & {_EVENT_NAME, _EVENT_MARKER}:
        return "Event", _custom_event(message, body, properties)
    return "Message", limited_fields({"message": message}, _FIELD_BYTES) | {"severityLevel": severity or "Information"}


def _custom_event(message: str, body: str, properties: Texts) -> Json:
    properties.pop(_EVENT_MARKER, None)
    name = limited_id("event", properties.pop(_EVENT_NAME, "").strip() or message)
    if body and body != name:
        properties.setdefault("message", body)
    return {"name": name}


def _exception(body: str, properties: Texts) -> Json:
    kind, message, stack = (properties.pop(f"exception.{part}", "") for part in ("type", "message", "stacktrace"))
    kind = kind.strip() or "Exception"
    if body:
        properties["message"] = body
    details = limited_fields(
        {"typeName": kind, "message": message.strip() or body or kind, "stack": stack}, _FIELD_BYTES
    )
    return details | {"hasFullStack": details.get("stack") == stack}


def _texts(attributes: Iterable[KeyValue]) -> Texts:
    return {pair.key: as_text(plain(pair.value)) for pair in attributes}


def _first(properties: Texts, *keys: str) -> str:
    return next((text for key in keys if (text := properties.get(key))), "")


def _id(raw: bytes) -> str:
    return raw.hex() if any(raw) else ""


def _time(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction // 100:07}Z"


def _duration(nanoseconds: int) -> str:
    seconds, microseconds = divmod(min(max(nanoseconds // 1000, 0), _LONGEST_MICROSECONDS), 10**6)
    return f"{seconds // 86_400}.{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{microseconds:06}"
