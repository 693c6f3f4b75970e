"""Tells a person what needs them."""

import logging
import shlex
from typing import Any

from opentelemetry.trace import StatusCode

from spanward_guard.journal.history import Action, History, Phase, State
from spanward_guard.telemetry import prefixed
from spanward_guard.tools.job import Job

log = logging.getLogger("spanward_guard")


def half_done(history: History) -> list[Action]:
    """What stands, or may stand, in the world although the run has not finished with it."""

    def is_finished(action: Action) -> bool:
        return action.state is State.DONE and history.phase is Phase.COMMITTED and not history.is_unwanted(action)

    return [action for action in history.actions if action.may_stand and not is_finished(action)]


def announce(job: Job) -> None:
    """One span and one log line for each escalation that this process has not yet told of."""
    history = job.history
    for action in history.escalated:
        with job.ledger.lock:
            if (action.number, action.cause) in job.announced:
                continue
            job.announced.add((action.number, action.cause))
        record = f"spanward-guard show {shlex.quote(history.run_id)}"
        log.error("A person is needed for %s (%s): %s", action, action.cause, record)
        escalation: dict[str, Any] = {
            "cause": str(action.cause),
            "run": history.run_id,
            "phase": str(history.phase),
            "failed_at": str(action),
            "actions": "\n".join(map(_line, history.actions)),
            "half_done": ", ".join(map(str, half_done(history))),
            "record": record,
        }
        content = {name: history.content.get(name) for name in ("goal", "failure")}
        content["error"] = action.content.get("error")
        effect = {"number": action.number, "name": action.tool, "state": str(action.state)} | action.declared
        attributes = prefixed("escalation", escalation) | prefixed("effect", effect) | prefixed("content", content)
        with job.services.telemetry.span("escalation", attributes) as span:
            span.set_status(StatusCode.ERROR)


def _line(action: Action) -> str:
    return f"{action} ({action.declared['effect']}, {action.declared['reversibility']}): {action.state}"
