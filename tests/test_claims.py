import asyncio
import concurrent.futures as cf
import json
import multiprocessing
import os
import pickle
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from support import PATIENCE, fail, free_port, nothing, on_threads, posix_only, running, until

import tickwell
from tickwell.claims import RedisClaims, SQLiteClaims
from tickwell.testing import VirtualExecutor

FIXTURES = Path(__file__).parent / "fixtures"
SLOT = datetime(2026, 1, 1, 2, 30, tzinfo=UTC)
DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    server = subprocess.Popen(
        command, cwd=tmp_path_factory.mktemp("redis"), stdout=subprocess.DEVNULL
    )

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        until(listening)
        yield f"redis://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def redis(redis_url):
    with pytest.importorskip("redis").Redis.from_url(redis_url) as client:
        client.flushall()
        yield client


@pytest.fixture
def path(tmp_path):
    return tmp_path / "claims.db"


@pytest.fixture(params=["sqlite", "redis"])
def store(request, path):
    if request.param == "sqlite":
        return SQLiteClaims(path)
    request.getfixturevalue("redis")
    return RedisClaims(request.getfixturevalue("redis_url"))


def nightly(store, fn, start=SLOT - DAY / 2, **options):
    executor = VirtualExecutor(start=start, error_handler=nothing)
    return executor, executor.schedule_cron(
        "30 2 * * *", fn, tz="UTC", claims=store, name="n", **options
    )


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
        assert db.execute("SELECT count(*) FROM claims").fetchone() == (1,)
    assert [redis.hlen(key) for key in redis.scan_iter()] == [2]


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


def test_a_locked_damaged_foreign_or_newer_file_fails_the_run(path):
    store = SQLiteClaims(path)
    store.last("n")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert_fails_unrun(store, "locked")
        db.execute("ROLLBACK")
        db.execute("PRAGMA user_version = 2")
        assert_fails_unrun(store, "upgrade tickwell")
        db.execute("PRAGMA application_id = 0")
        assert_fails_unrun(store, "another database")
    path.write_bytes(b"garbage" * 1000)
    assert_fails_unrun(store, "not a database")


def test_a_down_silent_damaged_or_newer_redis_fails_the_run(redis, redis_url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = RedisClaims(f"redis://user:secret@127.0.0.1:{silent.getsockname()[1]}")
        assert_fails_unrun(store, "Timeout")
    assert_fails_unrun(store, "connecting")
    assert "secret" not in repr(store)
    redis.hset("tickwell:claims:n", mapping={"format": 1, "slot": "x"})
    assert_fails_unrun(RedisClaims(redis_url), "damaged")
    redis.hset("tickwell:claims:n", "format", 2)
    assert_fails_unrun(RedisClaims(redis_url), "upgrade tickwell")


def test_format_1_still_opens(store, path, request):
    if isinstance(store, SQLiteClaims):
        shutil.copy(FIXTURES / "claims-1.sqlite", path)
    else:
        for key, fields in json.loads((FIXTURES / "claims-1.redis.json").read_bytes()).items():
            request.getfixturevalue("redis").hset(key, mapping=fields)
    for name, ok in [("nightly", True), ("failed", False), ("unfinished ü", None)]:
        assert store.last(name) == (SLOT, ok)
        assert not store.claim(name, SLOT) and store.claim(name, SLOT + DAY)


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
