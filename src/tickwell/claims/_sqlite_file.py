"""One connection to a SQLite file, which threads take turns on.

SQLite keeps its file locks in process memory too, so a child that inherited an open connection
could corrupt the file. A fork therefore waits for each call in progress, and closes every
connection. No call stays long inside SQLite: it waits for a busy file outside the lock.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from tickwell._stored.row import NotSentError
from tickwell._util.process import FREE_THREADED
from tickwell.claims._format import TIMEOUT_S

T = TypeVar("T")

_OWN_LOCK = "; if the caller has a transaction open on it, pass that as connection="
_BUSY_TIMEOUT_S = 0.05
# Without the GIL, a statement is freed by the thread that made it. A cached one would keep a closed
# connection open until then, and that thread would be inside SQLite just as a fork goes ahead.
_CACHED_STATEMENTS = 0 if FREE_THREADED else 128


class SQLiteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._opened = (0, 0)
        _files.add(self)

    def transact(
        self,
        work: Callable[[sqlite3.Connection], T],
        prepare: Callable[[sqlite3.Connection], None],
        *,
        writes: bool,
    ) -> T:
        """Call `work` in one transaction. `prepare` is called first on each new connection."""
        give_up = time.monotonic() + TIMEOUT_S
        while True:
            committing = False
            try:
                with self.lock:
                    db = self._connection(prepare)
                    try:
                        db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                        result = work(db)
                        committing = True
                        db.commit()
                        return result
                    finally:
                        db.rollback()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY:
                    self.close()  # The next call looks at the file afresh.
                elif time.monotonic() < give_up:
                    time.sleep(0.001)
                    continue
                in_doubt = committing and code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL)
                kind = OSError if in_doubt else NotSentError
                hint = _OWN_LOCK if code == sqlite3.SQLITE_BUSY else ""
                raise kind(f"the store {self.path} failed: {error}{hint}") from error

    def close(self) -> None:
        with self.lock:
            db, self._db = self._db, None
            if db is not None:
                db.close()

    def __del__(self) -> None:
        self.close()

    def _connection(self, prepare: Callable[[sqlite3.Connection], None]) -> sqlite3.Connection:
        if self._db is not None and self._identity() == self._opened:
            return self._db
        self.close()  # If the file was deleted or replaced, no other process would see our writes.
        with ExitStack() as stack:
            db = sqlite3.connect(
                self.path,
                timeout=_BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=_CACHED_STATEMENTS,
            )
            stack.enter_context(closing(db))
            db.text_factory = partial(str, errors="replace")  # A damaged row must fail alone.
            db.execute("PRAGMA synchronous = FULL")
            prepare(db)
            self._db, self._opened = db, self._identity()
            stack.pop_all()
        return db

    def _identity(self) -> tuple[int, int]:
        try:
            status = os.stat(self.path)
        except OSError:
            return 0, 0
        return status.st_dev, status.st_ino


class _Files:
    """Every file of this process, for the hooks on fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._files: weakref.WeakSet[SQLiteFile] = weakref.WeakSet()
        self._held: list[ExitStack] = []

    def add(self, file: SQLiteFile) -> None:
        with self._lock:
            self._files.add(file)

    def before_fork(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._lock)
            for file in list(self._files):
                stack.enter_context(file.lock)
                file.close()
            self._held.append(stack.pop_all())

    def after_fork_in_parent(self) -> None:
        self._held.pop().close()

    def after_fork_in_child(self) -> None:
        self._lock, self._held = threading.RLock(), []
        for file in self._files:
            file.lock = threading.RLock()


_files = _Files()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_files.before_fork,
        after_in_parent=_files.after_fork_in_parent,
        after_in_child=_files.after_fork_in_child,
    )
