"""A run's history for people and for programs."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

from spanward_guard.journal.history import Action, Event, History
from spanward_guard.journal.store import RunSummary
from spanward_guard.runs.escalation import half_done

Record = dict[str, Any]
_WIDEST = 160


def record(history: History) -> Record:
    return {
        "run": history.run_id,
        **history.facts,
        **history.content,
        "status": history.status,
        "phase": str(history.phase),
        "escalations": [action.number for action in history.escalated],
        "half_done": [action.number for action in half_done(history)],
        "actions": [_action(history, action) for action in history.actions],
        "events": [_event(event) for event in history.events],
    }


def trail(run: Record) -> str:
    heading = [
        (name, run[name])
        for name in ("run", "trace_id", "agent", "version", "goal", "status", "failure")
        if run.get(name)
    ]
    actions = [
        (
            _name(one),
            one["branch"],
            "/".join(one["declared"].values()),
            one["attempts"],
            one["state"],
            one["cause"] or "",
        )
        for one in run["actions"]
    ]
    events = [(event["at"], _subject(run, event), event["state"], _details(event)) for event in run["events"]]
    tables: tuple[Sequence[Sequence[object]], ...] = (
        heading,
        [("ACTION", "BRANCH", "CLASS", "ATTEMPTS", "STATE", "ESCALATION"), *actions],
        [("TIME", "WHAT", "STATE", "DETAILS"), *events],
    )
    return "\n\n".join(map(_table, tables))


def list_runs(runs: Iterable[RunSummary]) -> str:
    rows = [
        (run.id, _time(run.started_at), run.agent, run.status + ", awaits recovery" * run.awaits_recovery)
        for run in runs
    ]
    return _table([("RUN", "STARTED", "AGENT", "STATUS"), *rows])


def list_escalations(runs: Sequence[Record]) -> str:
    def describe(run: Record) -> str:
        rows = [("run", run["run"]), ("goal", run.get("goal", "(encrypted)")), ("phase", run["phase"])]
        rows += [("failure", run["failure"])] if run.get("failure") else []
        for action in run["actions"]:
            if action["cause"]:
                rows.append((action["cause"], f"{_name(action)}: {action.get('error', action['state'])}"))
        for action in (run["actions"][number - 1] for number in run["half_done"]):
            rows.append(("half done", f"{_name(action)} is {action['state']}: {json.dumps(action.get('arguments'))}"))
        return _table(rows)

    return "\n\n".join(map(describe, runs)) or "Nothing needs a person."


def _action(history: History, action: Action) -> Record:
    return {
        "number": action.number,
        "tool": action.tool,
        "key": action.key,
        "branch": " > ".join(history.path(action.branch)),
        "declared": action.declared,
        **action.facts,
        **action.content,
        "attempts": action.attempts,
        "state": str(action.state),
        "cause": action.cause and str(action.cause),
    }


def _event(event: Event) -> Record:
    details = {name: value for name, value in (event.facts | event.content).items() if value is not None}
    return {
        "at": _time(event.at),
        "subject": event.subject,
        "number": event.number,
        "state": event.state,
        "details": details,
    }


def _name(action: Record) -> str:
    return f"#{action['number']} {action['tool']}"


def _subject(run: Record, event: Record) -> str:
    return _name(run["actions"][event["number"] - 1]) if event["subject"] == "action" else str(event["subject"])


def _details(event: Record) -> str:
    shown_above = ("tool", "branch", "declared", "trace_id", "span_id", "agent", "version", "goal")
    left_out = (*shown_above, "begun_by", "ended_by", "step")
    return " ".join(f"{name}={json.dumps(value)}" for name, value in event["details"].items() if name not in left_out)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    """A model wrote some of this, so no control character reaches the terminal."""
    text = "".join(character if character.isprintable() else " " for character in str(value)[: _WIDEST + 1])
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."
