"""The table and the statements that SQLite and PostgreSQL share. Parameters are written `?`."""

from collections.abc import Sequence
from typing import Any

from tickwell._stored.row import Row, RowId, State, Swap
from tickwell.claims._format import escape, unescape

Statement = tuple[str, Sequence[object]]

COLUMNS = ", ".join(Row._fields)
#: `Row.queue`. A query must spell it just as the index does.
QUEUE = "(CASE key WHEN '' THEN '' ELSE name END)"

_MARKS = ", ".join("?" * len(Row._fields))
_ASSIGNMENTS = ", ".join(f"{column} = ?" for column in Row._fields[2:])


def tables(collation: str) -> list[str]:
    """The statements that make the tables. `collation` must compare text byte by byte."""
    return [
        f"""CREATE TABLE IF NOT EXISTS tickwell_jobs (
    name text COLLATE {collation} NOT NULL,
    key text COLLATE {collation} NOT NULL,
    version bigint NOT NULL,
    state text NOT NULL,
    due bigint,
    next_run bigint,
    schedule text,
    outcome text,
    finished bigint,
    args text NOT NULL,
    data text NOT NULL,
    PRIMARY KEY (name, key)
)""",
        "CREATE INDEX IF NOT EXISTS tickwell_jobs_due\n"
        f"    ON tickwell_jobs ({QUEUE}, due) WHERE due IS NOT NULL",
        "CREATE TABLE IF NOT EXISTS tickwell_format (format integer PRIMARY KEY)",
    ]


def to_columns(row: Row) -> tuple[object, ...]:
    return escape(row.name), escape(row.key), *row[2:]


def from_columns(columns: Sequence[Any]) -> Row:
    return Row(unescape(columns[0]), unescape(columns[1]), *columns[2:])


def select(table: str, row_id: RowId) -> Statement:
    return f"SELECT {COLUMNS} FROM {table} WHERE name = ? AND key = ?", [*map(escape, row_id)]


def write(table: str, swap: Swap) -> Statement:
    """The statement for a swap that has a row, or expects one. It changes one row, or none."""
    as_expected = "WHERE name = ? AND key = ? AND version = ?"
    expected = (*map(escape, swap.id), swap.expected)
    if swap.row is None:
        return f"DELETE FROM {table} {as_expected}", expected
    if swap.expected is None:
        insert = f"INSERT INTO {table} ({COLUMNS}) VALUES ({_MARKS}) ON CONFLICT DO NOTHING"
        return insert, to_columns(swap.row)
    return f"UPDATE {table} SET {_ASSIGNMENTS} {as_expected}", (*swap.row[2:], *expected)


def page(name: str | None, state: State | None, after: RowId | None, limit: int) -> Statement:
    conditions: dict[str, Sequence[object]] = {}
    if name is not None:
        conditions["name = ?"] = [escape(name)]
    if state is not None:
        conditions["state = ?"] = [state]
    if after is not None and after[0] == name:
        conditions["key > ?"] = [escape(after[1])]
    elif after is not None:
        conditions["(name, key) > (?, ?)"] = [*map(escape, after)]
    where = " AND ".join(conditions) or "TRUE"
    return (
        f"SELECT {COLUMNS} FROM tickwell_jobs WHERE {where} ORDER BY name, key LIMIT ?",
        [*(value for values in conditions.values() for value in values), limit],
    )
