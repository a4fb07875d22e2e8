"""Stores that versions 0.1.0 and 0.2.0 wrote, in format 1. Those versions made the fixtures."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support import on_threads, posix_only, run_script
from support.stores import insert, new_row, on

import tickwell
from tickwell.claims import RedisClaims, from_url
from tickwell.testing import VirtualExecutor

pytestmark = [pytest.mark.one_form]
both = on("sqlite", "redis")

FIXTURES = Path(__file__).parent / "fixtures"
SLOT, DAY = datetime(2026, 1, 1, 2, 30, tzinfo=UTC), timedelta(days=1)
LAPSES = datetime(2026, 12, 31, 8, 9, 41, tzinfo=UTC)  # The leases last less than 1 s beyond it.
COMMON = {"nightly": True, "failed": False, "unfinished ü": None}
OUTCOMES = {
    "1": COMMON,
    "0.1.0": COMMON | {"{tag} a}b": True, "a\0b": False, "'; --\r\n": True},
    "0.2.0": COMMON
    | {"{tag} a}b": True, "a\0b\\": False, "\udc80": True}
    | {"leased": None, "leased {a}": None, "leased and finished": True},
}


@pytest.fixture
def old(url, path, request):
    """Fills the store from a fixture."""

    def load(version="0.2.0"):
        if url.startswith("sqlite"):
            shutil.copy(FIXTURES / f"claims-{version}.sqlite", path)
            return
        hashes = json.loads((FIXTURES / f"claims-{version}.redis.json").read_bytes())
        for key, fields in hashes.items():
            request.getfixturevalue("redis").hset(
                key.encode(errors="surrogatepass"), mapping=fields
            )

    return load


@pytest.fixture
def formats(url, path, request):
    """The numbers that an old release reads before each claim. It refuses any above 1."""

    def read():
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(path)) as db:
                return {db.execute("PRAGMA user_version").fetchone()[0]}
        redis = request.getfixturevalue("redis")
        return {int(redis.hget(key, "format")) for key in redis.scan_iter("tickwell:claims:*")}

    return read


def check_whole(store, version="0.2.0"):
    found = {job.name: store.last(job.name) for job in store.jobs()}
    assert found == {name: (SLOT, ok) for name, ok in OUTCOMES[version].items()}


def nightly(store, name, start, expression="30 2 * * *", **options):
    executor, slots = VirtualExecutor(start=start, error_handler=lambda run: None), []
    note = lambda: slots.append(tickwell.current_run().slot)  # noqa: E731
    executor.schedule_cron(expression, note, tz="UTC", claims=store, name=name, **options)
    return executor, slots


@both
@pytest.mark.parametrize("version", OUTCOMES)
def test_a_store_migrates_whole_and_repeats_no_slot(store, old, formats, version):
    old(version)
    assert formats() == {1}
    check_whole(store, version)
    assert formats() == {2}
    for name in OUTCOMES[version].keys() - {"leased", "leased {a}"}:
        executor, slots = nightly(store, name, SLOT + DAY / 2, catch_up=86_400)
        executor.advance(DAY)
        executor.shutdown()
        assert slots == [SLOT + DAY]


@both
@pytest.mark.parametrize("version", OUTCOMES)
def test_a_check_leaves_the_migration_to_first_use(store, old, formats, version):
    old(version)
    store.check()
    assert formats() == {1}
    check_whole(store, version)
    assert formats() == {2}


@on("sqlite")
def test_a_check_changes_no_byte_and_finds_what_would_stop_the_migration(store, old, path):
    old()
    before = path.read_bytes()
    store.check()
    assert path.read_bytes() == before
    with closing(sqlite3.connect(path)) as db:
        db.execute("DROP TABLE claims")
    with pytest.raises(ConnectionError, match="no such table: claims"):
        store.check()


@both
def test_a_job_catches_up_only_if_its_slot_is_of_its_schedule(store, old):
    old()
    runs = []
    for name, expression in [("nightly", "30 2 * * *"), ("failed", "0 3 * * *")]:
        executor, slots = nightly(store, name, SLOT + 2.5 * DAY, expression)
        executor.advance(0)
        executor.shutdown()
        runs.append(slots)
    assert runs == [[SLOT + 2 * DAY], []]


@both
@pytest.mark.parametrize("name", ["leased", "leased {a}"])
def test_a_lease_is_honoured_and_its_slot_is_run_again_when_it_lapses(store, old, name):
    old()
    executor, slots = nightly(store, name, LAPSES - timedelta(seconds=50), "30 2 1 1 *")
    executor.advance(50)
    assert slots == []
    executor.advance(30)
    executor.shutdown()
    assert slots == [SLOT]


@both
def test_stores_that_race_to_migrate_all_find_it_whole(url, old):
    old()
    on_threads(8, lambda _: check_whole(from_url(url)))


DOOMED = """
    import os, signal, sys
    from tickwell._stored import format1

    def migrated(*record, left=iter(range(4)), real=format1.migrated):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*record)

    format1.migrated = migrated
    from tickwell.claims import from_url
    list(from_url(sys.argv[1]).jobs())
"""


@both
@posix_only
def test_a_process_that_is_killed_half_way_loses_nothing(url, store, old, formats):
    old()
    assert run_script(DOOMED, url, check=False).returncode == -9
    assert formats() == ({1} if url.startswith("sqlite") else {1, 2})
    check_whole(store)
    assert formats() == {2}


@both
def test_a_job_that_was_forgotten_is_not_migrated_again(url, store, old):
    old()
    assert store.cancel("nightly")
    executor, slots = nightly(from_url(url), "nightly", SLOT + 2.5 * DAY)
    executor.advance(0)
    executor.shutdown()
    assert slots == [] and store.last("nightly") is None


def test_a_job_that_an_old_process_first_claims_later_is_taken_over_too(redis, redis_url):
    store = RedisClaims(redis_url)
    store.check()
    record = {"format": 1, "slot": int(SLOT.timestamp()) * 10**6}
    redis.hset("tickwell:claims:late", mapping=record)
    executor, slots = nightly(store, "late", SLOT - DAY / 2)
    executor.advance(2 * DAY)
    executor.shutdown()
    assert slots == [SLOT + DAY] and redis.hget("tickwell:claims:late", "format") == b"2"


def test_an_old_process_cannot_begin_a_job_that_has_a_row(redis, redis_url):
    insert(RedisClaims(redis_url), new_row("new", ""))
    assert redis.hgetall("tickwell:claims:new") == {b"format": b"2"}


@on("redis")
def test_a_store_with_a_prefix_leaves_format_1_alone(url, old, formats):
    old()
    insert(RedisClaims(url, prefix="shop"), new_row("nightly", ""))
    assert formats() == {1}
