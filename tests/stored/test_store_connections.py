"""How the stores on a server connect: URLs, passwords, lost connections and forks."""

import multiprocessing
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import pytest
from support import PATIENCE, nothing, on_threads, posix_only, until
from support.stores import SHARED, insert, new_row, on, read
from support.virtual_fleet import HOUR, SECOND, App

from tickwell._stored.row import NotSentError
from tickwell.claims import PostgresClaims, RedisClaims, Scan, SQLiteClaims, Swap, Swapped, from_url

pytestmark = pytest.mark.one_form
on_servers = on("postgres", "redis")


@on_servers
def test_nothing_connects_before_first_use_or_stays_after_disconnect(proxy):
    store = from_url(proxy.url)
    assert proxy.connections() == 0
    store.check()
    before = proxy.requests
    store.exchange([Swap(("n", "k"), None, new_row())], [("a", "b")], [Scan("n", 10, 0, 5)] * 9)
    assert (proxy.connections(), proxy.requests - before) == (1, 1)
    store.disconnect()
    until(lambda: proxy.connections() == 0)


@on_servers
def test_many_threads_share_a_few_connections(proxy):
    store = from_url(proxy.url)
    on_threads(32, lambda number: insert(store, new_row(key=str(number))))
    assert 1 <= proxy.connections() <= 4


@on_servers
def test_a_stale_connection_fails_no_call(proxy):
    store = from_url(proxy.url)
    task = store.task("t")(nothing)
    for call in (partial(task.schedule, 0, key="k"),) * 2 + (partial(task.cancel, "k"),):
        on_threads(4, lambda _: task.get("k"))
        proxy.forget_connections()
        assert call()


@on_servers
def test_a_write_whose_reply_is_lost_is_found_again(proxy):
    store, row = from_url(proxy.url), new_row(key="", args="unanswered")
    store.check()
    proxy.loses_reply_to = b"unanswered"
    reply = store.exchange([Swap(row.id, None, row)], [row.id], ())
    assert (reply.swapped, reply.found, reply.repeated) == ([Swapped.CHANGED], [row], True)
    assert not store.exchange([Swap(row.id, None, row)], (), ()).repeated


@on_servers
@pytest.mark.parametrize(("keep", "delay"), [(0, 0), (0, 60), (60, 0)])
def test_a_job_whose_reply_is_lost_runs_once(store, proxy, keep, delay):
    def reset(connection, real=proxy._reset):
        stored.set()
        has_run.wait(PATIENCE)  # Only then does the caller learn of the loss.
        real(connection)

    stored, has_run = threading.Event(), threading.Event()
    app = App(store, at=datetime.now(UTC) + 30 * SECOND, keep=keep)
    task = from_url(proxy.url).task("t", keep=keep)(nothing)
    task.get("k")
    proxy._reset, proxy.loses_reply_to = reset, b"owed"
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(task.schedule, delay, key="k")
        assert stored.wait(PATIENCE)
        app.advance()
        has_run.set()
    app.advance(HOUR).executor.shutdown()
    assert len(app.runs) == 1
    assert call.result() == "k" if keep or delay else "may have been" in str(call.exception())


@on_servers
@pytest.mark.parametrize("delay", [0, 60])
def test_a_stale_connection_does_not_put_a_job_in_doubt(proxy, delay):
    task = from_url(proxy.url).task("t", keep=0)(nothing)
    task.schedule(60)
    proxy.forget_connections()
    assert task.get(task.schedule(delay)).state == "waiting"


@on_servers
def test_an_error_says_whether_anything_may_have_been_written(proxy):
    store = from_url(proxy.url)
    with proxy.outage(), pytest.raises(NotSentError, match=f"127.0.0.1:{proxy.port}"):
        insert(store, new_row())
    store.check()
    with proxy.outage():
        with pytest.raises(ConnectionError) as first:
            insert(store, new_row())
        with pytest.raises(NotSentError):
            insert(store, new_row())
    assert not isinstance(first.value, NotSentError)
    insert(store, new_row())


@pytest.mark.stress
@on_servers
def test_a_connection_that_has_gone_silent_is_replaced(proxy):
    store = from_url(proxy.url)
    task = store.task("t")(nothing)
    task.schedule(0)
    proxy.forget_connections(silently=True)
    assert task.get(task.schedule(0))


@pytest.mark.parametrize(
    ("url", "needs"),
    [
        ("redis://user:s3cret@127.0.0.1:{}?socket_timeout=0.1", "redis"),
        ("postgres://user:s3cret@127.0.0.1:{}/db?connect_timeout=2", "psycopg"),
    ],
)
def test_a_server_that_never_answers(url, needs):
    pytest.importorskip(needs, exc_type=ImportError)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = from_url(url.format(silent.getsockname()[1]))
        with pytest.raises(NotSentError, match=r"(?i)timeout") as caught:
            store.check()
    assert "s3cret" not in repr(store) + str(caught.value)


