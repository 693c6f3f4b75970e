"""The part of the disk that input may not take, because exporting and deleting what was taken need it.

Exporting a record takes several times its size for a moment. Half of the reserve is for a batch of exports, and the
other half for the one record by which a batch may exceed its size.
"""

from spanward_collector.spool.store import Store
from spanward_processors.run.records import Record, Telemetry

_USUAL_BYTES = 64 << 20
_LARGE_RECORD_BYTES = 128 << 10


class Reserve:
    def __init__(self, store: Store) -> None:
        self.destinations = 0
        """How many of them get runs."""
        self.disk_bytes = store.folder.disk_bytes()
        self._runs = store.runs
        self._largest = 0
        self._largest_by_run: dict[bytes, int] = {}
        store.runs.observers.append(self._note)

    def size(self, with_record: int = 0) -> int:
        """Enough to export the largest record of the unfinished runs, or one more of that size."""
        return max(self._usual_bytes, self._usual_bytes // 2 + self._copies * max(self._largest, with_record))

    def batch_bytes(self, free_bytes: int) -> int:
        return max(min(free_bytes, self._usual_bytes) // 2 // self._copies, 1)

    def forget_finished(self) -> None:
        self._largest_by_run = {
            one: size for one, size in self._largest_by_run.items() if self._runs.is_unfinished(one)
        }
        self._largest = max(self._largest_by_run.values(), default=0)

    @property
    def _usual_bytes(self) -> int:
        return min(_USUAL_BYTES, self.disk_bytes // 10)

    @property
    def _copies(self) -> int:
        """Each destination's is in the spool's log and then in its file. A workspace's own is written after those."""
        return 2 * self.destinations + 1

    def _note(self, trace_id: bytes, record: Record) -> None:
        if isinstance(record, Telemetry) and (size := len(record.payload)) > _LARGE_RECORD_BYTES:
            self._largest_by_run[trace_id] = max(size, self._largest_by_run.get(trace_id, 0))
            self._largest = max(size, self._largest)
