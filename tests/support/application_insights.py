"""A stand-in for the ingestion endpoint of Application Insights, on loopback.

It holds each item to Microsoft's published schema (applicationinsights/data-plane/Exporters in azure-rest-api-specs,
and ContextTagKeys.bond for the tags) and service limits. It also refuses unknown fields and empty text.
"""

import gzip
import json
import threading
import uuid
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tests.support.backend import _Handler, _Server

TAGS = {
    "ai.application.ver": 1024, "ai.cloud.role": 256, "ai.cloud.roleInstance": 256, "ai.internal.sdkVersion": 64,
    "ai.operation.id": 128, "ai.operation.name": 1024, "ai.operation.parentId": 128,
    "ai.session.id": 64, "ai.user.id": 128, "ai.user.authUserId": 1024,
}  # fmt: skip
CONTENT = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
CONTENT += ("gen_ai.system_instructions", "gen_ai.tool.definitions", "gen_ai.evaluation.explanation")


def text(longest):
    return Annotated[str, Meta(min_length=1, max_length=longest)]


def model(name, required, optional):
    fields = [*required.items(), *((key, kind, msgspec.UNSET) for key, kind in optional.items())]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True)


def domain(name, required, optional):
    bags = {"properties": dict[text(150), str], "measurements": dict[text(150), float]}
    return model(name, required | {"ver": Literal[2]}, optional | bags)


DURATION = Annotated[str, Meta(pattern=r"^\d{1,3}\.([01]\d|2[0-3]):[0-5]\d:[0-5]\d\.\d{6}$")]
SEVERITY = {"severityLevel": Literal["Verbose", "Information", "Warning", "Error", "Critical"]}
DETAILS = model(
    "ExceptionDetails", {"typeName": text(1024), "message": text(32768)}, {"hasFullStack": bool, "stack": text(32768)}
)
DOMAINS = {
    one.__name__: one
    for one in (
        domain(
            "RequestData",
            {"id": text(512), "duration": DURATION, "success": bool, "responseCode": text(1024)},
            {"name": text(1024), "source": text(1024), "url": text(2048)},
        ),
        domain(
            "RemoteDependencyData",
            {"name": text(1024), "duration": DURATION},
            dict.fromkeys(("resultCode", "type", "target"), text(1024))
            | {"id": text(512), "data": text(8192), "success": bool},
        ),
        domain("ExceptionData", {"exceptions": Annotated[list[DETAILS], Meta(min_length=1)]}, SEVERITY),
        domain("EventData", {"name": text(512)}, {}),
        domain("MessageData", {"message": text(32768)}, SEVERITY),
    )
}
ENVELOPE = model(
    "TelemetryEnvelope",
    {
        "name": text(1024),
        "time": Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,7})?Z$")],
        "iKey": str,
        "data": model("Base", {"baseType": Literal[tuple(DOMAINS)], "baseData": dict}, {}),
    },
    {
        "ver": Literal[1],
        "sampleRate": Annotated[float, Meta(gt=0, le=100)],
        "tags": dict[Literal[tuple(TAGS)], text(1024)],
    },
)


def fault_in(envelope):
    """Why the service would refuse it, if it would."""
    try:
        data = msgspec.convert(envelope, ENVELOPE).data
        msgspec.convert(data.baseData, DOMAINS[data.baseType])
    except msgspec.ValidationError as error:
        return str(error)
    properties = data.baseData["properties"]
    lengths = [(value, 262_144 if key in CONTENT else 8192) for key, value in properties.items()]
    lengths += [(value, TAGS[tag]) for tag, value in envelope["tags"].items()]
    if any(len(value.encode("utf-16-le")) > 2 * longest for value, longest in lengths):
        return "a property or tag is too long"
    size, content = len(msgspec.json.encode(envelope)), {key: properties[key] for key in CONTENT if key in properties}
    if size > 1 << 20 or size - len(msgspec.json.encode(content)) > 64_000:
        return "the item is too large"
    return None


class ApplicationInsights:
    """`status_of(envelope)` may return a status for one item, and `answer()` a status, headers and body for all."""

    def __init__(self):
        self.key = str(uuid.uuid4())
        self.status_of, self.answer, self.retry_after = lambda envelope: None, lambda: None, None
        self.offered, self.taken, self.faults, self.requests = [], [], [], 0
        self._server = _Server(("127.0.0.1", 0), partial(_Track, self))
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.connection_string = f"InstrumentationKey={self.key};IngestionEndpoint={self.endpoint}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def workspace(self):
        return {"application_insights": {"connection_string": self.connection_string}}

    def of(self, trace):
        return [one for one in list(self.taken) if one["tags"].get("ai.operation.id") == trace.hex()]

    def track(self, envelopes):
        self.requests += 1
        if whole := self.answer():
            return whole
        errors = []
        for index, envelope in enumerate(envelopes):
            self.offered.append(envelope)
            if fault := fault_in(envelope) or (envelope["iKey"] != self.key and "Invalid instrumentation key"):
                self.faults.append(fault)
            if status := 400 if fault else self.status_of(envelope):
                errors.append({"index": index, "statusCode": status, "message": fault or f"no, {envelope['iKey']}"})
            else:
                self.taken.append(envelope)
        accepted = len(envelopes) - len(errors)
        status = 200 if not errors else 206 if accepted else errors[0]["statusCode"]
        account = {"itemsReceived": len(envelopes), "itemsAccepted": accepted, "errors": errors}
        return status, {"Retry-After": self.retry_after} if self.retry_after else {}, json.dumps(account).encode()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Track(_Handler):
    def do_POST(self):  # noqa: N802
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        asked = self.path, self.headers["Content-Type"], self.headers["Content-Encoding"]
        is_track = asked == ("/v2.1/track", "application/json", "gzip")
        status, headers, reply = self.backend.track(json.loads(body)) if is_track else (404, {}, b"")
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)