@posix_only
@on(*SHARED)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_store_survives_a_fork_in_mid_use(store):
    stop, mine = threading.Event(), new_row(key="parent")
    insert(store, mine)

    def use():
        while not stop.wait(0.001):
            assert read(store, mine.id) == [mine]

    def child(row):
        store.disconnect()
        insert(store, row)
        store.disconnect()

    with ThreadPoolExecutor(1) as pool:
        user = pool.submit(use)
        try:
            for number in range(50 if isinstance(store, SQLiteClaims) else 5):  # Its race is rare.
                row = new_row(key=str(number))
                process = multiprocessing.get_context("fork").Process(target=child, args=[row])
                process.start()
                process.join(PATIENCE)
                assert process.exitcode == 0 and read(store, row.id) == [row]
        finally:
            stop.set()
        user.result()


PASSWORDS = ["s3cret", "/s3cret=", "s3cret/x", "1/s3cret", "s3cret#x", "s3cret?", "x@s3cret[:"]


def test_a_redis_password_needs_no_escaping(redis, redis_server):
    redis.execute_command("ACL", "SETUSER", "u", "on", "~*", "+@all", *(f">{p}" for p in PASSWORDS))
    address = f"127.0.0.1:{redis_server.port}"
    for password in [*PASSWORDS, "s3cret%2Fx"]:
        store = RedisClaims(f"redis://u:{password}@{address}/0")
        store.check()
        assert repr(store) == f"RedisClaims('redis://{address}/0')"
    store = RedisClaims(f"redis://{address}?username=u&password=x@s3cret[:")
    store.check()
    assert repr(store) == f"RedisClaims('redis://{address}')"
    assert repr(RedisClaims("unix://:s3cret@/a/b.sock")) == "RedisClaims('unix:///a/b.sock')"
    assert repr(RedisClaims(partial(dict, password="s3cret"))) == "RedisClaims(dict)"


def test_a_postgres_password_needs_no_escaping(postgres, database):
    rules = postgres.folder / "data" / "pg_hba.conf"
    rules.write_text("host all guarded 127.0.0.1/32 password\n" + rules.read_text())
    postgres.execute("CREATE ROLE guarded SUPERUSER LOGIN; SELECT pg_reload_conf()")
    for password in PASSWORDS:
        postgres.execute(f"ALTER ROLE guarded PASSWORD '{password}'")
        store = PostgresClaims(postgres.url(database, f"guarded:{password}"))
        store.check()
        assert repr(store) == f"PostgresClaims('postgresql://127.0.0.1:{postgres.port}/{database}')"
    with pytest.raises(NotSentError, match="password authentication failed"):
        PostgresClaims(postgres.url(database, "guarded:wrong")).check()


def test_no_error_shows_a_password(redis_server, postgres):
    redis_url = f"redis://nobody:s3cret@127.0.0.1:{redis_server.port}"
    postgres_url = postgres.url(user="nobody:s3cret")
    bad = [redis_url.removeprefix("redis://"), redis_url.replace("redis:", "http:")]
    bad += [f"{scheme}://default:s3cret" for scheme in ("redis", "postgres", "sqlite", "memory")]
    bad += [f"{scheme}://:s3cret?a=b@127.0.0.1" for scheme in ("redis", "postgres")]
    bad += ["postgres://u:s3cret%zz@127.0.0.1", "host=127.0.0.1 password=s3cret", b"s3cret"]
    mistakes = [
        partial(make, url) for url in bad for make in (from_url, RedisClaims, PostgresClaims)
    ]
    mistakes += [partial(SQLiteClaims, redis_url), partial(RedisClaims, postgres_url)]
    for mistake in mistakes:
        with pytest.raises((TypeError, ValueError)) as caught:
            mistake()
        assert "s3cret" not in "".join(traceback.format_exception(caught.value, limit=0))
    for url in (redis_url, postgres_url):
        with pytest.raises(NotSentError) as caught:
            from_url(url).check()
        assert "s3cret" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1/jobs",
        "redis://127.0.0.1?timeout=5",
        "redis://127.0.0.1?socket_timeout=soon",
        "redis://127.0.0.1:port",
        "postgres://127.0.0.1:port/db",
        "postgres://127.0.0.1:99999/db",
        "postgres://127.0.0.1/db?timeout=5",
        "postgres://127.0.0.1/db?sslmode=yes",
        "mysql://127.0.0.1/db",
        "jobs.db",
        "",
    ],
)
def test_a_bad_url_is_refused_at_once(url):
    pytest.importorskip("redis" if "redis" in url else "psycopg", exc_type=ImportError)
    with pytest.raises(ValueError, match="write"):
        from_url(url)


@on("postgres")
@pytest.mark.parametrize("has_poll", [True, False])
def test_a_large_job_is_sent_with_or_without_poll(store, monkeypatch, has_poll):
    task, text = store.task("t")(nothing), "é" * 500_000
    store.check()
    if not has_poll:
        monkeypatch.delattr("select.poll", raising=False)
    assert task.get(task.schedule(0, text)).args == (text,)
