"""A store in PostgreSQL, for many hosts."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tickwell._stored.job import Job, to_row
from tickwell._stored.row import Edit, NotSentError, Reply, Row, RowId, Scan, State, Swap, Swapped
from tickwell._util.durations import Duration
from tickwell._util.errors import missing_extra
from tickwell.claims import _sql
from tickwell.claims._format import FORMAT, TIMEOUT_S, Answer, check_format, escape, no_store
from tickwell.claims._postgres_schema import CREATE, NOW
from tickwell.claims._shared import SharedStore
from tickwell.claims._tally import TALLY_SQL, Tally
from tickwell.claims._transaction import Transaction, ajoin, another_database, finish, join

if TYPE_CHECKING:
    from tickwell.claims._postgres_pool import Pool

_LISTING_TIMEOUT_S = 60  # It may have to read the whole table.
_MISSING = ("42P01", "42883")  # a table, a function

# This tells a database from any copy of it, even one that was restored from its files.
_DATABASE = "extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"
_SURVEY = f"""
SELECT json_build_array(
    {_DATABASE},
    (SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid
        WHERE pg_class.oid = to_regclass('tickwell_jobs')),
    to_regclass('tickwell_format') IS NOT NULL,
    to_regproc('tickwell_exchange') IS NOT NULL,
    (SELECT bool_and(has_table_privilege(to_regclass('tickwell_jobs'), privilege))
        FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege)
)"""


class _Location(NamedTuple):
    database: str
    table: str  #: with its schema, since a caller's search path may differ from ours


class PostgresClaims(SharedStore):
    """A store in PostgreSQL 13 or later, directly or through PgBouncer. It needs `[postgres]`.

    On first use it makes its tables in the current schema. For a role that may not,
    `tickwell schema` prints the SQL.

    Args:
        url: Such as `postgresql://user:password@host/database`, with any of libpq's options.
            `postgres://` will do, and a driver's name, as in `postgresql+asyncpg://`, is ignored.
        poll: How often an idle process looks for what others have stored.

    Raises:
        ValueError: The URL has a bad part. Nothing connects until first use, or `check()`.
    """

    __module__ = "tickwell.claims"

    def __init__(self, url: str, *, poll: Duration = 1) -> None:
        try:
            from tickwell.claims._postgres_pool import Address
        except ImportError as error:
            needs = missing_extra("PostgresClaims", "postgres")
            raise ImportError(f"{needs}, and 'psycopg[binary]' on a host without libpq") from error
        if not isinstance(url, str):
            raise TypeError(
                f"url must be a string such as 'postgresql://host/db', not {type(url).__name__}"
            )
        super().__init__(poll=poll)
        self._url = url
        self._address = Address(url)
        self._pools: dict[int, Pool] = {}  # by process
        self._location: _Location | None = None  # It is known once the tables are there.

    def __repr__(self) -> str:
        return f"PostgresClaims({self._address.shown!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return self._remake(self._url)

    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps`, and then read the rows `ids` and those that `scans` find."""
        (now, swapped, found, scanned), repeated = self._query(
            "SELECT tickwell_exchange(?, ?, ?)",
            [
                _to_json([_record(swap) for swap in swaps]),
                _to_json([(escape(name), escape(key)) for name, key in ids]),
                _to_json([(escape(scan.queue), *scan[1:]) for scan in scans]),
            ],
            repeatable=all(swap.is_repeatable for swap in swaps),
        )
        return Reply(now, [*map(Swapped, swapped)], _rows(found), [*map(_rows, scanned)], repeated)

    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows with this `name` and `state` that follow `after`."""
        return _rows(self._list(*_sql.page(name, state, after, limit), len(Row._fields)))

    def disconnect(self) -> None:
        """Close the connections that are not in use. A later call connects again."""
        self._pool().close()

    def check(self) -> None:
        """Connect, and raise with the cause if the store cannot be used."""
        self._prepare()
        super().check()

    def _tally(self) -> list[Tally]:
        return [*map(Tally.from_columns, self._list(TALLY_SQL, (), len(Tally._fields)))]

    def _list(self, sql: str, parameters: Sequence[object], width: int) -> Any:
        names = ", ".join(f"c{number}" for number in range(width))
        as_json = f"SELECT to_json(ARRAY(SELECT json_build_array({names}) FROM ({sql}) q({names})))"
        return self._query(as_json, parameters, _LISTING_TIMEOUT_S).value

    def _query(
        self,
        sql: str,
        parameters: Sequence[object],
        seconds: int = TIMEOUT_S,
        repeatable: bool = True,
    ) -> Answer:
        if self._location is not None:
            try:
                return self._pool().query(sql, parameters, seconds, repeatable)
            except NotSentError as error:
                if getattr(error, "sqlstate", None) not in _MISSING:
                    raise
        self._prepare()
        return self._pool().query(sql, parameters, seconds, repeatable)

    def _pool(self) -> Pool:
        if (pool := self._pools.get(os.getpid())) is None:
            from tickwell.claims._postgres_pool import Pool

            pool = self._pools.setdefault(os.getpid(), Pool(self._address))
        return pool

    def _prepare(self) -> _Location:
        try:
            if (location := self._survey()) is None and self._creates:
                self._create()
                location = self._survey()
        except ConnectionError as error:  # No job was written, whatever became of the tables.
            raise NotSentError(str(error)) from error.__cause__
        if location is None:
            raise no_store(self)
        self._location = location
        return location

    def _survey(self) -> _Location | None:
        query = self._pool().query
        database, schema, has_format, has_function, has_rights = query(_SURVEY).value
        if has_format:
            check_format(self, query("SELECT max(format) FROM tickwell_format").value or FORMAT)
        if schema is None or not has_format or not has_function:
            return None
        if self._creates and not has_rights:
            raise PermissionError(
                f"the role of {self!r} lacks a right: GRANT SELECT, INSERT, UPDATE, DELETE "
                "ON tickwell_jobs to it"
            )
        # Each library takes some of % ? and : for a parameter, even within quotes.
        spelled = re.sub(r"\W", lambda found: f"\\+{ord(found[0]):06x}", schema)
        return _Location(database, f'U&"{spelled}".tickwell_jobs')

    def _create(self) -> None:
        try:
            self._pool().query("DO ?", [CREATE])
        except NotSentError as error:
            raise NotSentError(
                f"{error}, while making the tables. If this role may not, have another run the "
                "SQL that `tickwell schema` prints"
            ) from error

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        finish(self._edit(join(connection), row_id, edit))

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        await self._edit(await ajoin(connection), row_id, edit)

    async def _edit(self, transaction: Transaction, row_id: RowId, edit: Edit) -> None:
        table, now = await self._locate(transaction)
        select, parameters = _sql.select(table, row_id)
        while True:
            found = await transaction.execute(f"{select} FOR UPDATE", parameters)
            if found:  # It may have been a long wait for the lock.
                now = (await transaction.execute(f"SELECT {NOW}", ()))[0][0]
            swap = edit(_sql.from_columns(found[0]) if found else None, now)
            if swap is not None and (swap.row or found):
                if await _write(transaction, table, swap):
                    return
            elif found or await _lock_absent(transaction, table, row_id, now):
                return

    async def _locate(self, transaction: Transaction) -> tuple[str, int]:
        """The table, and the time. No error of ours may abort the caller's transaction."""
        if transaction.vendor != "postgresql":
            raise another_database(self, f"a {transaction.vendor} database")
        known = self._location or await transaction.call(self._prepare)
        look = f"SELECT {NOW}, {_DATABASE}, EXISTS (SELECT FROM pg_class WHERE relname = ?)"
        [(now, database, has_table)] = await transaction.execute(look, ["tickwell_jobs"])
        if database != known.database or not has_table:  # The server may have been restarted.
            known = await transaction.call(self._prepare)
        if database != known.database:
            name = database.partition(" ")[2]
            same_name = name == known.database.partition(" ")[2]
            raise another_database(self, "another server" if same_name else f"the database {name}")
        return known.table, now


