"""Builds requests and scrubs them. Every secret here is made up, at run time."""

import json
import random
import string
from functools import cache
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.scrubbing.word_lists import load_word_lists
from spanward_processors.scrubbing.people.words import Words
from spanward_processors.scrubbing.scrubber import Scrubber
from spanward_processors.scrubbing.settings import ScrubSettings

WORDS = Words(load_word_lists)
MAIL = "ines.okafor@example.org"
CARD = "4111111111111111"


def made_up(length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
    return "".join(random.Random(length).choices(alphabet, k=length - 1)) + "7"


SECRET = made_up(12)


def scrubber(**policy: Any) -> Scrubber:
    return _scrubber(json.dumps(policy))


@cache
def _scrubber(policy: str) -> Scrubber:
    return Scrubber(ScrubSettings.model_validate_json(policy), b"test key", lambda: 0.0, WORDS)


def any_value(value: Any) -> AnyValue:
    match value:
        case dict():
            return AnyValue(kvlist_value={"values": key_values(value)})
        case list():
            return AnyValue(array_value={"values": map(any_value, value)})
    kinds = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}
    return AnyValue(**{f"{kinds[type(value)]}_value": value})


def key_values(values: dict[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=any_value(value)) for key, value in values.items()]


def plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "kvlist_value":
            return {member.key: plain(member.value) for member in value.kvlist_value.values}
        case "array_value":
            return [plain(item) for item in value.array_value.values]
    return getattr(value, kind) if kind else None


def request_of(*spans: dict[str, Any]) -> ExportTraceServiceRequest:
    built = [Span(name="run", attributes=key_values(attributes)) for attributes in spans]
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": built}]}])


def attributes_in(request: ExportTraceServiceRequest) -> list[dict[str, Any]]:
    spans = request.resource_spans[0].scope_spans[0].spans
    return [{one.key: plain(one.value) for one in span.attributes} for span in spans]


def scrub_attributes(attributes: dict[str, Any], using: Scrubber | None = None, **policy: Any) -> dict[str, Any]:
    request = request_of(attributes)
    (using or scrubber(**policy)).scrub([request], {})
    return attributes_in(request)[0]


def scrub(value: Any, using: Scrubber | None = None, **policy: Any) -> Any:
    return scrub_attributes({"input.value": value}, using, **policy)["input.value"]
