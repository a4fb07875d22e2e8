"""A host that lacks the time zone of a stored task's cron job. All in virtual time."""

import io
import struct
import zoneinfo
from uuid import uuid4

import pytest
from support import nothing
from support.stores import on
from support.virtual_fleet import DAY, HOUR, MINUTE, SECOND, SLOT, App, Flaky

pytestmark = pytest.mark.one_form

# A zone file with no transitions, and one offset of zero.
TZIF = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4) + bytes(6) + b"MTC\0"


@pytest.fixture
def zone():
    """Its name is in no database, and is new, since a zone that has been found is cached."""
    yield zoneinfo.ZoneInfo.from_file(io.BytesIO(TZIF), key=f"Mars_{uuid4().hex}")
    zoneinfo.reset_tzpath()


def blocked(store, zone, count):
    """A process with `count` overdue jobs that it cannot run."""
    app = App(store)
    for number in range(count):
        app.task.schedule_cron("@hourly", tz=zone, key=number)
    return app.advance(HOUR)


@on("memory", "sqlite", "postgres", "redis")
def test_the_job_waits_for_a_process_that_has_the_zone(store, zone, tmp_path):
    app = blocked(store, zone, 30)
    app.task.schedule(0, key="behind")
    assert [run.key for run in app.advance().runs] == ["behind"]
    assert len(list(store.jobs(state="waiting"))) == 30 and app.task.get(0).history == ()
    assert f"unknown time zone '{zone.key}'" in str(app.errors[0].error)
    (tmp_path / zone.key).write_bytes(TZIF)
    zoneinfo.reset_tzpath([tmp_path])
    assert len(app.advance(MINUTE).advance().runs) == 31
    app.executor.shutdown()


def test_it_is_reported_once_a_minute_and_nothing_spins(zone):
    store = Flaky()
    app = blocked(store, zone, 30)
    app.advance().errors.clear()
    for _ in range(150):
        app.advance(SECOND)
    assert len(app.errors) == 2
    calls = store.calls
    app.advance(400 * DAY)
    assert store.calls - calls < 10


@pytest.mark.parametrize("count", [1, 9, 10, 1200])
def test_the_jobs_behind_cost_no_more_and_start_on_time(zone, count):
    store = Flaky()
    app = blocked(store, zone, count).advance()
    for _ in range(100):
        app.task.schedule(1)
    calls, rows = store.calls, store.rows_read
    assert len(app.advance(1).runs) == 100
    assert store.calls - calls <= 20 and store.rows_read - rows < 300


@pytest.mark.parametrize("gone", [1, 15, 30])
def test_no_job_is_hidden_when_others_take_those_rows_or_add_earlier_ones(zone, gone):
    store = Flaky()
    app, other = blocked(store, zone, 30).advance(), store.elsewhere().task("t")(nothing)
    for number in range(gone):
        other.cancel(number)
    other.schedule_at(app.now, key="behind")
    assert [run.key for run in app.advance(1).runs] == ["behind"]
    other.schedule_at(SLOT, key="ahead")
    assert [run.key for run in app.advance(1).runs] == ["behind", "ahead"]


def test_a_job_that_takes_the_very_place_of_such_a_row_is_found_in_a_minute(zone):
    store = Flaky()
    app, other = blocked(store, zone, 30).advance(), store.elsewhere().task("t")(nothing)
    other.cancel(0)
    other.schedule_at(SLOT, key="ahead")
    assert [run.key for run in app.advance(MINUTE).advance().runs] == ["ahead"]