async def _write(transaction: Transaction, table: str, swap: Swap) -> bool:
    sql, parameters = _sql.write(table, swap)
    return bool(await transaction.execute(f"{sql} RETURNING 1", parameters))


async def _lock_absent(transaction: Transaction, table: str, row_id: RowId, now: int) -> bool:
    """Returns False if there is a row after all. Only an insert waits for an uncommitted insert.

    An advisory lock would do, but the server has room for only a few thousand of those. If the
    connection commits each statement, what others glimpse is a cancelled job.
    """
    row = to_row(Job(*row_id, cancelled=True, delete_at=now))
    if inserted := await _write(transaction, table, Swap(row_id, None, row)):
        await _write(transaction, table, Swap(row_id, row.version, None))
    return inserted


_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def _to_json(items: Sequence[object]) -> str:
    return _encode(items) if items else "[]"


def _record(swap: Swap) -> dict[str, object]:
    """A swap as `tickwell_exchange` takes it. One with no version is a deletion."""
    name, key = swap.id
    record: dict[str, object] = dict(zip(Row._fields, swap.row or (), strict=False))
    record.update(expected=swap.expected, name=escape(name), key=escape(key))
    return record


def _rows(found: Sequence[Sequence[Any]]) -> list[Row]:
    return [_sql.from_columns(columns) for columns in found]
