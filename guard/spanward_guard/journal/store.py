"""Runs and their events in SQL.

Only a run's holder may add to its history: each append renews the lease and checks the holder in the same
transaction. The one exception is a late result. Events are never updated, and are deleted only with their run.
"""

import json
import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from spanward_guard.errors import JournalError
from spanward_guard.forks import ProcessBound, start_daemon
from spanward_guard.journal.database import Database, events, runs
from spanward_guard.journal.encryption import ContentCipher
from spanward_guard.journal.history import Event, History, Phase
from spanward_guard.journal.liveness import Liveness

log = logging.getLogger("spanward_guard")

Lease = Literal["keep", "release", "hand_over"]
"""What an append does with the lease: renew it, release it, or release it and have recovery take the run at once."""

LEASE_SECONDS = 30
KEEP_DAYS = 30
_FINISHED = (str(Phase.COMMITTED), str(Phase.ROLLED_BACK))
_EXPIRE_EVERY_SECONDS = 3600
_AT_A_TIME = 100
_DAY = 86_400
_WAITS_FOR_STALLED = -1.0


class RunSummary(NamedTuple):
    id: str
    trace_id: str
    agent: str
    status: str
    started_at: float
    awaits_recovery: bool


class Journal(ProcessBound):
    def __init__(
        self,
        url: str,
        key: str | bytes | None = None,
        lease_seconds: float = LEASE_SECONDS,
        keep_days: float = KEEP_DAYS,
    ) -> None:
        if lease_seconds <= 0 or keep_days < 0:
            raise ValueError("lease_seconds must be above zero, and keep_days not below it")
        self.database, self.lease_seconds = Database(url), lease_seconds
        self.liveness, self.cipher = Liveness(self.database), ContentCipher(key)
        self._keep_seconds = keep_days * _DAY
        self._next_expiry = 0.0
        self._renewed = self.database.now + lease_seconds
        self._is_due = runs.c.lease_until < self.database.now
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._holders: WeakValueDictionary[str, object] = WeakValueDictionary()
        self._is_renewing = False
        self._unreported: list[dict[str, Any]] = []

    def append(self, history: History, new: list[Event], holder: str, lease: Lease, *, is_first: bool) -> None:
        if is_first:
            self.liveness.prove_alive()
        columns = {"status": history.status} | self._lease_columns(lease, history)
        with self.database.transaction() as connection:
            if is_first:
                self._create(connection, history, holder)
            held = runs.update().where(runs.c.id == history.run_id, runs.c.holder == holder)
            if not connection.execute(held.values(columns)).rowcount:
                raise JournalError(f"the lease on run {history.run_id} ran out, and another process took it over")
            if new:
                connection.execute(events.insert(), [self._row(history.run_id, event) for event in new])
        if lease == "release" and time.monotonic() > self._next_expiry:
            with suppress(JournalError):  # the run's own record is safe, and the next run will try again
                self.expire_some()

    def append_late_result(self, run_id: str, event: Event) -> None:
        """Makes the run recovery's as soon as nobody holds it. If the journal is down, it is tried again."""
        self._report(self._row(run_id, replace(event, subject="late_result")))

    def claim(self, run_id: str, holder: str, *, only_if_due: bool) -> bool:
        is_free = self._is_due if only_if_due else self._is_due | runs.c.lease_until.is_(None)
        taken = {"holder": holder, "lease_until": self._renewed, "has_late_result": False}
        self.liveness.prove_alive()
        with self.database.transaction() as connection:
            return bool(connection.execute(runs.update().where(runs.c.id == run_id, is_free).values(taken)).rowcount)

    def read(self, run_id: str, *, content_is_optional: bool = False) -> History | None:
        content = self.cipher.decrypt_if_possible if content_is_optional else self.cipher.decrypt
        rows = self._select(events.select().where(events.c.run_id == run_id).order_by(events.c.id))
        found = [Event(r.subject, r.number, r.state, json.loads(r.facts), content(r.content), r.at) for r in rows]
        return History(run_id, found) if found else None

    def find(
        self, *, run_or_trace: str | None = None, status: str | None = None, due: bool = False, limit: int | None = None
    ) -> list[RunSummary]:
        """Newest first."""
        query = sql.select(*runs.c["id", "trace_id", "agent", "status", "started_at"], self._is_due)
        if run_or_trace is not None:
            query = query.where((runs.c.id == run_or_trace) | (runs.c.trace_id == run_or_trace))
        if status:
            query = query.where(runs.c.status == status)
        if due:
            query = query.where(self._is_due, runs.c.lease_until != _WAITS_FOR_STALLED)
        rows = self._select(query.order_by(runs.c.started_at.desc()).limit(limit))
        return [RunSummary._make((*row[:-1], bool(row[-1]))) for row in rows]

    def waiting_for_stalled(self) -> list[str]:
        """The runs that are settled but for a call that a stalled process had begun."""
        return [row.id for row in self._select(sql.select(runs.c.id).where(runs.c.lease_until == _WAITS_FOR_STALLED))]

    def erase(self, run_id: str) -> bool:
        """False for a run that is not finished."""
        is_erased = bool(self._delete(runs.c.id == run_id))
        self.database.drop_old_pages()
        return is_erased

    def expire_some(self) -> bool:
        """Few at a time, so that no other writer waits long. True if there may be more."""
        expired = sql.select(runs.c.id).where(runs.c.expires_at < self.database.now, runs.c.lease_until.is_(None))
        has_more = self.database.exists and self._delete(runs.c.id.in_(expired.limit(_AT_A_TIME))) == _AT_A_TIME
        self._next_expiry = time.monotonic() + (0 if has_more else _EXPIRE_EVERY_SECONDS)
        return has_more

    def keep_renewing(self, holder: str, owner: object) -> None:
        """Until `stop_renewing`, or until nothing refers to the owner, which then can never end its run."""
        with self._lock:
            self._holders[holder] = owner
            self._start_renewing()

    def stop_renewing(self, holder: str) -> None:
        with self._lock:
            self._holders.pop(holder, None)

    def _start_renewing(self) -> None:
        if not self._is_renewing:
            self._is_renewing = start_daemon(self._renew_until_idle, "spanward-leases")

    def _renew_until_idle(self) -> None:
        while True:
            time.sleep(self.lease_seconds / 3)
            with self._lock:
                holders, unreported, self._unreported = list(self._holders), self._unreported, []
                self._is_renewing = bool(holders or unreported)
            if not (holders or unreported):
                return
            for row in unreported:
                self._report(row)
            try:
                self.liveness.prove_alive()
                with self.database.transaction() as connection:
                    held = runs.update().where(runs.c.holder.in_(holders))
                    connection.execute(held.values(lease_until=self._renewed))
            except JournalError as error:
                log.warning("Leases were not renewed: %s", error)

    def _report(self, row: dict[str, Any]) -> None:
        due = {"has_late_result": True, "lease_until": sql.case((runs.c.lease_until > 0, runs.c.lease_until), else_=0)}
        try:
            with self.database.transaction() as connection:
                if connection.execute(runs.update().where(runs.c.id == row["run_id"]).values(due)).rowcount:
                    connection.execute(events.insert(), row)
        except JournalError as error:
            log.warning("The end of call #%s of run %s is not on record yet: %s", row["number"], row["run_id"], error)
            with self._lock:
                self._unreported.append(row)
                self._start_renewing()

    def _lease_columns(self, lease: Lease, history: History) -> dict[str, Any]:
        if lease == "keep":
            return {"lease_until": self._renewed}
        at_rest = sql.case(
            (runs.c.has_late_result, 0.0), else_=_WAITS_FOR_STALLED if history.unfinished_holders else None
        )
        return {
            "holder": None,
            "lease_until": 0.0 if lease == "hand_over" else at_rest,
            "expires_at": self.database.now + self._keep_seconds if history.status in _FINISHED else None,
        }

    def _create(self, connection: sql.Connection, history: History, holder: str) -> None:
        known = {"trace_id": history.facts["trace_id"], "agent": history.facts["agent"], "status": history.status}
        try:
            connection.execute(
                runs.insert(), known | {"id": history.run_id, "holder": holder, "started_at": history.events[0].at}
            )
        except IntegrityError:
            raise JournalError(f"another process has begun a run with the id {history.run_id}") from None

    def _row(self, run_id: str, event: Event) -> dict[str, Any]:
        written = {"facts": json.dumps(event.facts), "content": self.cipher.encrypt(event.content)}
        return vars(event) | written | {"run_id": run_id}

    def _select(self, query: sql.Executable) -> list[Any]:
        if not self.database.exists:
            return []
        with self.database.transaction() as connection:
            return list(connection.execute(query))

    def _delete(self, which: sql.ColumnElement[bool]) -> int:
        finished = runs.delete().where(which, runs.c.status.in_(_FINISHED), runs.c.lease_until.is_(None))
        with self.database.transaction() as connection:
            return connection.execute(finished).rowcount
