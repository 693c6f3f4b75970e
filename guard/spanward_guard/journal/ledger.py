"""The history of one run, in the hands of the process that holds its lease.

An event is first noted in memory, and is durable after the next flush. If a flush fails, nobody knows what the
journal has, so the ledger writes nothing more and the run falls to recovery.
"""

import secrets
import threading

from spanward_guard.errors import JournalError
from spanward_guard.journal.history import Event, History
from spanward_guard.journal.store import Journal, Lease


class Ledger:
    def __init__(self, journal: Journal, run_id: str) -> None:
        self.journal, self.history = journal, History(run_id)
        self.lock = threading.RLock()
        self.is_stored = False
        self.unwritten: list[Event] = []
        self._holder = secrets.token_hex(16)
        self._writing = threading.Lock()
        self._ended: str | None = None

    @classmethod
    def claim(cls, journal: Journal, run_id: str, *, only_if_due: bool = False) -> "Ledger | None":
        """None if another process holds the run."""
        ledger = cls(journal, run_id)
        if not journal.claim(run_id, ledger._holder, only_if_due=only_if_due):
            return None
        ledger.history, ledger.is_stored = journal.read(run_id) or ledger.history, True
        journal.keep_renewing(ledger._holder, ledger)
        return ledger

    @classmethod
    def unkept(cls, journal: Journal) -> "Ledger":
        """For a read outside any run."""
        ledger = cls(journal, "")
        ledger.end("there is no run")
        return ledger

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def note(self, event: Event) -> None:
        with self.lock:
            self.history.apply(event)
            self.unwritten.append(event)

    def flush(self, lease: Lease = "keep") -> None:
        with self._writing:
            if self._ended:
                raise JournalError(self._ended)
            with self.lock:
                events, self.unwritten = self.unwritten, []
            if not events and lease == "keep":
                return  # another thread's flush took them along
            try:
                self.journal.append(self.history, events, self._holder, lease, is_first=not self.is_stored)
            except BaseException as error:
                if isinstance(error, Exception):
                    self.end(str(error))
                else:
                    self._take_stock(events)
                raise
            self.is_stored = True
            if lease == "keep":
                self.journal.keep_renewing(self._holder, self)
            else:
                self.end(f"run {self.history.run_id} has ended")

    def _take_stock(self, events: list[Event]) -> None:
        """After Ctrl-C in the middle of a flush, finds out whether it went through, so that rollback can go on."""
        self._ended = "a write to the journal was interrupted"
        self.journal.stop_renewing(self._holder)
        stored = self.journal.read(self.history.run_id)
        self.is_stored = bool(stored and self.history.events[0].at == stored.events[0].at)
        if events and not (stored and any(events[-1].at == event.at for event in stored.events)):
            with self.lock:
                self.unwritten[:0] = events
        self._ended = None

    def end(self, why: str) -> None:
        self._ended = why
        self.journal.stop_renewing(self._holder)
