"""The findings, and the form in which a detector tells of one."""

from typing import Literal

from msgspec import Struct

from spanward_processors.otlp.values import Attribute

FindingName = Literal[
    "schema_violation", "branch_without_cleanup", "orphaned_effect", "failed_rollback", "stranded_action",
    "blind_retry", "acted_as_service", "lost_update", "expired_lock", "context_growth", "slow_guardrail",
    "rate_limit_burst", "model_changed",
]  # fmt: skip

SEVERITIES: dict[FindingName, Literal["low", "medium", "high"]] = {
    "schema_violation": "medium",
    "branch_without_cleanup": "high",
    "orphaned_effect": "high",
    "failed_rollback": "high",
    "stranded_action": "high",
    "blind_retry": "medium",
    "acted_as_service": "high",
    "lost_update": "medium",
    "expired_lock": "medium",
    "context_growth": "low",
    "slow_guardrail": "low",
    "rate_limit_burst": "medium",
    "model_changed": "medium",
}


class Evidence(Struct, frozen=True):
    """It goes wherever the summary goes, so it holds metadata and no payload."""

    name: FindingName
    message: str
    span_ids: list[bytes]
    details: dict[str, Attribute] = {}
