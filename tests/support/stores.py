"""Fixtures for each store, empty and on a real server. A server starts when it is first needed."""

import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from support import PATIENCE
from support.servers import PgBouncer, Postgres, Proxy, Redis
from tickwell._stored.job import random_id
from tickwell.claims import Row, Swap, Swapped, from_url

SHARED = ["sqlite", "postgres", "redis"]


def on(*kinds):
    """A mark that gives `url`, `store` and `proxy` just these kinds."""
    return pytest.mark.parametrize("url", kinds, indirect=True)


def new_row(name="n", key="k", **columns):
    row = Row(name, key, random_id(), "waiting", 10, 10, None, None, None, "[]", "{}")
    return row._replace(**columns)


def insert(store, *rows):
    reply = store.exchange([Swap(row.id, None, row) for row in rows], (), ())
    assert list(reply.swapped) == [Swapped.DONE] * len(rows)


def read(store, *ids):
    return sorted(store.exchange((), ids, ()).found)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)) as db:
        db.execute("BEGIN EXCLUSIVE")
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def redis(redis_server):
    """A client of the emptied server."""
    with redis_server.client() as client:
        client.flushall()
        yield client


@pytest.fixture
def database(postgres):
    with postgres.database() as name:
        yield name


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture
def sqlite_url(path):
    return f"sqlite:///{path}"


@pytest.fixture
def postgres_url(postgres, database):
    return postgres.url(database)


@pytest.fixture
def pgbouncer_url(pgbouncer, database):
    return pgbouncer.url(database)


@pytest.fixture
def redis_url(redis, redis_server):
    return redis_server.url


@pytest.fixture(params=SHARED)
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def store(url):
    store = from_url(url)
    yield store
    store.disconnect()


@pytest.fixture
def proxy(url):
    """It stands in front of the server of `url`, and has a `url` of its own."""
    port = urlsplit(url).port
    with closing(Proxy(port)) as proxy:
        proxy.url = url.replace(f":{port}", f":{proxy.port}")
        yield proxy
