"""Adds up the guard's spans in one trace, in whatever order they arrive."""

from msgspec import Struct

from spanward_processors.conventions.info import GuardSpan

_STEPS = frozenset({"attempt", "probe", "capture", "undo", "escalation"})


class Action(Struct, eq=False):
    """One call of a tool that writes."""

    latest: GuardSpan
    attempt_id: bytes = b""
    undo_id: bytes = b""
    escalation: GuardSpan | None = None
    was_stranded: bool = False


class GuardActivity:
    def __init__(self) -> None:
        self.has_news = False
        """Whether a span that may show something wrong has come since this was last reset."""
        self.actions: dict[tuple[str, int], Action] = {}
        self.escalated: dict[Action, None] = {}
        self.unrepeatable: dict[tuple[str, str], list[GuardSpan]] = {}
        """The steps of each write that is not safe to repeat, by run and key."""
        self.ends: dict[str, int] = {}
        """When each run, or its recovery, last ended."""
        self.recovered_at = 0
        """When a recovery, or a person's decision, last ended."""
        self.switches = 0
        self.unclean: dict[bytes, GuardSpan] = {}
        """Abandoned branches that left an effect."""
        self.bound: dict[bytes, GuardSpan] = {}
        self.as_service: list[GuardSpan] = []
        self.as_nobody: list[GuardSpan] = []
        """Attempts that do not say whom they act as."""
        self.lost_updates: list[GuardSpan] = []
        self.expired_locks: dict[tuple[str, int], GuardSpan] = {}

    def add(self, span: GuardSpan) -> None:
        if span.acts_as == "service":
            self.as_service.append(span)
            self.has_news = True
        elif span.kind == "attempt" and not span.acts_as and span.timing != "transaction":
            self.as_nobody.append(span)
            self.has_news |= bool(self.bound)

        if span.kind in ("recovery", "decision"):
            self.recovered_at = max(span.end, self.recovered_at)

        if span.kind in _STEPS and span.effect != "read":
            self._add_step(span)
        elif span.kind in ("run", "recovery"):
            self.ends[span.run] = max(span.end, self.ends.get(span.run, 0))
            if span.is_bound:
                self.bound[span.span_id] = span
                self.has_news = True
        elif span.outcome == "abandoned":
            self.switches += 1
            if span.left > 0:
                self.unclean[span.span_id] = span
                self.has_news = True
        elif span.outcome == "written" and span.read_version is not None and span.version > span.read_version + 1:
            self.lost_updates.append(span)
            self.has_news = True
        elif span.outcome == "expired":
            self.expired_locks.setdefault((span.lock, span.token), span)
            self.has_news = True

    def _add_step(self, span: GuardSpan) -> None:
        action = self.actions.setdefault((span.run, span.number), Action(span))
        if span.end >= action.latest.end:
            action.latest = span
        if span.kind == "attempt":
            action.attempt_id = span.span_id
        elif span.kind == "undo":
            action.undo_id = span.span_id
        elif span.kind == "escalation":
            action.escalation = span
            action.was_stranded |= span.state == "stranded"
            self.escalated[action] = None
        self.has_news |= action.escalation is not None
        if span.key and (span.effect, span.idempotent) == ("write", "no"):
            self.unrepeatable.setdefault((span.run, span.key), []).append(span)
