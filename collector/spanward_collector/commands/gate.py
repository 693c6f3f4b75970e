import math
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer

from spanward_collector.commands import options
from spanward_collector.commands.output import Cell, Figure, print_json, print_notes, print_table, printable
from spanward_collector.errors import UserError
from spanward_collector.history.periods import between
from spanward_collector.history.sides import Side, gather
from spanward_collector.history.sources import Selection, policy_for
from spanward_processors.base.wording import counted
from spanward_processors.conventions.evaluations import measure_name
from spanward_processors.reports.gate import (
    FAILING,
    SCORES,
    THRESHOLDS,
    Comparison,
    Rules,
    compare,
    overall,
    runs_needed,
)

_STATUS = {"pass": 0, "regression": 1, "unknown_direction": 1, "too_few": 3}
_WORDS = {
    "pass": "ok",
    "unsure": "unsure",
    "too_few": "too few runs",
    "unknown_direction": "BETTER OR WORSE?",
    "regression": "REGRESSION",
}
_SIDE = "A model (gpt-4o-2024-08-06), a period (14d..7d, 7d, 2026-03-01) or recorded OTLP (runs.jsonl)."


def gate(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=_SIDE)],
    candidate: Annotated[
        str, typer.Argument(metavar="CANDIDATE", help="What is compared with it, in any of those forms.")
    ],
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[MEASURE=]AMOUNT",
            help="How much worse is allowed: scores=5% and failures=5% in points, turns=20%, tokens=20%. Repeatable.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE", help="Leave this measure out. Repeatable.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE", help="For a score such as toxicity. Repeatable.")
    ] = None,
    higher_is_better: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE", help="For a score whose name does not say so. Repeatable.")
    ] = None,
    min_runs: Annotated[int, typer.Option(metavar="N", min=5, help="With fewer runs on a side, exit with 3.")] = 30,
    file: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="FILE", help="Look for models and periods here, not in --data. Repeatable."),
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    service: options.Service = None,
    agent: options.Agent = None,
    as_json: options.AsOneJson = False,
    policy: options.PolicyName = None,
    data: options.Data = options.DEFAULT_DATA,
) -> None:
    """Compare two models, periods or recordings. Exits with 1 on a regression."""
    now, given = datetime.now(), (text.rpartition("=") for text in threshold or ())
    thresholds = {measure_name(name) or name or SCORES: _share(amount) for name, _, amount in given}
    ignored, lower, higher = (
        {*map(measure_name, names or ())} for names in (ignore, lower_is_better, higher_is_better)
    )
    if both := lower & higher:
        raise typer.BadParameter(f"{min(both)} is also under --lower-is-better", param_hint="--higher-is-better")
    rules = Rules(thresholds, min_runs, ignored, {name: name in lower for name in lower | higher})
    sides = [Side.parse(text, now) for text in (baseline, candidate)]
    samples = gather(sides, Selection(between(since, until, now), service, agent), file, data, policy_for(policy))
    before, after = samples.sides
    comparisons = compare(before, after, rules)
    verdict, notes = overall(comparisons, rules), [*samples.notes, *_caveats(comparisons)]
    if mistake := _unknown_measures(comparisons, rules):
        if verdict == "pass":  # a misspelt name must not let a candidate through
            raise UserError(mistake)
        notes.append(f"An option was not applied: {mistake}.")
    if as_json:
        named = {
            "baseline": {"name": baseline, "runs": len(before)},
            "candidate": {"name": candidate, "runs": len(after)},
        }
        print_json({"verdict": verdict, **named, "measures": [*map(asdict, comparisons)], "notes": notes})
    else:
        print(
            printable(f"{baseline} ({counted(len(before), 'run')}) -> {candidate} ({counted(len(after), 'run')})", 600),
            end="\n\n",
        )
        print_table(
            ["measure", "runs", "baseline", "candidate", "change", "interval", "allowed", ""], map(_row, comparisons)
        )
        print(f"\n{_conclusion(verdict, comparisons, rules)}")
        print_notes(notes)
    raise typer.Exit(1 if samples.problems else _STATUS[verdict])


def _share(amount: str) -> float:
    """5%, 5 and 0.05 are the same."""
    text = amount.strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise typer.BadParameter(f"expected an amount such as 5%, not {amount!r}", param_hint="--threshold")
    return number / 100 if text.endswith("%") or number >= 1 else number


def _unknown_measures(comparisons: list[Comparison], rules: Rules) -> str | None:
    known = [one.measure for one in comparisons]
    if unknown := {*rules.thresholds, *rules.lower_is_better} - {*known, *THRESHOLDS, *rules.ignored}:
        return printable(f"the runs have no measure {' or '.join(sorted(unknown))}; they have {', '.join(known)}", 600)
    return None


def _caveats(comparisons: list[Comparison]) -> Iterator[str]:
    if not any(one.scale for one in comparisons):
        yield "No evaluation scores were compared. They are read from gen_ai.evaluation.result events."
    for one in comparisons:
        if one.is_direction_guessed and one.verdict in FAILING:
            yield (
                f"Nothing says which way {one.measure} is better. "
                f"Give --higher-is-better {one.measure} or --lower-is-better {one.measure}."
            )
        worth_catching = 2 * one.threshold
        if one.verdict in ("pass", "unsure") and one.detectable and one.detectable > worth_catching > 0:
            yield (
                f"Too few runs to be sure of {one.measure}: chance could hide {_amount(one, one.detectable)}. "
                f"To catch {_amount(one, worth_catching)} takes about {runs_needed(one, worth_catching):,} a side."
            )


def _amount(one: Comparison, amount: float) -> str:
    return f"{amount:.3g}{'%' if one.unit == 'percent' else ' points'}"


def _row(one: Comparison) -> list[Cell]:
    sign = "%" if one.unit == "percent" else ""
    scale = f" ({one.scale[0]:g} to {one.scale[1]:g})" if one.scale and one.scale != (0, 1) else ""
    worse = "+/-" if one.is_direction_guessed else "+" if one.lower_is_better else "-"
    return [
        printable(one.measure, 40) + scale,
        Figure(f"{one.baseline_runs:,} / {one.candidate_runs:,}"),
        *(None if mean is None else Figure(f"{mean:,.1f}") for mean in (one.baseline, one.candidate)),
        None if one.change is None else Figure(f"{one.change:+.1f}{sign}"),
        one.interval and Figure(" to ".join(f"{end:+.1f}{sign}" for end in one.interval)),
        Figure(f"{worse}{one.threshold:g}{sign}"),
        _WORDS[one.verdict],
    ]


def _conclusion(verdict: str, comparisons: list[Comparison], rules: Rules) -> str:
    def named(wanted: str) -> str:
        return printable(", ".join(one.measure for one in comparisons if one.verdict == wanted), 600)

    pairing = " Runs were paired by their prompts." if any(one.is_paired for one in comparisons) else ""
    if verdict == "regression":
        return f"Regression in {named('regression')}.{pairing}"
    if verdict == "unknown_direction":
        return f"A large change in {named('unknown_direction')} may be for the worse.{pairing}"
    if verdict == "too_few":
        return f"Too few runs to judge {named('too_few') or 'anything'}: it takes {rules.min_runs} on each side."
    doubt = f" The change in {named('unsure')} is past its threshold, but may be chance." if named("unsure") else ""
    skipped = f" There were too few runs to judge {named('too_few')}." if named("too_few") else ""
    return f"No regression shown.{doubt}{skipped}{pairing}"
