"""A store in a file, for the processes of one host."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tickwell._stored.row import Edit, Reply, Row, RowId, Scan, State, Swap, Swapped
from tickwell._util.durations import Duration
from tickwell._util.process import wall_ns
from tickwell.claims import _sql, _sqlite_schema
from tickwell.claims._format import check_format, escape, no_store
from tickwell.claims._shared import SharedStore
from tickwell.claims._tally import TALLY_SQL, Tally
from tickwell.claims._transaction import Transaction, ajoin, another_database, finish, join

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_TABLE = "main.tickwell_jobs"
_SCAN = (
    f"SELECT {_sql.COLUMNS} FROM {_TABLE} WHERE {_sql.QUEUE} = ? AND due <= ? "
    "ORDER BY due LIMIT ? OFFSET ?"
)


class SQLiteClaims(SharedStore):
    """A store in a SQLite file, which the processes of one host share. It needs a local disk.

    Args:
        path: The file. A new one is made on first use, in WAL mode. It may also be your
            application's own, which gains tables named `tickwell_*` and keeps its settings.
        poll: How often an idle process looks for what others have stored.

    Raises:
        ValueError: `path` is a URL or a folder, or its folder does not exist.
    """

    __module__ = "tickwell.claims"

    def __init__(self, path: str | os.PathLike[str], *, poll: Duration = 1) -> None:
        from tickwell.claims._sqlite_file import SQLiteFile  # Some Pythons have no `sqlite3`.

        super().__init__(poll=poll)
        self._file = SQLiteFile(_checked_path(path))

    def __repr__(self) -> str:
        return f"SQLiteClaims({str(self._file.path)!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return self._remake(self._file.path)

    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps`, and then read the rows `ids` and those that `scans` find."""

        def work(db: Connection) -> Reply:
            swapped = [_swap(db, swap) for swap in swaps]
            found = [row for row_id in ids for row in _rows(db, *_sql.select(_TABLE, row_id))]
            scanned = [
                _rows(db, _SCAN, (escape(scan.queue), scan.until, scan.limit, scan.offset))
                for scan in scans
            ]
            return Reply(wall_ns() // 1000, swapped, found, scanned)

        return self._transact(work, writes=bool(swaps))

    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows with this `name` and `state` that follow `after`."""
        return self._transact(lambda db: _rows(db, *_sql.page(name, state, after, limit)))

    def disconnect(self) -> None:
        """Close the file. A later call opens it again."""
        self._file.close()

    def check(self) -> None:
        """Connect, and raise with the cause if the store cannot be used. It migrates nothing."""
        from tickwell.claims._sqlite_file import SQLiteFile

        attempt = partial(_sqlite_schema.try_migration, store=self)
        with closing(SQLiteFile(self._file.path)) as file:  # Our own connection would migrate it.
            is_old = file.transact(attempt, lambda db: None, writes=False)
        if not is_old:
            super().check()

    def _tally(self) -> list[Tally]:
        return self._transact(lambda db: [*map(Tally.from_columns, db.execute(TALLY_SQL))])

    def _transact(self, work: Callable[[Connection], T], *, writes: bool = False) -> T:
        if not self._creates and not self._file.path.exists():
            raise no_store(self)
        return self._file.transact(work, self._prepare, writes=writes)

    def _prepare(self, db: Connection) -> None:
        _sqlite_schema.prepare(db, self, self._creates)

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        finish(self._edit(join(connection), row_id, edit))

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        await self._edit(await ajoin(connection), row_id, edit)

    async def _edit(self, transaction: Transaction, row_id: RowId, edit: Edit) -> None:
        """Our own connection is not used, since the caller's may have the file locked."""
        await self._check_file(transaction)
        await self._lock(transaction)
        while True:
            found = await transaction.execute(*_sql.select(_TABLE, row_id))
            swap = edit(_sql.from_columns(found[0]) if found else None, wall_ns() // 1000)
            if swap is None or (swap.row is None and swap.expected is None):
                return
            await transaction.execute(*_sql.write(_TABLE, swap))
            # A connection that commits each statement holds no lock, and can lose a race.
            if (await transaction.execute("SELECT changes()", ()))[0][0]:
                return

    async def _check_file(self, transaction: Transaction) -> None:
        if transaction.vendor != "sqlite":
            raise another_database(self, f"a {transaction.vendor} database")
        theirs = (await transaction.execute("PRAGMA database_list", ()))[0][2]
        if not theirs:
            raise ValueError(
                f"connection leads to a database in memory, and not to {self!r}, so nobody would "
                'run the job: use one file for both. For Django\'s tests, set TEST["NAME"] to it'
            )
        if os.path.realpath(theirs) != os.path.realpath(self._file.path):
            raise another_database(self, theirs)

    async def _lock(self, transaction: Transaction) -> None:
        """Write before reading: SQLite lets a transaction wait for the lock only until it reads."""
        try:
            await transaction.execute("UPDATE main.tickwell_format SET format = 0 WHERE 0", ())
        except Exception as error:  # Each library has its own class for it.
            if "no such table" not in str(error):
                raise
            for statement in _sqlite_schema.SCHEMA:
                await transaction.execute(statement, ())
        found = await transaction.execute("SELECT max(format) FROM main.tickwell_format", ())
        check_format(self, found[0][0] or 0)


def _swap(db: Connection, swap: Swap) -> Swapped:
    if swap.row is None and swap.expected is None:
        done = not _rows(db, *_sql.select(_TABLE, swap.id))
    else:
        done = db.execute(*_sql.write(_TABLE, swap)).rowcount == 1
    return Swapped.DONE if done else Swapped.CHANGED


def _rows(db: Connection, sql: str, parameters: Sequence[object]) -> list[Row]:
    return [_sql.from_columns(columns) for columns in db.execute(sql, parameters)]


def _checked_path(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path)
    if text in ("", ":memory:"):
        raise ValueError(
            "a SQLite store is shared between processes: give the path of a file, or use "
            "MemoryClaims() for a test"
        )
    if text.startswith("sqlite:") or "://" in text[2:]:  # A URL may hold a password.
        raise ValueError("path is a URL: give it to claims.from_url, or give the path of a file")
    found = Path(text).expanduser().absolute()
    if found.is_dir():
        raise ValueError(f"{found} is a folder: name a file, such as jobs.db")
    if not found.parent.is_dir():
        raise ValueError(f"there is no folder {found.parent}: make it first")
    return found
