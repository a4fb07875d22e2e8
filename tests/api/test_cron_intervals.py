"""@every in whole days and weeks follows the local clock, and any other length is elapsed time."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

import tickwell
from tickwell.testing import VirtualExecutor

pytestmark = pytest.mark.one_form

BERLIN = ZoneInfo("Europe/Berlin")
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


def slots(length, count, tz=BERLIN, after=NEW_YEAR, **bounds):
    times = tickwell.cron_times(f"@every {length}", tz=tz, after=after, **bounds)
    return list(islice(times, count))


def shown(times):
    return [f"{time:%m-%d %H:%M%z}" for time in times]


@pytest.mark.parametrize("length", ["1d", "1 day", "day", "1.0d", "1d0h"])
def test_a_day_starts_at_local_midnight(length):
    assert {f"{slot:%T %Z}" for slot in slots(length, 365)} == {"00:00:00 CET", "00:00:00 CEST"}


@pytest.mark.parametrize("tz", ["Pacific/Auckland", "America/Los_Angeles"])
def test_days_count_from_the_first_of_1970(tz):
    found = slots("3d", 200, tz)
    assert {(slot.replace(tzinfo=None) - datetime(1970, 1, 1)) % (3 * DAY) for slot in found} == {
        timedelta(0)
    }


def test_every_other_monday_at_nine_all_year():
    start = datetime(2030, 1, 7, 8, 0, 0, 250, tzinfo=UTC)  # The job's zone decides, not this one.
    found = slots("2w", 26, start=start)
    assert found == [start.astimezone(BERLIN) + 14 * DAY * i for i in range(26)]
    assert {f"{slot:%a %H}" for slot in found} == {"Mon 09"}


@pytest.mark.parametrize(("length", "hours"), [("24h", 24), ("1.5d", 36), ("1d24h", 48)])
def test_other_lengths_ignore_the_clocks(length, hours):
    found = slots(length, 365)
    assert {b.timestamp() - a.timestamp() for a, b in pairwise(found)} == {hours * 3600}


def test_a_skipped_time_runs_when_the_gap_ends():
    found = slots("1d", 3, start=datetime(2030, 3, 30, 2, 30, tzinfo=BERLIN))
    assert shown(found) == ["03-30 02:30+0100", "03-31 03:00+0200", "04-01 02:30+0200"]


def test_a_repeated_time_runs_once():
    found = slots("1d", 3, start=datetime(2030, 10, 26, 2, 30, tzinfo=BERLIN))
    assert shown(found) == ["10-26 02:30+0200", "10-27 02:30+0200", "10-28 02:30+0100"]


def test_a_start_in_the_second_round_of_an_hour_is_a_slot():
    found = slots("1w", 2, start=datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN))
    assert shown(found) == ["10-27 02:30+0100", "11-03 02:30+0100"]


@pytest.mark.parametrize("tz", ["America/Havana", "Africa/Cairo", "America/Santiago"])
def test_a_day_with_no_midnight_or_two_is_as_for_daily(tz):
    daily = islice(tickwell.cron_times("@daily", tz=tz, after=NEW_YEAR), 365)
    assert shown(slots("1d", 365, tz)) == shown(daily)


def test_the_bounds_are_inclusive_and_reach_the_ends_of_time():
    start, tiny = NEW_YEAR + timedelta(days=1, microseconds=7), timedelta(microseconds=1)
    assert slots("1d", 9, start=start, end=start) == [start]
    assert slots("1d", 9, start=start, end=start + DAY) == [start, start + DAY]
    assert slots("1d", 9, start=start, end=start + DAY - tiny) == [start]
    assert slots("1d", 1, start=datetime.min.replace(tzinfo=UTC))
    assert slots("1d", 1, start=datetime.max.replace(tzinfo=UTC)) == []
    assert len(slots("5000w", 9, start=start)) == 3


@pytest.mark.parametrize("seed", range(20))
def test_a_late_run_is_for_the_latest_day_and_counts_the_others(seed):
    rng = random.Random(seed)
    length = f"{rng.randint(1, 9)}d"
    start = rng.choice([None, NEW_YEAR + rng.uniform(-30, 30) * DAY])
    asleep = rng.uniform(30, rng.choice([40, 400])) * DAY
    missed = slots(length, None, start=start, end=NEW_YEAR + asleep)
    ran = []
    with VirtualExecutor(start=NEW_YEAR) as executor:
        job = executor.schedule_cron(
            f"@every {length}",
            lambda: ran.append(tickwell.current_run().slot),
            tz=BERLIN,
            start=start,
        )
        executor.stall(asleep)
        executor.advance(0)
        job.cancel()
    assert (ran, job.skipped) == (missed[-1:], len(missed[1:]))
