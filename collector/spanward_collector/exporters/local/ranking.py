"""Who spent most, from the run index alone."""

from typing import Literal, NamedTuple

import apsw

from spanward_collector.exporters.local.search import Query

By = Literal["service", "agent", "model", "user", "conversation"]

_OF_A_RUN = "coalesce(input_tokens, 0) AS read, coalesce(output_tokens, 0) AS written, cost, min_cost FROM runs"
_ROWS: dict[By, str] = {
    "service": f"service AS id, service AS shown, {_OF_A_RUN}",
    "agent": f"agent AS id, agent AS shown, {_OF_A_RUN}",
    "user": f"user_hash AS id, nullif(user, user_hash) AS shown, {_OF_A_RUN}",
    "conversation": f"conversation AS id, conversation AS shown, {_OF_A_RUN}",
    "model": """
        key AS id, key AS shown, value ->> 0 AS read, value ->> 1 AS written, value ->> 2 AS cost,
        coalesce(value ->> 2, 0) AS min_cost FROM runs, json_each(models)
    """,
}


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


def top_spenders(connection: apsw.Connection, by: By, query: Query, currency: str, most: int) -> list[Spender]:
    """Of the settled runs, by cost and then by tokens."""
    selects, values = query.sql()
    chosen = f"trace_id IN (SELECT trace_id FROM ({selects}))"
    if not query.having:
        chosen, values = "started >= ? AND started < ?", [query.since, query.until]
    rows = connection.execute(
        f"""
        SELECT coalesce(max(shown), id), count(*), sum(read), sum(written), total(is_ours * min_cost),
            sum(cost IS NULL OR NOT is_ours), max(started)
        FROM (SELECT started, currency IN ('', ?) AS is_ours, {_ROWS[by]} WHERE reasons IS NOT NULL AND {chosen})
        GROUP BY id ORDER BY 5 DESC, sum(read + written) DESC, id LIMIT ?
        """,
        (currency, *values, most),
    )
    return [
        Spender(name, runs, read, written, round(cost, 9) if cost or not unpriced else None, unpriced, started)
        for name, runs, read, written, cost, unpriced, started in rows
    ]
