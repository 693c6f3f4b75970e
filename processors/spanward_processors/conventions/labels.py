"""What kind of span it is, and what else its few-valued attributes say. They recur, so each set is read once."""

import re
from collections.abc import Collection

from msgspec import Struct

from spanward_processors.conventions import guardrails
from spanward_processors.conventions.attributes import USAGE_FIELDS, Found, Layout
from spanward_processors.conventions.convention import SPAN_NAME, Field, Kind
from spanward_processors.conventions.info import Deployment
from spanward_processors.conventions.table import LONGEST_NAME, kind_named
from spanward_processors.otlp.lazy import Attributes
from spanward_processors.otlp.values import count, structured, text

_HOST = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/?]*?)(?::\d+)?(?:[/?]|\Z)")
"""Some instrumentations give a whole URL."""
_LOOKUP_MODEL = re.compile(r"(?<![a-z])(embed|rerank|moderation)", re.I)
_ASKS_FOR_TOOLS = re.compile(r"tool.?(call|use)|function.?call", re.I)
_ENDED_IN_ERROR = re.compile(r"\W*error\W*", re.I)


class Labels(Struct, frozen=True, gc=False):
    kind: Kind
    decided_by: str
    """The key that gave the kind, if one did."""
    model: str
    tool: str
    agent: str
    reports_failure: bool
    reports_hit: bool
    asks_for_tools: bool
    deployment: Deployment
    served_by: str
    provider: str


def read_labels(layout: Layout, attributes: Attributes) -> Labels:
    """Looks only at the values that `layout.labels` picks, and at which other fields there are."""
    found = layout.find(attributes)
    requested, served_by = _requested_model(found), name_in(found.get("response_model"))
    kind, decided_by = _kind_of(layout, attributes)
    if kind == "model" and _LOOKUP_MODEL.search(requested or served_by):
        kind, decided_by = "lookup", "the model's name"
    host = _HOST.match(name_in(found.get("host")).lower())

    def words(field: Field) -> set[str]:
        return {name_in(attribute).lower() for attribute in layout.every(attributes, field)}

    reports_failure = bool(
        words("error_type") - {""}
        or words("status") & {"error", "failure", "failed"}
        or "false" in words("succeeded")
        or "true" in words("failed")
        or (kind == "model" and count(found.get("http_status")) >= 400)
        or (kind == "model" and any(map(_ENDED_IN_ERROR.fullmatch, words("finish_reason"))))
    )
    return Labels(
        kind,
        decided_by,
        name_in(found.get("request_model")) or served_by,
        name_in(found.get("tool") or found.get("entity")),
        name_in(found.get("agent")),
        reports_failure,
        guardrails.reports_hit(layout, attributes),
        any(map(asks_for_tools, words("finish_reason"))),
        Deployment(requested or served_by, host[1] if host else ""),
        served_by if requested and _bare(served_by) != _bare(requested) else "",
        name_in(found.get("provider")).lower(),
    )


def name_in(attribute: bytes | None) -> str:
    """MLflow writes every value as JSON, with its quotes."""
    return text(attribute).strip('"')[:LONGEST_NAME]


def asks_for_tools(finish_reason: str) -> bool:
    return _ASKS_FOR_TOOLS.search(finish_reason) is not None


def _kind_of(layout: Layout, attributes: Attributes) -> tuple[Kind, str]:
    for index, kinds in layout.kinds:
        if kind := kind_named(kinds, name_in(attributes[index])):
            return kind, layout.names[index]
    if layout.table.kind_by_name:
        return layout.table.kind_by_name, SPAN_NAME
    return _kind_by_fields(layout.fields), ""


def _requested_model(found: Found) -> str:
    """OpenInference has it only among the parameters."""
    match name_in(found.get("request_model")) or structured(found.get("invocation")):
        case {"model": str(name)} | {"model_name": str(name)}:
            return name[:LONGEST_NAME]
    return name_in(found.get("request_model"))


def _bare(model: str) -> str:
    """Without a provider's prefix, as in `openai/gpt-4o`."""
    return model.rpartition("/")[2].lower()


def _kind_by_fields(fields: Collection[Field]) -> Kind:
    """Older instrumentations name no operation."""
    if "tool" in fields:
        return "tool"
    if "agent" in fields and "response_id" not in fields and "finish_reason" not in fields:
        return "agent"
    has_model = "request_model" in fields or "response_model" in fields
    has_answer = "response_id" in fields or not USAGE_FIELDS.isdisjoint(fields)
    # Only attempts that failed have a span. The call round them speaks for the one that answered.
    was_sent = "provider" in fields and "attempt" not in fields
    return "model" if has_model and (has_answer or was_sent) else "other"
