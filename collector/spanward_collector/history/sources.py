"""Yields each run once, counted by the pipeline's own tally."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import zstandard
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import UserError
from spanward_collector.exporters.local.chunks import Connections, fullest_chunks, open_workspaces
from spanward_collector.exporters.local.index import END_OF_TIME
from spanward_collector.exporters.local.reading import latest_currency, must_be_upgraded
from spanward_collector.exporters.local.search import Query, fullest_entry
from spanward_collector.history.dry_run import DryRun
from spanward_collector.history.periods import Period
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.matching import matches
from spanward_processors.export.pending import Workspace
from spanward_processors.export.people import People, people_in
from spanward_processors.otlp.signals import logs_in
from spanward_processors.otlp.wire import Envelope
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.reports.past import PastRun
from spanward_processors.run.list_prices import CURRENCY
from spanward_processors.run.verdict import SAMPLED


@dataclass(frozen=True)
class Selection:
    period: Period = field(default_factory=Period)
    service: str | None = None
    agent: str | None = None
    users: Sequence[str] | None = None
    """What stands for one user: their id and its hashes."""
    conversation: str | None = None

    def has(self, past: PastRun) -> bool:
        return (
            self.period.holds(past.run.tally.start)
            and (self.service is None or _is_named(self.service, past.service))
            and (self.agent is None or any(_is_named(self.agent, name) for name in past.agents))
            and (
                self.users is None or any(one and one in self.users for one in (*past.people[:2], past.run.tally.user))
            )
            and (
                self.conversation is None
                or self.conversation in (past.people.conversation, past.run.tally.conversation)
            )
        )


class Stored:
    """The local workspaces, of any format. No read lasts long, so a gateway can go on writing and erasing."""

    problems = 0

    def __init__(self, data: Path, policy: Policy) -> None:
        self.name, self.folder = str(data), DataFolder(data)
        self.folder.must_exist()
        if not any(self.folder.workspace(one).exists() for one in Workspace):
            raise UserError(f"{data} has no local copy of any workspace; `local: true` keeps one")
        self.has_cold = self.folder.workspace(Workspace.COLD).exists()
        if not (policy.prices.root or "currency" in policy.model_fields_set):
            with open_workspaces(self.folder) as connections:
                policy = policy.model_copy(update={"currency": latest_currency(connections, END_OF_TIME) or CURRENCY})
        self.intake = Intake(policy)

    def runs(self, selection: Selection, *, only_sampled: bool = False) -> Iterator[PastRun]:
        given = {"user": selection.users, "conversation": selection.conversation}
        tagged = {kind: value for kind, value in given.items() if value is not None}
        selects, values = Query(tagged, *selection.period).sql()
        query = f"""
            SELECT trace_id FROM ({selects}) AS chosen JOIN runs USING (trace_id)
            WHERE instr(',' || coalesce(reasons, '') || ',', ?) ORDER BY chosen.started
        """
        wanted = (*values, f",{SAMPLED}," if only_sampled else ",")
        with open_workspaces(self.folder) as connections:
            if tagged:
                must_be_upgraded(connections)
            for trace_id in {row[0]: None for one in connections.values() for row in one.execute(query, wanted)}:
                if (past := self._read(connections, trace_id)) and selection.has(past):
                    yield past

    def untraced_logs(self, period: Period) -> Iterator[LogRecord]:
        query = """
            SELECT id FROM pieces WHERE content = 'full' AND stored >= ? AND signal = 'logs'
            AND trace_id NOT IN (SELECT trace_id FROM runs)
        """
        with open_workspaces(self.folder) as connections:
            if cold := connections.get(Workspace.COLD):
                for row in cold.execute(query, (period.since / 1e9,)).fetchall():
                    if data := cold.execute("SELECT data FROM pieces WHERE id = ?", row).get:
                        yield from logs_in(zstandard.decompress(data))

    def scrubbed(self, past: PastRun) -> PastRun:
        return past  # as everything in a workspace is

    def scrubbed_name(self, name: str) -> str:
        return name

    def _read(self, connections: Connections, trace_id: bytes) -> PastRun | None:
        chunks, workspaces = fullest_chunks(connections, trace_id)
        if not chunks:
            return None
        past = PastRun.recounted(self.intake, trace_id, [(chunk.signal, chunk.request()) for chunk in chunks])
        past.source_has_every_run, past.source_has_payloads = Workspace.COLD in workspaces, Workspace.HOT in workspaces
        if listed := fullest_entry(connections, trace_id):
            past.read_people = partial(People, listed.entry.user_hash, listed.entry.user, listed.entry.conversation)
        return past


class Recorded:
    """Files, read as `replay` reads them. They may also be what a gateway has sent on."""

    def __init__(self, names: Sequence[str], policy: Policy) -> None:
        self.name, self._dry_run = ", ".join(names), DryRun(policy)
        self._dry_run.read(names)
        self.problems, self.intake = self._dry_run.problems, self._dry_run.pipeline.intake
        self.scrubbed_name = cache(self._dry_run.scrubbed_name)
        runs = (run for run in self._dry_run.settled_runs() if run.tally.parents)
        self._all = [PastRun(run, self._dry_run.requests(run.trace_id)) for run in runs]
        # What a gateway has sent on shows where to: only cold gets plain successes, and only hot their payloads.
        sent_on = [past for past in self._all if past.is_summarized]
        self.has_cold = not sent_on or any(not past.reasons for past in sent_on)
        has_hot = not sent_on or any(past.reasons == {SAMPLED} and self._has_payload(past) for past in sent_on)
        for past in self._all:
            past.source_has_every_run, past.source_has_payloads = self.has_cold, has_hot
            past.read_people = partial(self._people_of, past)

    def runs(self, selection: Selection, *, only_sampled: bool = False) -> Iterator[PastRun]:
        return (past for past in self._all if selection.has(past) and (SAMPLED in past.reasons or not only_sampled))

    def untraced_logs(self, period: Period) -> Iterator[LogRecord]:
        return (log for request in self._dry_run.untraced_logs() for log in logs_in(request))

    def scrubbed(self, past: PastRun) -> PastRun:
        intake, requests = self._dry_run.pipeline.intake, self._dry_run.scrubbed(past.requests)
        clean = PastRun.recounted(intake, past.run.trace_id, requests)
        clean.run.reasons = frozenset(past.reasons)
        return clean

    def _people_of(self, past: PastRun) -> People:
        if past.fullest_summary and any(people := people_in(past.fullest_summary[1])):
            return people
        attributes = self._dry_run.pipeline.people_of(past.run)
        return people_in(attributes and self._dry_run.scrubbed_attributes(attributes))

    def _has_payload(self, past: PastRun) -> bool:
        own = (span for span in past.spans if not span.name.startswith("spanward."))
        data = Envelope().wrap([span.SerializeToString() for span in own])
        return bool(past.logs) or len(self._dry_run.pipeline.intake.prune(data)) < len(data)


Source = Stored | Recorded


def policy_for(name: str | None) -> Policy:
    """With none named, no budget applies to recorded runs: the default one would make failures of long runs."""
    return load_policy(find_policy(name)) if name else Policy(budgets=())


def open_source(files: Sequence[str] | None, data: Path, policy: Policy) -> Source:
    if files and len(files) == 1 and DataFolder(Path(files[0])).spool.exists():
        return Stored(Path(files[0]), policy)
    return Recorded(files, policy) if files else Stored(data, policy)


def _is_named(pattern: str, name: str) -> bool:
    return name == pattern or matches((pattern,), name)
