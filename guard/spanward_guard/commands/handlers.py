"""What each command does. Each returns its exit status."""

import getpass
import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard.commands import audit
from spanward_guard.errors import JournalError
from spanward_guard.guard import Guard
from spanward_guard.journal.store import Journal
from spanward_guard.runs import recovery
from spanward_guard.runtime import BLOCKING, run_blocking
from spanward_guard.tools.job import Services

NEEDS_A_PERSON = 3


def runs(services: Services, options: Namespace) -> int:
    found = _existing_journal(services).find(limit=max(options.limit, 0))
    print(json.dumps([run._asdict() for run in found], indent=2) if options.json else audit.list_runs(found))
    return 0


def escalations(services: Services, options: Namespace) -> int:
    records = [_record(services, run.id) for run in _existing_journal(services).find(status="escalated")]
    print(json.dumps(records, indent=2) if options.json else audit.list_escalations(records))
    return NEEDS_A_PERSON if records else 0


def show(services: Services, options: Namespace) -> int:
    record = _record(services, _run_id(services, options.run))
    print(json.dumps(record, indent=2) if options.json else audit.trail(record))
    return 0


def recover(services: Services, options: Namespace) -> int:
    def once() -> int:
        statuses = run_blocking(recovery.recover(services, BLOCKING))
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


def decide(services: Services, options: Namespace) -> int:
    run_id, by = _run_id(services, options.run), options.by or _login_name()
    deciding = partial(recovery.decide, services, BLOCKING, run_id, options.name, by, options.reason, options.call)
    with nullcontext() if options.app else _telling_the_gateway(services, run_id):
        status = run_blocking(deciding())
    print(run_id, status)
    return NEEDS_A_PERSON if status == "escalated" else 0


def erase(services: Services, options: Namespace) -> int:
    if not services.journal.erase(run_id := _run_id(services, options.run)):
        raise JournalError(f"run {run_id} is not finished: recover it, roll it back or accept it first")
    print(run_id, "erased")
    return 0


def draft(services: Services, options: Namespace) -> int:
    try:
        from spanward_guard.commands.draft import write_draft
    except ModuleNotFoundError as error:  # only this command needs the extra
        raise ValueError(str(error)) from None
    history = None if options.run is None else services.journal.read(_run_id(services, options.run))
    write_draft(options, services.tools, history)
    return 0


def complain(error: Exception) -> None:
    print(f"spanward-guard: {error}", file=sys.stderr)


@contextmanager
def _telling_the_gateway(services: Services, run_id: str) -> Iterator[None]:
    """Exports spans in the agent's name, to the gateway that a `Guard` would find in the environment, if any."""
    run = _record(services, run_id)
    named = {"service.name": run["agent"], "service.version": run["version"]}
    provider = TracerProvider(resource=Resource.create({key: value for key, value in named.items() if value}))
    try:
        Guard().instrument(provider)
    except OSError as error:  # a certificate that the environment names
        raise ValueError(str(error)) from None
    services.telemetry.use(provider)
    try:
        yield
    finally:
        provider.shutdown()


def _existing_journal(services: Services) -> Journal:
    """A mistyped path must not pass for a journal with nothing in it."""
    if not (database := services.journal.database).exists:
        raise JournalError(f"there is no journal at {database}; name the agent's with --journal URL or --app")
    return services.journal


def _run_id(services: Services, run_or_trace: str) -> str:
    found = [run.id for run in _existing_journal(services).find(run_or_trace=run_or_trace)]
    if not found:
        raise JournalError(f"the journal has no run {run_or_trace}")
    if len(found) > 1 and run_or_trace not in found:
        raise JournalError(f"the trace has several runs; name one of {', '.join(found)}")
    return run_or_trace if run_or_trace in found else found[0]


def _record(services: Services, run_id: str) -> audit.Record:
    if not (history := services.journal.read(run_id, content_is_optional=True)):
        raise JournalError(f"the journal has no run {run_id}")
    return audit.record(history)


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ValueError("this user has no login name, so say who decides with --by") from None
