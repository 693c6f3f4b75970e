"""What each command does. Each returns its exit status."""

import getpass
import json
import sys
import time
from argparse import Namespace

from spanward_guard.commands import audit
from spanward_guard.errors import JournalError
from spanward_guard.journal.store import Journal
from spanward_guard.manner import BLOCKING, finish
from spanward_guard.runs import recovery
from spanward_guard.tools.job import Kit

NEEDS_A_PERSON = 3


def runs(kit: Kit, options: Namespace) -> int:
    found = _existing_journal(kit).find(limit=max(options.limit, 0))
    print(json.dumps([run._asdict() for run in found], indent=2) if options.json else audit.list_runs(found))
    return 0


def escalations(kit: Kit, options: Namespace) -> int:
    records = [_record(kit, run.id) for run in _existing_journal(kit).find(status="escalated")]
    print(json.dumps(records, indent=2) if options.json else audit.list_escalations(records))
    return NEEDS_A_PERSON if records else 0


def show(kit: Kit, options: Namespace) -> int:
    record = _record(kit, _run_id(kit, options.run))
    print(json.dumps(record, indent=2) if options.json else audit.trail(record))
    return 0


def recover(kit: Kit, options: Namespace) -> int:
    def once() -> int:
        statuses = finish(recovery.recover(kit, BLOCKING))
        for run_id, status in statuses.items():
            print(run_id, status, flush=True)
        return NEEDS_A_PERSON if "escalated" in statuses.values() else 0

    while options.every:
        try:
            once()
        except JournalError as error:
            complain(error)
        time.sleep(options.every)
    return once()


def decide(kit: Kit, options: Namespace) -> int:
    run_id, by = _run_id(kit, options.run), options.by or _login_name()
    status = finish(recovery.decide(kit, BLOCKING, run_id, options.name, by, options.reason))
    print(run_id, status)
    return NEEDS_A_PERSON if status == "escalated" else 0


def erase(kit: Kit, options: Namespace) -> int:
    if not kit.journal.erase(run_id := _run_id(kit, options.run)):
        raise JournalError(f"run {run_id} is not finished: recover it, roll it back or accept it first")
    print(run_id, "erased")
    return 0


def draft(kit: Kit, options: Namespace) -> int:
    try:
        from spanward_guard.commands.draft import write_draft
    except ModuleNotFoundError as error:  # only this command needs the extra
        raise ValueError(str(error)) from None
    history = None if options.run is None else kit.journal.read(_run_id(kit, options.run))
    write_draft(options, kit.tools, history)
    return 0


def complain(error: Exception) -> None:
    print(f"spanward-guard: {error}", file=sys.stderr)


def _existing_journal(kit: Kit) -> Journal:
    """A mistyped path must not pass for a journal with nothing in it."""
    if not (database := kit.journal.database).exists:
        raise JournalError(f"there is no journal at {database}; name the agent's with --journal URL or --app")
    return kit.journal


def _run_id(kit: Kit, run_or_trace: str) -> str:
    found = [run.id for run in _existing_journal(kit).find(run_or_trace=run_or_trace)]
    if not found:
        raise JournalError(f"the journal has no run {run_or_trace}")
    if len(found) > 1 and run_or_trace not in found:
        raise JournalError(f"the trace has several runs; name one of {', '.join(found)}")
    return run_or_trace if run_or_trace in found else found[0]


def _record(kit: Kit, run_id: str) -> audit.Record:
    if not (history := kit.journal.read(run_id, content_is_optional=True)):
        raise JournalError(f"the journal has no run {run_id}")
    return audit.record(history)


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ValueError("this user has no login name, so say who decides with --by") from None
