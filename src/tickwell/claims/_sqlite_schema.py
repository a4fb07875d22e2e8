"""Makes a SQLite file ready: its tables, and the migration from format 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tickwell._stored.format1 import migrated
from tickwell._stored.row import Swap
from tickwell.claims import _sql
from tickwell.claims._format import FORMAT, check_format, no_store

if TYPE_CHECKING:
    from sqlite3 import Connection

SCHEMA = [*_sql.tables("BINARY"), f"INSERT OR IGNORE INTO tickwell_format VALUES ({FORMAT})"]

_FORMAT_1_ID = 0x7469636B  # The `application_id` of a file that began in format 1: "tick".


def prepare(db: Connection, store: object, creates: bool) -> None:
    """It takes no write lock on a file that is ready. Closing `db` undoes a part that failed."""
    if _is_ready(db, store):
        return
    if not creates and _is_format_1(db):
        raise RuntimeError(f"{store!r} is in format 1: start the service, which migrates it")
    if not creates:
        raise no_store(store)
    # The journal mode persists, so it is set only on a file that is ours alone.
    if _pragma(db, "page_count") == 0 or _is_format_1(db):
        db.execute("PRAGMA journal_mode = WAL")
    db.execute("BEGIN IMMEDIATE")
    _upgrade(db)
    db.execute("COMMIT")


def try_migration(db: Connection, store: object) -> bool:
    """Returns whether one is needed, and raises if it would fail. It rolls the transaction back."""
    if needed := not _is_ready(db, store) and _is_format_1(db):
        _upgrade(db)
    db.rollback()
    return needed


def _upgrade(db: Connection) -> None:
    for statement in SCHEMA:
        db.execute(statement)
    if _is_format_1(db):  # It is asked again, since another process may have come first.
        _migrate(db)


def _is_ready(db: Connection, store: object) -> bool:
    found = 0
    if _has_table(db, "tickwell_format"):
        found = db.execute("SELECT max(format) FROM tickwell_format").fetchone()[0] or 0
    check_format(store, found)
    if _pragma(db, "application_id") == _FORMAT_1_ID:
        check_format(store, _pragma(db, "user_version"))
    return found == FORMAT and _has_table(db, "tickwell_jobs") and not _is_format_1(db)


def _is_format_1(db: Connection) -> bool:
    return _pragma(db, "application_id") == _FORMAT_1_ID and _pragma(db, "user_version") == 1


def _migrate(db: Connection) -> None:
    """The old tables stay, for going back. Old releases refuse the new `user_version`."""
    expires = "NULL"
    if _has_table(db, "holders"):  # Version 0.1 had none.
        expires = "(SELECT expires FROM holders h WHERE h.name = c.name AND h.slot = c.slot)"
    records = db.execute(f"SELECT CAST(name AS BLOB), slot, ok, {expires} FROM claims c")
    for name, slot, ok, lapses in records.fetchall():
        if isinstance(slot, int):  # A damaged record names no slot that could run again.
            text = name.decode("utf-8", "surrogatepass")
            row = migrated(text, slot, None if ok is None else bool(ok), lapses)
            db.execute(*_sql.write("tickwell_jobs", Swap(row.id, None, row)))
    db.execute(f"PRAGMA user_version = {FORMAT}")


def _pragma(db: Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _has_table(db: Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())
