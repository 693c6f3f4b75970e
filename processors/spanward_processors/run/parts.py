"""What each part of the gateway knows of one run. Positions are the spool's sequence numbers."""

from collections import Counter

from msgspec import Struct, field

from spanward_processors.run import records
from spanward_processors.run.records import Counted, Finding, Form, Record, Trip
from spanward_processors.run.shared import EMPTY, EMPTY_LIST

ENTRY_WEIGHT = 150
_MOST_METADATA_BYTES, _MOST_METADATA_RECORDS = 64 << 10, 3


class BreakerState(Struct, gc=False):
    trip: Trip | None = None
    """The abort that stands."""
    observed_trip: Trip | None = None
    calls_at_trip: int = 0
    aborts: int = 0
    told: bool = False
    """Whether a checkpoint has answered with the abort."""
    is_unheard: bool = False
    lifted_at: float = 0
    is_exempt: bool = False
    """From caps."""
    unchecked_since: float = 0
    """The start of the earliest tool call that the rules have not looked at conclusively."""


class FindingsState(Struct, gc=False):
    by_name: dict[str, Finding] = EMPTY
    unreported: tuple[str, ...] = ()
    """The names that no summary has had."""

    def add(self, finding: Finding) -> None:
        if finding.name not in self.by_name:
            self.unreported += (finding.name,)
        self.by_name |= {finding.name: finding}


class MeteringState(Struct, gc=False):
    counted: Counted = Counted()
    payload_bytes: int = 0
    metadata_bytes: int = 0


class ScrubbingState(Struct, gc=False):
    known: dict[str, str] = EMPTY
    """Values that the scrubber has removed from the run, with their markers."""
    read_to: int = 0
    """How far the scrubber has read ahead in a run that is too long for one job."""
    cleared_to: int = 0
    """What may be exported of such a run, since the scrubber has seen all that had come by then."""

    def add(self, record: records.RemovedValues) -> None:
        self.known |= record.values
        self.read_to = max(self.read_to, record.read_to)
        if record.caught_up:
            self.cleared_to = self.read_to


class PrioritySpans(Struct, frozen=True):
    """An abort, a lift or escalations, which are not to wait behind other spans."""

    position: int
    request: bytes
    is_copy: bool = False
    """Of the agent's own spans, which hot and cold get with the rest."""
    is_for_alerts: bool = False
    """No workspace gets it."""


class ExportCursor(Struct, gc=False):
    """How far a destination has got through a run's records, in each form."""

    upto: dict[Form, int] = field(default_factory=dict.fromkeys(Form, 0).copy)
    removals: dict[str, int] = EMPTY
    payloads_lost: bool = False


class ExportState(Struct, gc=False):
    latest: int = 0
    """The last record that has anything to export."""
    settled: int = 0
    passed_over: int = 0
    """Up to here, the run settled with no reason, so the destinations that serve only hot were denied it."""
    dropped: int = 0
    """Up to here, every destination was denied it."""
    priority_spans: list[PrioritySpans] = EMPTY_LIST
    cursors: dict[str, ExportCursor] = EMPTY
    """By destination."""
    metadata: list[tuple[int, Record]] | None = []
    """The records that a pruned copy is made of, while they are few and small. It spares cold a read of the spool."""
    metadata_bytes: int = 0

    def add_metadata(self, position: int, record: Record, size: int) -> None:
        self.latest = position
        self.metadata_bytes += size + ENTRY_WEIGHT
        if (
            self.metadata is None
            or len(self.metadata) == _MOST_METADATA_RECORDS
            or self.metadata_bytes > _MOST_METADATA_BYTES
        ):
            self.metadata, self.metadata_bytes = None, 0
        else:
            self.metadata.append((position, record))

    def advance(self, record: records.Delivered) -> None:
        cursor, self.cursors = self.cursors.get(record.destination) or ExportCursor(), self.cursors or {}
        self.cursors[record.destination] = cursor
        cursor.upto[record.form] = record.upto
        if record.form is Form.FULL:
            cursor.upto[Form.METADATA] = max(cursor.upto[Form.METADATA], record.upto)
        if record.removals:
            cursor.removals = Counter(cursor.removals) + Counter(record.removals)
        cursor.payloads_lost |= record.payloads_lost
