"""Makes tools fail inside a real guarded run, and checks what the rollback leaves."""

from spanward_guard.errors import needs_extra

try:
    from spanward_guard.testing.harness import Harness
except ModuleNotFoundError as error:
    if error.name not in ("pydantic", "pydantic_core", "yaml"):
        raise
    raise ModuleNotFoundError(needs_extra("a rollback scenario", "testing"), name=error.name) from None
from spanward_guard.testing.loading import ScenarioError
from spanward_guard.testing.report import Finding, Report, RollbackError

__all__ = ["Finding", "Harness", "Report", "RollbackError", "ScenarioError"]
