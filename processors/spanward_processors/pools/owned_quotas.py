"""The quotas that one gateway among several owns. It chooses the runs to stop for all of them.

Gateways that chose for themselves could each leave it to another, or both stop a run for the same tokens.
"""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.pools.quotas import Load, Stop, runs_to_stop

_REPORT_SECONDS = 5
"""How long the owner goes by a report."""


class QuotaReport(Struct, frozen=True):
    """It is sent to peers."""

    load: Load
    charges: int
    """A running count, so that a report which is lost or overtaken does no harm."""
    since: float
    at: float
    """When the count began and when it was read, by the sender's clock."""


class _Member(Struct):
    report: QuotaReport
    heard_at: float
    stops: dict[bytes, Stop]
    """Each is repeated until the member reports that it has stopped the run."""


class OwnedQuotas:
    def __init__(self) -> None:
        self._members: dict[bytes, dict[str, _Member]] = {}

    def answer(self, pool_id: bytes, name: str, report: QuotaReport, now: float) -> tuple[Stop, ...]:
        """Returns the runs that this member is to stop."""
        members = self._members[pool_id] = _recent(self._members.get(pool_id, {}), now)
        known = members.get(name)
        if known and (report.at, report.charges) < (known.report.at, known.report.charges):
            return tuple(known.stops.values())
        counted = known.report.charges if known and known.report.since == report.since else 0
        going = {run.trace_id for run in report.load.heaviest if run.can_stop}
        stops = {trace_id: stop for trace_id, stop in known.stops.items() if trace_id in going} if known else {}
        members = self._members[pool_id] = {name: _Member(report, now, stops)} | {
            other: member for other, member in members.items() if other != name
        }
        _choose(list(members.values()), report.charges - counted)
        return tuple(stops.values())

    def expire(self, now: float) -> None:
        recent = ((pool_id, _recent(members, now)) for pool_id, members in self._members.items())
        self._members = {pool_id: members for pool_id, members in recent if members}


def _choose(members: list[_Member], charges: int) -> None:
    """As one gateway would after so many charges. `members` begins with the one that reported last."""
    total, latest = sum(member.report.load.total for member in members), members[0].report.load
    if not charges or total < latest.near:
        return
    member_of = {run.trace_id: member for member in members for run in member.report.load.heaviest}
    runs = [
        run._replace(can_stop=False) if run.trace_id in member.stops else run
        for member in members
        for run in member.report.load.heaviest
    ]
    runs.sort(key=lambda run: (-run.tokens, run.can_stop))
    for stop in islice(runs_to_stop(replace(latest, total=total, heaviest=runs)), charges):
        member_of[stop.trace_id].stops[stop.trace_id] = stop


def _recent(members: dict[str, _Member], now: float) -> dict[str, _Member]:
    return {name: member for name, member in members.items() if abs(now - member.heard_at) < _REPORT_SECONDS}
