"""Commits a batch in parts, when the disk has no room for it whole.

Deleting a record writes its page to the log, so deleting a long run can take more room than is left. A part ends only
in a statement that deletes records or their payloads. That is safe to cut short, and is run again in the next part.
"""

from itertools import count

import apsw

from spanward_collector.transactions import transaction

Value = bytes | str | int | float | None
Parameters = tuple[Value, ...]
Statement = tuple[str, Parameters]

_RECORDS_A_PART = 100
_PART_IS_FULL = "the part is full"
_END_PART = f"BEGIN SELECT RAISE(FAIL, '{_PART_IS_FULL}') WHERE is_part_full(); END"
_TRIGGERS = f"""
    CREATE TEMP TRIGGER deleting BEFORE DELETE ON records {_END_PART};
    CREATE TEMP TRIGGER giving_up BEFORE UPDATE ON records WHEN old.payload IS NOT NULL {_END_PART};
"""


def commit_in_parts(connection: apsw.Connection, statements: list[Statement]) -> None:
    """Takes the statements off the list as they are committed."""
    records = count(1)
    connection.create_scalar_function("is_part_full", lambda *_: next(records) % _RECORDS_A_PART == 0, 0)
    connection.execute(_TRIGGERS)
    try:
        while statements:
            with transaction(connection):
                finished = _run_part(connection, statements)
            del statements[:finished]
    finally:
        connection.execute("DROP TRIGGER temp.deleting; DROP TRIGGER temp.giving_up")


def _run_part(connection: apsw.Connection, statements: list[Statement]) -> int:
    for finished, (sql, parameters) in enumerate(statements):
        try:
            connection.execute(sql, parameters)
        except apsw.ConstraintError as error:
            if _PART_IS_FULL not in str(error):
                raise
            return finished
    return len(statements)
