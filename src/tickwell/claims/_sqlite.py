"""Claims in a file, for the processes of one host."""

import os
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from tickwell._cron.record import FORMAT, TIMEOUT_S, Holder, Record, Rule, State, T, too_new
from tickwell._cron.store import Store

_APPLICATION_ID = 0x7469636B  # "tick"
_NOW = "SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"


class _File:
    def __init__(self) -> None:
        self.in_use = threading.RLock()  # It is held while the file is open.
        self.turn = threading.RLock()  # If every thread polled a busy file, none would get it.


class _FileLocks:
    """The locks of each file in use. A fork waits until no file is open.

    SQLite keeps its own locks in process memory, and a child must not inherit one that is held.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._guard = threading.RLock()
        self._locks: WeakValueDictionary[Path, _File] = WeakValueDictionary()
        self._held: list[ExitStack] = []

    def get(self, path: Path) -> _File:
        with self._guard:
            return self._locks.setdefault(path, _File())

    def acquire_all(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._guard)
            for file in list(self._locks.values()):
                stack.enter_context(file.in_use)
            self._held.append(stack.pop_all())

    def release_all(self) -> None:
        self._held.pop().close()


_locks = _FileLocks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_locks.acquire_all, after_in_parent=_locks.release_all, after_in_child=_locks.reset
    )


class SQLiteClaims(Store):
    """Claims in the SQLite file at `path`, which is made on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        text = os.fspath(path)
        if text in ("", ":memory:"):
            raise ValueError("claims are shared between processes: give the path of a file")
        if text.startswith("sqlite:") or "://" in text[2:]:  # A URL may hold a password.
            raise ValueError(
                "path is a URL: give the path of a file, such as claims.db, or use RedisClaims"
            )
        self._path = Path(path).expanduser().absolute()
        if self._path.is_dir():
            raise ValueError(f"{self._path} is a folder: name a file, such as claims.db")
        if not self._path.parent.is_dir():
            raise ValueError(f"there is no folder {self._path.parent}: make it first")

    def _apply(self, name: bytes, rule: Rule[T]) -> T:
        give_up, file = time.monotonic() + TIMEOUT_S, _locks.get(self._path)
        try:
            file.turn.acquire(timeout=TIMEOUT_S)  # If the turn never comes, there is still one try.
            return self._poll(file, name, rule, give_up)
        finally:
            with suppress(RuntimeError):
                file.turn.release()

    def _poll(self, file: _File, name: bytes, rule: Rule[T], give_up: float) -> T:
        wait = 0.001
        while True:
            try:
                with file.in_use, closing(self._connect()) as db:
                    return self._transact(db, name, rule)
            except sqlite3.Error as error:
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > give_up:
                    error.add_note(f"in the claims store {self._path}")
                    raise
            time.sleep(wait)  # A wait inside SQLite would hold up a fork.
            wait = min(wait * 2, 0.02)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=0, isolation_level=None)

    def _transact(self, db: sqlite3.Connection, name: bytes, rule: Rule[T]) -> T:
        db.execute("BEGIN")  # Most claims lose, and those need no write lock.
        self._prepare(db)
        where = "WHERE name = CAST(? AS TEXT)"
        record = db.execute(f"SELECT slot, ok FROM claims {where}", [name]).fetchone()
        holder = db.execute(f"SELECT slot, token, expires FROM holders {where}", [name]).fetchone()
        old = State(
            record and Record(record[0], None if record[1] is None else bool(record[1])),
            holder and Holder(*holder),
        )
        new, answer = rule(old, db.execute(_NOW).fetchone()[0])
        for table, before, row in zip(("claims", "holders"), old, new, strict=True):
            if row is not None and row != before:
                values = "CAST(? AS TEXT)" + ", ?" * len(row)
                db.execute(f"REPLACE INTO {table} VALUES ({values})", (name, *row))
        db.execute("PRAGMA busy_timeout = 200")  # The commit waits for readers, who are brief.
        db.execute("COMMIT")
        return answer

    def _prepare(self, db: sqlite3.Connection) -> None:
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
        db.execute(
            "CREATE TABLE IF NOT EXISTS holders (name TEXT PRIMARY KEY, slot INTEGER NOT NULL, "
            "token TEXT NOT NULL, expires INTEGER) WITHOUT ROWID"
        )

    def __repr__(self) -> str:
        return f"SQLiteClaims({str(self._path)!r})"
