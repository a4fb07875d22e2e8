"""Runs our statements in a caller's transaction, whichever library it belongs to.

An edit is written once, as a coroutine. On a blocking connection that coroutine never suspends, so
`finish` runs it without a loop. No library is imported for the sake of a test: a caller who has one
of its connections has loaded it.
"""

import itertools
import re
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]


class Transaction(NamedTuple):
    vendor: str  #: such as "postgresql" or "sqlite"
    execute: Callable[[str, Sequence[object]], Awaitable[Rows]]
    call: Callable[[Callable[[], Any]], Awaitable[Any]]  #: calls a function that may block


def finish(edit: Coroutine[Any, Any, None]) -> None:
    try:
        edit.send(None)
    except StopIteration:
        return
    raise RuntimeError("an edit on a blocking connection was suspended")


def join(connection: Any) -> Transaction:
    if _is_a(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if _is_a(connection, "django.utils.connection", "ConnectionProxy"):
        is_django = hasattr(connection, "vendor")  # Django's `cache` is such a proxy too.
    else:
        is_django = _is_a(connection, "django.db.backends.base.base", "BaseDatabaseWrapper")

    if is_django:
        vendor, execute = connection.vendor, _on_django
    elif _is_a(connection, "sqlalchemy", "Connection"):
        vendor, execute = connection.dialect.name, _on_sqlalchemy
    elif _is_a(connection, "psycopg", "Connection"):
        vendor, execute = "postgresql", _on_psycopg
    elif _is_a(connection, "psycopg2.extensions", "connection"):
        vendor, execute = "postgresql", _on_psycopg2
    elif _is_a(connection, "sqlite3", "Connection"):
        vendor, execute = "sqlite", _on_sqlite3
    else:
        raise _unknown(connection)
    return Transaction(vendor, partial(_at_once, execute, connection), _at_once)


async def ajoin(connection: Any) -> Transaction:
    from asyncio import to_thread

    if _is_a(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"):
        connection = await connection.connection()
    if _is_a(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        execute = partial(connection.run_sync, _on_sqlalchemy)
        return Transaction(connection.dialect.name, execute, to_thread)
    if _is_a(connection, "psycopg", "AsyncConnection"):
        return Transaction("postgresql", partial(_on_async_psycopg, connection), to_thread)
    raise _unknown(connection)


def another_database(store: object, what: str) -> ValueError:
    return ValueError(
        f"connection leads to {what}, and not to {store!r}, so nobody would run the job: give "
        "a connection to the store's database, or point the store at this one"
    )


def _is_a(connection: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return any(isinstance(connection, getattr(loaded, name, ())) for name in classes)


def _unknown(connection: object) -> TypeError:
    return TypeError(
        f"connection cannot be a {type(connection).__module__}.{type(connection).__name__} here: "
        "schedule, schedule_at, schedule_cron and cancel take a psycopg 2 or 3 or sqlite3 "
        "connection, Django's connection, or a SQLAlchemy Connection or Session; aschedule and "
        "the other coroutines take a SQLAlchemy AsyncConnection or AsyncSession, or psycopg's "
        "AsyncConnection"
    )


async def _at_once(fn: Callable[..., T], *args: object) -> T:
    return fn(*args)


def _fetch(cursor: Any, sql: str, parameters: Sequence[object]) -> Rows:
    with closing(cursor):
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def _on_django(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    return _fetch(connection.cursor(), sql.replace("?", "%s"), parameters)


def _on_sqlalchemy(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    numbers = itertools.count()
    named = sys.modules["sqlalchemy"].text(re.sub(r"\?", lambda _: f":p{next(numbers)}", sql))
    result = connection.execute(named, {f"p{n}": value for n, value in enumerate(parameters)})
    return list(result) if result.returns_rows else []


# These ask for plain cursors, whatever kind of cursor and row the connection makes by default.


def _on_sqlite3(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    cursor = connection.cursor()
    cursor.row_factory = None
    return _fetch(cursor, sql, parameters)


def _on_psycopg2(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    cursor = connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
    return _fetch(cursor, sql.replace("?", "%s"), parameters)


def _on_psycopg(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    import psycopg

    with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        # PgBouncer may not carry a prepared statement over to the next transaction.
        cursor.execute(sql.replace("?", "%s").encode(), parameters, prepare=False)
        return cursor.fetchall()


async def _on_async_psycopg(connection: Any, sql: str, parameters: Sequence[object]) -> Rows:
    import psycopg

    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(sql.replace("?", "%s").encode(), parameters, prepare=False)
        return await cursor.fetchall()
