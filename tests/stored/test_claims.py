import asyncio
import concurrent.futures as cf
import multiprocessing
import os
import pickle
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing
from datetime import timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from support import PATIENCE, fail, nothing, on_threads, posix_only, running
from support.stores import DAY, SLOT, locked, nightly, redis_server

import tickwell
from tickwell.claims import RedisClaims, SQLiteClaims


def test_a_slot_is_claimed_once(store):
    assert store.last("n") is None
    assert sum(on_threads(8, lambda _: store.claim("n", SLOT))) == 1
    assert not pickle.loads(pickle.dumps(store)).claim("n", SLOT.astimezone(ZoneInfo("Asia/Tokyo")))
    assert store.last("n") == (SLOT, None)
    store.finish("n", SLOT, False)
    assert store.last("n") == (SLOT, False)
    assert store.claim("n", SLOT + DAY) and not store.claim("n", SLOT - DAY)
    store.finish("n", SLOT, True)
    assert store.last("n") == (SLOT + DAY, None)


def test_any_name_is_plain_text(store):
    names = [
        "a",
        "A",
        "a ",
        "a\0b",
        "a\0c",
        "'; DROP TABLE claims;--",
        "*",
        "{a}:\r\n",
        "a}b",
        "{}",
        "1",
        "1.0",
        "é",
        "\udc80",
    ]
    assert all(store.claim(name, SLOT + i * DAY) for i, name in reversed(list(enumerate(names))))
    assert [store.last(name)[0] for name in names] == [SLOT + i * DAY for i in range(len(names))]


def test_the_stores_do_not_grow(path, redis, redis_url):
    for store in (SQLiteClaims(path), RedisClaims(redis_url)):
        for day in range(100):
            assert store.claim("n", SLOT + day * DAY)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM claims, holders").fetchone() == (1,)
    assert [redis.hlen(key) for key in redis.scan_iter()] == [2, 2]


def test_a_lost_claim_is_skipped_and_the_outcome_is_recorded(store):
    outcomes = iter([nothing, lambda: fail(KeyError())])
    (a, winner), (b, loser) = (
        nightly(store, lambda: next(outcomes)()),
        nightly(store, nothing, times=1),
    )
    for day, ok in enumerate([True, False]):
        a.advance(DAY)
        b.advance(DAY)
        assert store.last("n") == (SLOT + day * DAY, ok)
    assert (winner.runs, loser.runs, loser.skipped, loser.done()) == (2, 0, 2, False)
    assert b.stats() == (1, 0, 0, 0, 0)


@pytest.mark.parametrize(("late", "runs"), [(0, 1), (3600, 1), (3601, 0)])
def test_catch_up(store, late, runs):
    counts = []
    for _ in range(2):
        executor, job = nightly(store, nothing, SLOT + timedelta(seconds=late), catch_up=3600)
        executor.advance(0)
        counts.append(job.runs)
        assert job.next_time == SLOT + DAY
    assert counts == [runs, 0]


