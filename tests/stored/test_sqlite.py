"""What is particular to a store in SQLite."""

import multiprocessing
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import PATIENCE, on_threads, posix_only, run_script
from support.stores import insert, locked, new_row, read

from tickwell._stored.row import NotSentError
from tickwell.claims import Scan, SQLiteClaims, _sqlite_file, from_url

pytestmark = pytest.mark.one_form


def ask(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [row for statement in statements for row in db.execute(statement)]


SETTINGS = ["PRAGMA journal_mode", "PRAGMA user_version", "PRAGMA application_id"]


def test_a_new_file_is_made_on_first_use_in_wal_mode(path):
    stores = [SQLiteClaims(path) for _ in range(8)]
    assert not path.exists()
    on_threads(8, lambda number: insert(stores[number], new_row(key=str(number))))
    assert len(stores[0].page(None, None, None, 10)) == 8
    assert ask(path, *SETTINGS) == [("wal",), (0,), (0,)]


def test_an_applications_file_keeps_its_tables_and_settings(path):
    ask(
        path, "CREATE TABLE claims (name)", "INSERT INTO claims VALUES (1)", "PRAGMA user_version=1"
    )
    insert(SQLiteClaims(path), new_row())
    assert ask(path, *SETTINGS, "SELECT * FROM claims") == [("delete",), (1,), (0,), (1,)]
    tables = ask(path, "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")
    assert tables == [("claims",), ("tickwell_format",), ("tickwell_jobs",)]


def test_a_locked_file_can_be_read_and_refuses_writes(path, monkeypatch):
    monkeypatch.setattr(_sqlite_file, "TIMEOUT_S", 0.1)
    row, store = new_row(), SQLiteClaims(path)
    insert(store, row)
    with locked(path):
        assert read(SQLiteClaims(path), row.id) == [row]
        with pytest.raises(
            NotSentError, match=r"jobs\.db failed: database is locked; .* connection="
        ):
            insert(store, new_row(key="other"))
    insert(store, new_row(key="other"))


def test_a_write_waits_for_a_brief_lock_and_slows_no_other_file(path):
    store, other = SQLiteClaims(path), SQLiteClaims(path.with_name("other.db"))
    store.check()
    with ThreadPoolExecutor(1) as pool:
        with locked(path):
            waiting = pool.submit(insert, store, new_row())
            insert(other, new_row())
            assert not waiting.done()
        waiting.result(PATIENCE)


def test_a_scan_uses_the_index(path):
    store = SQLiteClaims(path)
    insert(store, *(new_row(key=str(number), due=number) for number in range(2000)))
    steps = []
    store._file._db.set_progress_handler(lambda: steps.append(1), 100)
    found = store.exchange((), [("n", "1999")], [Scan("n", 2000, 0, 3), Scan("m", 2000, 0, 3)])
    assert [row.key for row in found.scanned[0]] == ["0", "1", "2"] and len(steps) < 5


def test_a_damaged_or_newer_file_is_refused_with_the_cause(path):
    SQLiteClaims(path).check()
    ask(path, "UPDATE tickwell_format SET format = 3")
    with pytest.raises(RuntimeError, match=r"format 3.*upgrade tickwell"):
        SQLiteClaims(path).check()
    other = path.with_name("other.db")
    other.write_bytes(b"garbage" * 1000)
    with pytest.raises(NotSentError, match=r"other\.db failed: file is not a database"):
        SQLiteClaims(other).check()
    assert other.read_bytes() == b"garbage" * 1000


def test_a_row_that_is_not_text_does_not_hide_the_others(path):
    store = SQLiteClaims(path)
    insert(store, new_row(key="bad"), new_row(key="good"))
    ask(path, "UPDATE tickwell_jobs SET data = CAST(x'ff' AS TEXT) WHERE key = 'bad'")
    assert [row.data for row in store.page(None, None, None, 5)] == ["\ufffd", "{}"]


@posix_only
def test_nothing_is_written_to_a_file_that_has_been_deleted(path):
    store, row = SQLiteClaims(path), new_row()
    store.check()
    for file in path.parent.iterdir():
        file.unlink()
    insert(store, row)
    assert read(SQLiteClaims(path), row.id) == [row]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (":memory:", "path of a file"),
        ("sqlite:///jobs.db", "is a URL"),
        ("jobs.db/x", "no folder"),
        (".", "is a folder"),
    ],
)
def test_a_bad_path(bad, message):
    with pytest.raises(ValueError, match=message):
        SQLiteClaims(bad)


def test_a_url_has_three_slashes_or_four(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    urls = ["sqlite:///jobs.db", f" SQLite+aiosqlite:///{path}\n", "sqlite:///job%73.db"]
    assert {repr(from_url(url)) for url in urls} == {repr(SQLiteClaims(path))}
    for url in ["sqlite://jobs.db", "sqlite://", "sqlite:///jobs.db?timeout=5"]:
        with pytest.raises(ValueError, match="three slashes"):
            from_url(url)


def test_the_other_stores_need_no_sqlite3():
    pytest.importorskip("redis")
    script = """
        import sys
        sys.modules["_sqlite3"] = None
        from tickwell.claims import *
        print(RedisClaims("redis://127.0.0.1"), "psycopg" in sys.modules)
    """
    assert run_script(script).stdout == "RedisClaims('redis://127.0.0.1') False\n"


def open_files():
    return [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_inherits_no_open_connection(path):
    store, stop = SQLiteClaims(path), threading.Event()

    def write():
        while not stop.wait(0.001):
            insert(store, new_row(key=os.urandom(8).hex()))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(
                    target=lambda: os._exit(str(path) in open_files())
                )
                child.start()
                child.join(PATIENCE)
                assert child.exitcode == 0
        finally:
            stop.set()
        writer.result()
