"""Claims in a file, for the processes of one host."""

import os
import sqlite3
import threading
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from tickwell.claims._record import (
    FORMAT,
    TIMEOUT_S,
    Last,
    decode,
    encode_name,
    encode_slot,
    too_new,
)

_APPLICATION_ID = 0x7469636B  # "tick"

# SQLite keeps its file locks in process memory, and a child must not inherit one that is held.
_connected = threading.RLock()


def _fresh_lock() -> None:
    global _connected
    _connected = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _connected.acquire(),
        after_in_parent=lambda: _connected.release(),
        after_in_child=_fresh_lock,
    )


class SQLiteClaims:
    """Claims in the SQLite file at `path`, which is made on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("claims are shared between processes: give the path of a file")
        if os.fspath(path).startswith("sqlite:"):
            raise ValueError(f"{path!r} is a URL: give the path of a file, such as claims.db")
        self._path = Path(path).expanduser().absolute()
        if self._path.is_dir():
            raise ValueError(f"{self._path} is a folder: name a file, such as claims.db")
        if not self._path.parent.is_dir():
            raise ValueError(f"there is no folder {self._path.parent}: make it first")

    def claim(self, name: str, slot: datetime) -> bool:
        """Whether the caller, and nobody else, may run this slot."""
        _, changed = self._transact(
            "INSERT INTO claims VALUES (CAST(? AS TEXT), ?, NULL) ON CONFLICT (name) "
            "DO UPDATE SET slot = excluded.slot, ok = NULL WHERE excluded.slot > slot",
            encode_name(name),
            encode_slot(slot),
        )
        return changed == 1

    def finish(self, name: str, slot: datetime, ok: bool) -> None:
        """Record how a claimed run ended, unless a later slot has been claimed."""
        self._transact(
            "UPDATE claims SET ok = ? WHERE name = CAST(? AS TEXT) AND slot = ?",
            bool(ok),
            encode_name(name),
            encode_slot(slot),
        )

    def last(self, name: str) -> Last:
        """The latest claimed slot, in UTC, and its outcome: None while it is unfinished."""
        row, _ = self._transact(
            "SELECT slot, ok FROM claims WHERE name = CAST(? AS TEXT)", encode_name(name)
        )
        return None if row is None else decode(*row)

    def _transact(self, statement: str, *values: object) -> tuple[Any, int]:
        give_up = time.monotonic() + TIMEOUT_S
        while True:
            try:
                with _connected, closing(self._connect()) as db:
                    db.execute("BEGIN IMMEDIATE")
                    self._check_format(db)
                    cursor = db.execute(statement, values)
                    row = next(iter(cursor.fetchall()), None)
                    db.execute("COMMIT")
                    return row, cursor.rowcount
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > give_up:
                    error.add_note(f"in the claims store {self._path}")
                    raise
            time.sleep(0.005)  # here, rather than in SQLite, where it would hold up a fork

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=0.02, isolation_level=None)

    def _check_format(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID:
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if found > FORMAT:
                raise too_new(self, found)
        elif db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raise RuntimeError(f"{self._path} is another database: give claims a file of their own")
        else:
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute(
                "CREATE TABLE claims (name TEXT PRIMARY KEY, slot INTEGER NOT NULL, ok INTEGER) "
                "WITHOUT ROWID"
            )

    def __repr__(self) -> str:
        return f"SQLiteClaims({str(self._path)!r})"
