"""`connection=`: a job that is stored in the caller's transaction, with each real library."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from support import PATIENCE, nothing, until
from support.stores import on

import tickwell
from tickwell.claims import from_url

pytestmark = pytest.mark.one_form
need = partial(pytest.importorskip, exc_type=ImportError)

BLOCKED = "SELECT 1 FROM pg_locks WHERE NOT granted"
ODD = "it's 100% :odd? \0\\"


def with_sqlite3(url, stack):
    db = stack.enter_context(closing(sqlite3.connect(url.partition(":///")[2], timeout=PATIENCE)))
    db.row_factory = lambda cursor, row: dict(enumerate(row, 1))
    return db


def with_psycopg(url, stack):
    psycopg = need("psycopg")
    options = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.RawCursor}
    return stack.enter_context(closing(psycopg.connect(url, prepare_threshold=None, **options)))


def with_psycopg2(url, stack):
    factory = need("psycopg2.extras").RealDictCursor
    return stack.enter_context(closing(need("psycopg2").connect(url, cursor_factory=factory)))


def with_django(url, stack):
    settings = need("django.conf").settings
    if not settings.configured:
        settings.configure()
        need("django").setup()
    from django.db.utils import ConnectionHandler
    from django.utils.connection import ConnectionProxy

    parts = need("sqlalchemy").make_url(url)
    database = {"NAME": parts.database, "USER": parts.username, "PORT": parts.port}
    backend = parts.drivername.replace("sqlite", "sqlite3")
    database |= {"ENGINE": f"django.db.backends.{backend}", "HOST": parts.host}
    connection = ConnectionProxy(ConnectionHandler({"default": database}), "default")
    stack.callback(connection.close)
    connection.set_autocommit(False)
    return connection


def with_sqlalchemy(url, stack, driver="psycopg"):
    need("sqlite3" if url.startswith("sqlite") else driver)
    engine = need("sqlalchemy").create_engine(url.replace("postgresql", f"postgresql+{driver}"))
    stack.callback(engine.dispose)
    return stack.enter_context(engine.connect())


def with_session(url, stack):
    engine = with_sqlalchemy(url, stack, "psycopg2").engine
    return stack.enter_context(need("sqlalchemy.orm").Session(engine))


def with_scoped_session(url, stack):
    orm = need("sqlalchemy.orm")
    session = orm.scoped_session(orm.sessionmaker(with_sqlalchemy(url, stack).engine))
    stack.callback(session.remove)
    return session


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def task(store):
    return store.task("remind")(nothing)


def stored(url):
    """What another process would find."""
    return {job.key: job.args for job in from_url(url).jobs()}


EITHER = [with_django, with_sqlalchemy, with_session, with_scoped_session]
CASES = [("sqlite", connect) for connect in [with_sqlite3, *EITHER]]
CASES += [("postgres", connect) for connect in [with_psycopg, with_psycopg2, *EITHER]]
CASES += [("pgbouncer", with_psycopg)]


@pytest.mark.parametrize(("url", "connect"), CASES, indirect=["url"])
def test_a_job_commits_and_rolls_back_with_the_transaction(url, task, stack, connect):
    db = connect(url, stack)
    task.schedule(60, "first use", connection=db)
    db.rollback()
    assert task.schedule(60, "old", key=ODD, connection=db) == ODD
    task.schedule_at(datetime.now(UTC) + timedelta(days=1), ODD, key=ODD, connection=db)
    task.schedule_cron("@daily", tz="UTC", key=7, connection=db)
    db.commit()
    assert stored(url) == {ODD: (ODD,), "7": ()}
    assert task.cancel(ODD, connection=db) and not task.cancel("other", connection=db)
    assert ODD in stored(url)
    db.rollback()
    assert task.cancel(7, connection=db)
    db.commit()
    assert stored(url) == {ODD: (ODD,)}


@pytest.mark.parametrize(
    ("url", "driver"),
    [("sqlite", "aiosqlite"), ("postgres", "asyncpg"), ("postgres", "psycopg"), ("postgres", None)],
    indirect=["url"],
)
@pytest.mark.parametrize("in_session", [False, True])
def test_the_same_on_asyncio(url, task, driver, in_session):
    async def use(db):
        await task.aschedule(60, "first use", connection=db)
        await db.rollback()
        await task.aschedule(60, "old", key=ODD, connection=db)
        await task.aschedule(60, ODD, key=ODD, connection=db)
        await task.aschedule_cron("@daily", tz="UTC", key=7, connection=db)
        assert await task.acancel(7, connection=db)
        await db.commit()
        with pytest.raises(TypeError, match="aschedule"):
            task.schedule(60, connection=db)

    async def main():
        if driver is None:
            async with await need("psycopg").AsyncConnection.connect(url) as db:
                if not in_session:
                    return await use(db)
                async with db.pipeline():
                    return await use(db)
        need(driver)
        alchemy = need("sqlalchemy.ext.asyncio")
        engine = alchemy.create_async_engine(url.replace(":", f"+{driver}:", 1))
        try:
            async with alchemy.AsyncSession(engine) if in_session else engine.connect() as db:
                return await use(db)
        finally:
            await engine.dispose()

    asyncio.run(main())
    assert stored(url) == {ODD: (ODD,)}


@on("sqlite")
def test_first_use_does_not_wait_for_the_callers_own_lock(url, task, stack):
    db = with_sqlite3(url, stack)
    db.execute("CREATE TABLE users (id)")
    for end in (db.rollback, db.commit):
        db.execute("INSERT INTO users VALUES (1)")
        task.schedule(60, key=1, connection=db)
        assert db.in_transaction
        end()
    assert stored(url) == {"1": ()} and db.execute("PRAGMA journal_mode").fetchone() == {
        1: "delete"
    }


@on("sqlite")
def test_a_transaction_that_has_not_read_yet_waits_for_another_writer(url, store, task, stack):
    def second(begun):
        with ExitStack() as stack:
            db = with_sqlite3(url, stack)
            db.execute("BEGIN")
            db.set_trace_callback(begun.append)
            task.schedule(60, "second", key=1, connection=db)
            db.commit()

    store.check()
    first, begun = with_sqlite3(url, stack), []
    task.schedule(60, "first", key=1, connection=first)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(second, begun)
        until(lambda: len(begun) >= 2)
        first.commit()
        waiting.result(PATIENCE)
    assert stored(url) == {"1": ("second",)}


@on("postgres")
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("cancels", [False, True])
def test_the_later_of_two_commits_wins(url, task, stack, postgres, exists, cancels):
    if exists:
        task.schedule(60, "before", key=1)
    first, second = with_psycopg(url, stack), with_psycopg(url, stack)
    task.schedule(60, "first", key=1, connection=first)
    if cancels:
        task.cancel(1, connection=first)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(task.schedule, 60, "second", key=1, connection=second)
        until(lambda: waiting.done() or postgres.execute(BLOCKED))
        first.commit()
        waiting.result(PATIENCE)
    second.commit()
    assert stored(url) == {"1": ("second",)}


@on("postgres")
def test_a_cancel_waits_for_a_job_that_is_not_yet_committed(url, task, stack, postgres):
    first, second = with_psycopg(url, stack), with_psycopg(url, stack)
    task.schedule(60, key=1, connection=first)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(task.cancel, 1, connection=second)
        until(lambda: waiting.done() or postgres.execute(BLOCKED))
        first.commit()
        assert waiting.result(PATIENCE)
    assert not task.cancel(2, connection=second)
    second.commit()
    assert from_url(url).page(None, None, None, 5) == []


@on("postgres")
def test_the_drivers_own_error_reaches_the_caller(url, task, stack, postgres):
    task.schedule(60, key=1)
    db = with_psycopg(url, stack)
    db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    task.schedule(90, key=1)
    with pytest.raises(postgres.psycopg.errors.SerializationFailure):
        task.schedule(30, key=1, connection=db)


@on("postgres")
def test_an_open_transaction_delays_only_its_own_jobs(url, store, stack):
    ran = []
    task = store.task("note")(lambda key: ran.append(key))
    db = with_psycopg(url, stack)
    for key in [*range(30), "free"]:
        task.schedule(0, key, key=key)
    for key in range(30):
        task.schedule(0, key, key=key, connection=db)
    with tickwell.Scope("app") as app:
        store.serve(app, concurrency=2)
        until(lambda: ran)
        assert ran == ["free"]
        db.commit()
        until(lambda: len(ran) == 31)


@on("postgres")
def test_the_callers_search_path_does_not_matter(url, stack, postgres, database):
    postgres.execute('CREATE SCHEMA "odd%?:s"', database)
    url_of_store = f"{url}?options=-csearch_path%3D%22odd%25%3F%3As%22"
    task = from_url(url_of_store).task("remind")(nothing)
    from_url(url).check()
    for key, connect in enumerate([with_psycopg, with_sqlalchemy]):
        task.schedule(60, key=key, connection=(db := connect(url, stack)))
        db.commit()
    assert (stored(url_of_store), stored(url)) == ({"0": (), "1": ()}, {})


@on("postgres")
def test_a_copy_of_the_database_is_refused(url, store, task, stack, postgres, database, sqlite_url):
    store.check()
    store.disconnect()
    with postgres.database(template=database) as copy:
        db = with_psycopg(postgres.url(copy), stack)
        with pytest.raises(ValueError, match=f"leads to the database {copy}"):
            task.schedule(60, connection=db)
        assert db.execute("SELECT count(*) FROM tickwell_jobs").fetchone() == {"count": 0}
    with pytest.raises(ValueError, match="leads to a sqlite database"):
        task.schedule(60, connection=with_sqlite3(sqlite_url, stack))


@on("sqlite")
def test_another_file_is_refused(url, task, stack):
    from_url(f"{url}2").check()
    for other, fix in (f"{url}2", "point the store"), ("sqlite:///:memory:", "Django's tests"):
        with pytest.raises(ValueError, match=f"connection leads to .* {fix}"):
            task.schedule(60, connection=with_sqlite3(other, stack))
    assert stored(url) == stored(f"{url}2") == {}


@on("sqlite")
def test_anything_else_is_refused_with_the_list(url, task, stack):
    db = with_sqlite3(url, stack)
    for wrong in (db.cursor(), url, with_sqlalchemy(url, stack).engine):
        with pytest.raises(TypeError, match=r"psycopg 2 or 3.*Django.*SQLAlchemy"):
            task.schedule(60, connection=wrong)
    with pytest.raises(TypeError, match="AsyncSession"):
        asyncio.run(task.aschedule(60, connection=db))


@on("redis", "memory")
def test_redis_and_memory_refuse_a_connection(store, task, stack, sqlite_url):
    with pytest.raises(TypeError, match="cannot join a transaction"):
        task.schedule(60, connection=with_sqlite3(sqlite_url, stack))
    assert list(store.jobs()) == []
