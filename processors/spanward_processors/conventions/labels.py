"""What kind of span it is, and what else its few-valued attributes say. They recur, so each set is read once."""

import re
from collections.abc import Collection

from msgspec import Struct

from spanward_processors.conventions import guardrails
from spanward_processors.conventions.attributes import USAGE_FIELDS, Found, Layout
from spanward_processors.conventions.convention import Field, Kind
from spanward_processors.conventions.info import Deployment
from spanward_processors.conventions.table import LONGEST_NAME, Table
from spanward_processors.otlp.lazy import Attributes
from spanward_processors.otlp.values import structured, text

_HOST = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/?]*?)(?::\d+)?(?:[/?]|\Z)")
"""Some instrumentations give a whole URL."""


class Labels(Struct, frozen=True, gc=False):
    kind: Kind
    model: str
    tool: str
    agent: str
    reports_failure: bool
    reports_hit: bool
    deployment: Deployment
    served_by: str


def read_labels(table: Table, layout: Layout, attributes: Attributes) -> Labels:
    """Looks only at the values that `layout.labels` picks, and at which other fields there are."""
    found = layout.find(attributes)
    named = (table.kinds[key].get(text(attributes[index]).lower()) for key, index in layout.kinds)
    statuses = {text(status).lower() for status in layout.every(attributes, "tool_status")}
    requested, served_by = _requested_model(found), text(found.get("response_model"))[:LONGEST_NAME]
    host = _HOST.match(text(found.get("host"))[:LONGEST_NAME].lower())
    return Labels(
        next((kind for kind in named if kind), _kind_by_keys(found)),
        text(found.get("request_model") or found.get("response_model"))[:LONGEST_NAME],
        text(found.get("tool") or found.get("entity"))[:LONGEST_NAME],
        text(found.get("agent"))[:LONGEST_NAME],
        bool(text(found.get("error_type")) or statuses & {"error", "failure", "failed"}),
        guardrails.reports_hit(layout, attributes),
        Deployment(requested or served_by, host[1] if host else ""),
        served_by if requested and _bare(served_by) != _bare(requested) else "",
    )


def _requested_model(found: Found) -> str:
    """OpenInference has it only among the parameters."""
    match text(found.get("request_model")) or structured(found.get("invocation")):
        case {"model": str(name)} | {"model_name": str(name)}:
            return name[:LONGEST_NAME]
    return text(found.get("request_model"))[:LONGEST_NAME]


def _bare(model: str) -> str:
    """Without a provider's prefix, as in `openai/gpt-4o`."""
    return model.rpartition("/")[2].lower()


def _kind_by_keys(fields: Collection[Field]) -> Kind:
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
