"""What the gate's BASELINE and CANDIDATE stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from spanward_collector.errors import UserError
from spanward_collector.history.periods import Period, looks_like_period, parse_period
from spanward_collector.history.sources import Selection, Source, Stored, open_source
from spanward_processors.base.matching import matches
from spanward_processors.base.wording import counted
from spanward_processors.policy import Policy
from spanward_processors.reports.outcomes import Outcome, fill_in_versions, outcome_of
from spanward_processors.reports.prompts import opening_messages
from spanward_processors.reports.scores import results_by_response

_LIKE_A_FILE = re.compile(r".*\.(json|jsonl|ndjson|gz|zst|pb|binpb|otlp)|\.{0,2}/.*|-", re.IGNORECASE)
_MODELS_LISTED = 12


@dataclass(frozen=True)
class Side:
    text: str
    file: str | None = None
    model: str | None = None
    period: Period = field(default_factory=Period)

    @classmethod
    def parse(cls, text: str, now: datetime) -> "Side":
        kind, _, value = text.partition(":")
        if kind not in ("file", "model", "period"):
            is_file = Path(text[:255] or ".").exists() or _LIKE_A_FILE.fullmatch(text)
            kind, value = "file" if is_file else "period" if looks_like_period(text) else "model", text
        if not value.strip():
            raise UserError("BASELINE and CANDIDATE each name a model, a period or a file; one is empty")
        if kind == "period":
            return cls(text, period=parse_period(value, now))
        return cls(text, file=value) if kind == "file" else cls(text, model=value.lower())

    def has(self, run: Outcome) -> bool:
        names = (name.lower() for name in run.model_names)
        is_its_model = self.model is None or any(name == self.model or matches((self.model,), name) for name in names)
        return is_its_model and self.period.holds(run.start)


@dataclass
class Samples:
    sides: list[list[Outcome]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: int = 0
    """How many parts of the files could not be read."""


def gather(sides: Sequence[Side], selection: Selection, files: list[str] | None, data: Path, policy: Policy) -> Samples:
    """A model or a period is looked for in `files`, or else under `data`."""
    samples, pools = Samples(), dict[str | None, list[Outcome]]()
    for side in sides:
        if side.file not in pools:
            periods = [one.period for one in sides if one.file == side.file]
            extent = Period(min(one.since for one in periods), max(one.until for one in periods))
            source = open_source([side.file] if side.file else files, data, policy)
            pools[side.file] = _outcomes(source, replace(selection, period=extent.within(selection.period)), samples)
            samples.problems += source.problems
        samples.sides.append([run for run in pools[side.file] if side.has(run)])
        if not samples.sides[-1]:
            seen = sorted({name for run in pools[side.file] for name in run.model_names})[:_MODELS_LISTED]
            hint = f" The models are {', '.join(seen)}." if side.model and seen else ""
            samples.notes.append(f"{side.text} has no run of an agent.{hint}")
    in_both = set.intersection(*({id(run) for run in runs} for runs in samples.sides))
    if in_both and not any(side.file for side in sides):
        samples.sides = [[run for run in runs if id(run) not in in_both] for runs in samples.sides]
        samples.notes.append(f"Left out {counted(len(in_both), 'run')} that belong to both sides.")
    return samples


def _outcomes(source: Source, selection: Selection, samples: Samples) -> list[Outcome]:
    by_response = results_by_response(source.untraced_logs(selection.period))
    outcomes, biased = [], 0
    for past in source.runs(selection):
        if outcome := outcome_of(past, by_response):
            if not past.is_unbiased:
                biased += 1
                continue
            if past.has_unbiased_payloads and not past.is_summarized:
                outcome.prompt = "\n".join(text for role, text in opening_messages(past) if role == "user")
            outcomes.append(outcome)
    fill_in_versions(outcomes)
    if biased:
        samples.notes.append(
            f"Left out {counted(biased, 'run')} of {source.name} that cold does not have there and that are not in "
            "the sample: they were kept for going wrong, and would tilt the result."
        )
    has_payload_results = any(result.is_payload for outcome in outcomes for result in outcome.results)
    if any(outcome.lost_results for outcome in outcomes) or (has_payload_results and isinstance(source, Stored)):
        samples.notes.append(
            f"Scores that {source.name} got as log records or as text count only for runs in the sample that hot "
            "has: pruning removes them from other successes."
        )
    return outcomes
