"""Checks slots against an oracle that walks real instants, minute by minute."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice, pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest
from cronsim import CronSim

import tickwell
from tickwell.testing import VirtualExecutor

pytestmark = pytest.mark.one_form

MINUTE, HOUR, DAY = 60, 3600, 86_400
ZONES = sorted(available_timezones() - {"localtime"})
ODD_ZONES = [
    "Africa/Cairo",  # a day with no midnight
    "Africa/Casablanca",  # changes that follow the moon
    "America/Havana",  # a day with two midnights
    "America/Nuuk",  # a gap that ends at midnight
    "America/Santiago",  # a change back to the day before
    "America/St_Johns",  # an offset of three and a half hours
    "Antarctica/Casey",  # changes of three hours, at a minute past
    "Antarctica/Troll",  # changes of two hours
    "Australia/Lord_Howe",  # changes of half an hour
    "Europe/Dublin",  # negative summer time
    "Pacific/Chatham",  # changes at a quarter to
]


def offset(zone, instant):
    return int(datetime.fromtimestamp(instant, zone).utcoffset().total_seconds())


def clock_changes(zone, first_year=2020, last_year=2035):
    """The first minute after each change."""
    start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (first_year, last_year + 1))
    days = range(int(start.timestamp()), int(end.timestamp()) + 1, DAY)
    for (day, before), (_, after) in pairwise((day, offset(zone, day)) for day in days):
        if before != after:
            minutes = range(day, day + DAY + 1, MINUTE)
            yield next(minute for minute in minutes if offset(zone, minute) != before)


@cache
def values(field, size):
    if field.startswith("*"):
        return set(range(0, size, int(field[2:] or 1)))
    ranges = [[int(number) for number in term.split("-")] for term in field.split(",")]
    return {value for ends in ranges for value in range(ends[0], ends[-1] + 1)}


def walk(zone, start, end):
    """Each minute, with its local time and the local times that it is the first to reach."""
    steps = []
    reached = start + offset(zone, start)
    for instant in range(start + MINUTE, end + 1, MINUTE):
        local = instant + offset(zone, instant)
        steps.append((instant, [local], range(reached + MINUTE, local + 1, MINUTE)))
        reached = max(reached, local)
    return steps


def oracle(expression, steps):
    minute, hour, _, _, weekday = expression.split()
    minutes, hours, weekdays = values(minute, 60), values(hour, 24), values(weekday, 7)
    fixed = "*" not in minute + hour
    slots = {
        instant
        for instant, shown, newly_reached in steps
        for local in (newly_reached if fixed else shown)
        if local // MINUTE % 60 in minutes
        and local // HOUR % 24 in hours
        and (local // DAY + 4) % 7 in weekdays
    }
    return sorted(slots)


def expressions(zone, change, rng):
    """Some that touch the times on each side of the change, and some at random."""
    yield from ["*/15 * * * *", "0 0 * * *", "0,15,30,45 0-23 * * *"]
    for shift in offset(zone, change - 1), offset(zone, change):
        local = datetime.fromtimestamp(change + shift, UTC)
        near = local + timedelta(minutes=rng.randrange(-70, 70))
        yield f"{local.minute} {local.hour} * * *"
        yield f"{near.minute} {near.hour} * * *"
        yield f"* {near.hour} * * *"
        yield f"*/15 {local.hour} * * {local.isoweekday() % 7}"
    yield f"{rng.randrange(60)} */{rng.randint(1, 5)} * * *"


def utc(instant):
    return datetime.fromtimestamp(instant, UTC)


def check(zone, change, rng):
    reach = 6 * HOUR + abs(offset(zone, change) - offset(zone, change - 1))
    start, end = change - reach, change + reach
    steps = walk(zone, start, end)
    for expression in expressions(zone, change, rng):
        case = f"{expression} in {zone} around {utc(change)}"
        expected = oracle(expression, steps)
        nearby = [change + rng.randrange(-2 * HOUR, 2 * HOUR) for _ in range(4)]
        for after in start, change - 1, change, *nearby:
            slots = tickwell.cron_times(expression, tz=zone, after=utc(after), end=utc(end))
            limit = None if after == start else 2
            found = [slot.timestamp() for slot in islice(slots, limit)]
            assert found == [slot for slot in expected if slot > after][:limit], (case, after)

        asleep, awake = sorted(rng.sample([start, change - 1, change, *nearby, end], 2))
        missed = [slot for slot in expected if asleep < slot <= awake]
        assert late_run(expression, zone, asleep, awake) == (missed[-1:], len(missed[1:])), case


def late_run(expression, zone, asleep, awake):
    ran = []
    with VirtualExecutor(start=utc(asleep)) as executor:
        job = executor.schedule_cron(
            expression, lambda: ran.append(tickwell.current_run().slot.timestamp()), tz=zone
        )
        executor.stall(awake - asleep)
        executor.advance(0)
        job.cancel()
    return ran, job.skipped


@pytest.mark.parametrize("name", ODD_ZONES + random.Random(0).sample(ZONES, min(len(ZONES), 40)))
def test_a_sample_of_clock_changes(name):
    zone, rng = ZoneInfo(name), random.Random(name)
    changes = list(clock_changes(zone))
    first = rng.randrange(max(len(changes) - 3, 1))
    for change in changes[first : first + 4] or [rng.randrange(27_000_000, 34_000_000) * MINUTE]:
        check(zone, change, rng)


@pytest.mark.stress
@pytest.mark.parametrize("name", ZONES)
def test_every_clock_change(name):
    zone, rng = ZoneInfo(name), random.Random(name)
    for change in clock_changes(zone):
        check(zone, change, rng)


@pytest.mark.parametrize(
    ("name", "year"),
    [
        ("Pacific/Apia", 2011),  # it left out 30 December
        ("Pacific/Kwajalein", 1969),  # it went back 23 hours
        ("America/Boa_Vista", 2000),  # its summer time lasted a week
    ],
)
def test_the_oddest_changes_of_the_past(name, year):
    changes = list(clock_changes(ZoneInfo(name), year, year))
    assert changes
    for change in changes:
        check(ZoneInfo(name), change, random.Random(0))


@pytest.mark.parametrize(
    "days",
    ["L * *", "LW * *", "* * 5L", "* 2 mon#5", "29 2 *", "31 * *", "13 * fri", "*/2 1,7 sun"],
)
@pytest.mark.parametrize("times", ["0 0", "59 23", "*/25 7,50 3-23/10"])
def test_dates_and_seconds_agree_with_cronsim(times, days):
    after = datetime(2023, 12, 31, 23, 7, 25, tzinfo=UTC)
    slots = tickwell.cron_times(f"{times} {days}", tz="UTC", after=after)
    count = 5 if "#5" in days else 50
    assert list(islice(slots, count)) == list(islice(CronSim(f"{times} {days}", after), count))