def test_bad_options(virtual, path):
    for options, message in [
        ({"claims": SQLiteClaims(path)}, "needs a name"),
        ({"catch_up": 60}, "needs claims"),
        ({"claims": str(path), "name": "n"}, "must be a store"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            virtual.schedule_cron("@daily", nothing, tz="UTC", **options)
    for bad, message in [
        (":memory:", "path of a file"),
        ("sqlite:///claims.db", "is a URL"),
        (path / "x", "no folder"),
        (path.parent, "is a folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            SQLiteClaims(bad)


def assert_fails_unrun(store, message):
    ran = []
    executor, job = nightly(store, lambda: ran.append(1))
    executor.advance(DAY)
    assert (ran, job.failures, job.done()) == ([], 1, False)
    assert message in str(job.last_error)


@pytest.mark.one_form
def test_a_locked_file_fails_the_run(path):
    with locked(path):
        assert_fails_unrun(SQLiteClaims(path), "locked")


def test_a_damaged_foreign_or_newer_file_fails_the_run(path):
    store = SQLiteClaims(path)
    store.last("n")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA user_version = 2")
        assert_fails_unrun(store, "upgrade tickwell")
        db.execute("PRAGMA application_id = 0")
        assert_fails_unrun(store, "another database")
    path.write_bytes(b"garbage" * 1000)
    assert_fails_unrun(store, "not a database")


def test_a_down_silent_damaged_or_newer_redis_fails_the_run(redis, redis_url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        store = RedisClaims(f"redis://user:secret@127.0.0.1:{port}?socket_timeout=0.1")
        assert_fails_unrun(store, "Timeout")
    assert_fails_unrun(store, "connecting")
    assert "secret" not in repr(store)
    redis.hset("tickwell:claims:n", mapping={"format": 1, "slot": "x"})
    assert_fails_unrun(RedisClaims(redis_url), "damaged")
    redis.hset("tickwell:claims:n", "format", 2)
    assert_fails_unrun(RedisClaims(redis_url), "upgrade tickwell")


def test_a_locked_file_does_not_slow_another(path, monkeypatch):
    stuck, other = SQLiteClaims(path), SQLiteClaims(path.with_name("other.db"))
    connect, inside, leave = sqlite3.connect, threading.Event(), threading.Event()

    def slow_connect(file, **options):
        if file == path:
            inside.set()
            assert leave.wait(PATIENCE)
        return connect(file, **options)

    with cf.ThreadPoolExecutor(64) as pool:
        with locked(path):
            monkeypatch.setattr(sqlite3, "connect", slow_connect)
            waiting = [pool.submit(stuck.claim, "n", SLOT) for _ in range(64)]
            assert inside.wait(PATIENCE) and other.claim("n", SLOT)
            assert not any(claim.done() for claim in waiting)
        leave.set()
        assert sum(claim.result() for claim in waiting) == 1


@pytest.mark.parametrize("silently", [False, True])
def test_a_stale_connection_loses_no_run(proxy, silently):
    store = RedisClaims(proxy.url + "?socket_timeout=1" * silently)
    executor, job = nightly(store, nothing)
    for _ in range(1 if silently else 4):
        on_threads(4, lambda _: store.last("n"))
        proxy.forget_connections(silently=silently)
        executor.advance(DAY)
    assert (job.runs, job.failures, job.skipped) == (1 if silently else 4, 0, 0)


def test_a_claim_whose_reply_is_lost_still_wins(proxy):
    store = RedisClaims(proxy.url)
    proxy.writes_unanswered = 1
    assert store.claim("n", SLOT) and proxy.writes_unanswered == 0
    assert not store.claim("n", SLOT)


def connect(port, calls=None, **options):
    from redis import Redis

    if calls:
        with open(calls, "a") as file:
            print(os.getpid(), file=file)
    return Redis("127.0.0.1", port, **options)


@pytest.mark.parametrize("decode_responses", [False, True])
def test_a_client_function_is_called_once_in_each_process(
    redis, redis_port, tmp_path, decode_responses
):
    calls = tmp_path / "calls"
    store = RedisClaims(partial(connect, redis_port, calls, decode_responses=decode_responses))
    assert not calls.exists()
    assert sum(on_threads(8, lambda _: store.claim("n", SLOT))) == 1
    with cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        won = [pool.submit(store.claim, "n", SLOT + day * DAY).result() for day in range(3)]
    assert won == [False, True, True] and store.last("n") == (SLOT + 2 * DAY, None)
    callers = calls.read_text().split()
    assert len(callers) == len(set(callers)) == 2


def test_a_bad_client_function():
    redis = pytest.importorskip("redis.asyncio")
    with pytest.raises(TypeError, match="top level of a module"):
        RedisClaims(lambda: None)
    for function in (dict, redis.Redis):
        with pytest.raises(TypeError, match="must return a blocking client"):
            RedisClaims(function).last("n")


PASSWORDS = ["s3cret", "/s3cret=", "s3cret/x", "1/s3cret", "s3cret#x", "s3cret?", "x@s3cret[:"]


def test_a_password_needs_no_escaping_and_is_not_shown(redis, redis_port):
    redis.execute_command("ACL", "SETUSER", "u", "on", "~*", "+@all", *(f">{p}" for p in PASSWORDS))
    for password in [*PASSWORDS, "s3cret%2Fx"]:
        store = RedisClaims(f"redis://u:{password}@127.0.0.1:{redis_port}/0")
        assert repr(store) == f"RedisClaims('redis://127.0.0.1:{redis_port}/0')"
        assert store.last("n") is None
    store = RedisClaims(f"redis://127.0.0.1:{redis_port}?username=u&password=x@s3cret[:")
    assert "s3cret" not in repr(store) and store.last("n") is None
    assert repr(RedisClaims("unix://:s3cret@/a/b.sock")) == "RedisClaims('unix:///a/b.sock')"
    assert repr(RedisClaims(partial(connect, 1, password="s3cret"))) == "RedisClaims(connect)"


def test_no_error_shows_a_password(virtual, redis_port, tmp_path):
    url = f"redis://nobody:s3cret@127.0.0.1:{redis_port}"
    no_login = 'rename-command AUTH ""\nrename-command HELLO ""'
    with redis_server(tmp_path, settings=no_login) as (port, _):
        for mistake in [
            partial(RedisClaims, url.removeprefix("redis://")),
            partial(RedisClaims, url.replace("redis:", "http:")),
            partial(RedisClaims, "redis://default:s3cret"),
            partial(RedisClaims, "redis://:s3cret?a=b@127.0.0.1"),
            partial(RedisClaims, url.encode()),
            partial(RedisClaims, connect(redis_port, password="s3cret")),
            partial(SQLiteClaims, url),
            partial(RedisClaims(url).last, "n"),
            partial(RedisClaims(f"redis://:s3cret@127.0.0.1:{port}").last, "n"),
            partial(virtual.schedule_cron, "@daily", nothing, tz="UTC", name="n", claims=url),
        ]:
            with pytest.raises(Exception) as caught:
                mistake()
            assert "s3cret" not in "".join(traceback.format_exception(caught.value, limit=0))


RACER = """
import os, pickle, sys, time, tickwell
from datetime import UTC, datetime
from tickwell.testing import VirtualExecutor

store, role = pickle.loads(bytes.fromhex(sys.argv[1])), sys.argv[2]

def job():
    print("ran", tickwell.current_run().slot.day, flush=True)
    if role == "doomed":
        time.sleep(600)

executor = VirtualExecutor(start=datetime(2026, 1, 1, tzinfo=UTC))
executor.schedule_cron("30 2 * * *", job, tz="UTC", claims=store, name="n")
for _ in sys.stdin:
    time.sleep(0.2 if role == "late" else 0)
    executor.advance(86_400)
    print("done", flush=True)
"""


@pytest.mark.one_form
def test_four_processes_race_for_each_slot(store):
    def start(role):
        command = [sys.executable, "-c", RACER, pickle.dumps(store).hex(), role]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )

    def race(racers):
        for racer in racers:
            racer.stdin.write("go\n")
        return [line for racer in racers for line in iter(racer.stdout.readline, "done\n")]

    with start("doomed") as doomed, start("late") as a, start("") as b, start("") as c:
        try:
            doomed.stdin.write("go\n")
            assert doomed.stdout.readline() == "ran 1\n"
        finally:
            doomed.kill()
        assert race([a, b, c]) == [] and store.last("n") == (SLOT, None)
        with start("") as d:  # its replacement
            assert race([d]) == []
            assert [race([a, b, c, d]) for _ in range(8)] == [
                [f"ran {day}\n"] for day in range(2, 10)
            ]


@posix_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_store_survives_a_fork_in_mid_use(store):
    stop = threading.Event()

    def use():
        while not stop.wait(0.002):
            store.last("parent")

    with cf.ThreadPoolExecutor(1) as pool:
        user = pool.submit(use)
        try:
            for day in range(10):
                child = multiprocessing.get_context("fork").Process(
                    target=store.claim, args=("n", SLOT + day * DAY)
                )
                child.start()
                child.join(PATIENCE)
                assert child.exitcode == 0 and store.last("n") == (SLOT + day * DAY, None)
        finally:
            stop.set()
        user.result()


class Spy:
    """A store that notes where it is called."""

    def __init__(self, folder):
        self.folder = folder

    def claim(self, name, slot):
        on_asyncio = asyncio._get_running_loop() is not None
        with open(self.folder / "calls", "a") as calls:
            print(os.getpid(), on_asyncio, file=calls)
        return True

    def finish(self, name, slot, ok):
        self.claim(name, slot)

    last = nothing


def spied(executor, folder, fn, *args, **job):
    options = {"tz": "UTC", "claims": Spy(folder), "name": "n", "catch_up": 60, "times": 1}
    future = executor.schedule_cron("* * * * *", fn, *args, **options, **job)
    future.result(PATIENCE)
    assert future.failures == 0
    return [line.split() for line in (folder / "calls").read_text().splitlines()]


def test_the_claim_is_made_where_the_job_runs(threaded, tmp_path):
    with cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(os.getpid).result()
        assert spied(threaded, tmp_path, nothing, run_on=pool) == [[str(pid), "False"]] * 2


@pytest.mark.parametrize("fn", [asyncio.sleep, time.sleep])
@pytest.mark.parametrize("through_run_on", [False, True])
def test_no_store_call_blocks_an_asyncio_loop(threaded, tmp_path, fn, through_run_on):
    with running("asyncio") as host:
        executor, job = (threaded, {"run_on": host}) if through_run_on else (host, {})
        assert [on_asyncio for _, on_asyncio in spied(executor, tmp_path, fn, 0, **job)] == [
            "False"
        ] * 2


def test_the_package_reaches_its_stores():
    assert tickwell.claims.SQLiteClaims is SQLiteClaims
