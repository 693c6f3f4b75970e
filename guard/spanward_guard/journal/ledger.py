"""The history of one run, in the hands of the process that holds its lease.

An event is first noted in memory, and is durable after the next flush. If a flush fails, nobody knows what the
journal has, so the ledger writes nothing more and the run falls to recovery. It still reports how the calls that it
had begun have ended.
"""

import threading

from spanward_guard.binding import current_binding
from spanward_guard.context_vars import overriding
from spanward_guard.errors import JournalError
from spanward_guard.journal.history import Event, History
from spanward_guard.journal.store import Journal, Lease


class Ledger:
    def __init__(self, journal: Journal, run_id: str) -> None:
        self.journal, self.history = journal, History(run_id)
        self.lock = threading.RLock()
        self.is_stored = False
        self.unwritten: list[Event] = []
        self.holder = journal.liveness.new_holder()
        self.dead: set[str] = set()
        """The earlier holders that died in the middle of a call."""
        self._as_its_user = {current_binding: current_binding.get()}  # whose tokens are left out, whoever flushes
        self._writing = threading.Lock()
        self._ended: str | None = None

    @classmethod
    def claim(cls, journal: Journal, run_id: str, *, only_if_due: bool = False) -> "Ledger | None":
        """None if another process holds the run."""
        ledger = cls(journal, run_id)
        if not journal.claim(run_id, ledger.holder, only_if_due=only_if_due):
            return None
        ledger.history, ledger.is_stored = journal.read(run_id) or ledger.history, True
        ledger.dead = set(filter(journal.liveness.is_dead, ledger.history.unfinished_holders))
        if ledger.dead:  # one may have reported just before it exited
            ledger.history = journal.read(run_id) or ledger.history
        journal.keep_renewing(ledger.holder, ledger)
        return ledger

    @classmethod
    def unstored(cls, journal: Journal) -> "Ledger":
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
        with self._writing, overriding(self._as_its_user):
            with self.lock:
                events, self.unwritten = self.unwritten, []
            if self._ended:
                self._report_late(events)
                raise JournalError(self._ended)
            if not events and lease == "keep":
                return  # another thread's flush took them along
            try:
                self.journal.append(self.history, events, self.holder, lease, is_first=not self.is_stored)
            except BaseException as error:
                if isinstance(error, Exception):
                    self.end(str(error))
                    self._report_late(events)
                else:
                    self._resync_after_interrupt(events)
                raise
            self.is_stored = True
            if lease == "keep":
                self.journal.keep_renewing(self.holder, self)
            else:
                self.end(f"run {self.history.run_id} has ended")

    def _report_late(self, refused: list[Event]) -> None:
        for event in refused:
            if "begun_by" in event.facts:  # and now it never will begin
                self.history.actions[event.number - 1].begun.pop(self.holder, None)
            elif "ended_by" in event.facts:
                self.journal.append_late_result(self.history.run_id, event)

    def _resync_after_interrupt(self, events: list[Event]) -> None:
        """After Ctrl-C in the middle of a flush, finds out whether it went through, so that rollback can go on."""
        self._ended = "a write to the journal was interrupted"
        self.journal.stop_renewing(self.holder)
        stored = self.journal.read(self.history.run_id)
        self.is_stored = bool(stored and self.history.events[0].at == stored.events[0].at)
        if events and not (stored and any(events[-1].at == event.at for event in stored.events)):
            with self.lock:
                self.unwritten[:0] = events
        self._ended = None

    def end(self, why: str) -> None:
        self._ended = why
        self.journal.stop_renewing(self.holder)
