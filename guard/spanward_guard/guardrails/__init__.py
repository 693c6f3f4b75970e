"""Runs a check of yours on a prompt, or on a tool's arguments or result, inline or in the background."""

from spanward_guard.guardrails.guardrail import Guardrail, Verdict

__all__ = ["Guardrail", "Verdict"]
