"""Who spent most, from the run index alone."""

from collections.abc import Sequence
from dataclasses import replace
from operator import add
from typing import Literal, NamedTuple

import apsw
import orjson

from spanward_collector.exporters.local.index import MINUTE
from spanward_collector.exporters.local.search import Query

By = Literal["service", "agent", "model", "user", "conversation"]
Order = Literal["cost", "tokens"]

_NAMES: dict[By, str] = {
    "service": "service AS id, service AS shown",
    "agent": "agent AS id, agent AS shown",
    "user": "user_hash AS id, nullif(user, user_hash) AS shown",
    "conversation": "conversation AS id, conversation AS shown",
}
_WHOLE_RUN = "coalesce(input_tokens, 0) AS read, coalesce(output_tokens, 0) AS written, min_cost AS known, cost IS NULL"
_EACH_MODEL = "value ->> 0 AS read, value ->> 1 AS written, coalesce(value ->> 2, 0) AS known, value ->> 2 IS NULL"
_STEPS = "sum(value ->> 2), sum(value ->> 3), sum(value ->> 4), max(value ->> 5)"


class Spender(NamedTuple):
    name: str
    """Empty for the runs that have none."""
    runs: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """Of the calls whose cost is known. None if there is none such, and there are others."""
    unpriced_runs: int
    """Those with other calls, or with a cost in another currency."""
    last_started: int


def top_spenders(
    connection: apsw.Connection,
    by: By,
    query: Query,
    currency: str,
    most: int,
    order: Order = "cost",
    open_runs: apsw.Connection | None = None,
) -> list[Spender]:
    """By what was spent within the period. Runs in the index `open_runs` count in place of their stored rows."""
    ids = [trace_id.hex() for (trace_id,) in open_runs.execute("SELECT trace_id FROM runs")] if open_runs else []
    found = {row[0]: row[1:] for row in _sums(open_runs, by, query, currency, order)} if open_runs else {}
    for place, row in enumerate(_sums(connection, by, query, currency, order, ids, -1 if found else most)):
        if other := found.get(row[0]):
            found[row[0]] = row[1] or other[0], *map(add, row[2:7], other[1:6]), max(row[7], other[6])
        elif place < most:
            found[row[0]] = row[1:]
    spenders = [
        Spender(name or key, runs, read, written, round(cost, 9) if cost or not unpriced else None, unpriced, started)
        for key, (name, runs, read, written, cost, unpriced, started) in found.items()
    ]

    def rank(one: Spender) -> tuple[float, float]:
        cost, tokens = -(one.cost or 0), -one.input_tokens - one.output_tokens
        return (cost, tokens) if order == "cost" else (tokens, cost)

    return sorted(spenders, key=rank)[:most]


def _sums(
    connection: apsw.Connection,
    by: By,
    query: Query,
    currency: str,
    order: Order,
    but: Sequence[str] = (),
    most: int = -1,
) -> apsw.Cursor:
    """A short run counts whole, at its start. Of a long one, the steps within the period count."""
    query = replace(query, overlapping=True)
    chosen, values = query.condition()
    chosen += " AND reasons IS NOT NULL AND trace_id NOT IN (SELECT unhex(value) FROM json_each(?))"
    values = [currency, *values, orjson.dumps(but).decode()]
    short = f"{_NAMES.get(by)}, {_WHOLE_RUN} AS is_unpriced FROM runs"
    if by == "model":
        short = f"key AS id, key AS shown, {_EACH_MODEL} AS is_unpriced FROM runs, json_each(models)"
    long = f"{_NAMES.get(by, 'value ->> 1 AS id, value ->> 1')}, {_STEPS} FROM runs, json_each(steps)"
    return connection.execute(
        f"""
        SELECT id, max(shown), count(*), sum(read), sum(written), total(is_ours * known),
            sum(is_unpriced OR NOT is_ours), max(started)
        FROM (
            SELECT started, currency IN ('', ?) AS is_ours, {short} WHERE steps = '' AND {chosen}
            UNION ALL
            SELECT started, currency IN ('', ?), {long} WHERE steps != '' AND {chosen} AND ended >= ?
            AND value ->> 0 >= ? AND value ->> 0 < ? GROUP BY trace_id, 3
        )
        GROUP BY id ORDER BY {"6 DESC," * (order == "cost")} sum(read + written) DESC, 6 DESC, id LIMIT ?
        """,
        (*values, *values, query.since, query.since // MINUTE, -(-query.until // MINUTE), most),
    )
