"""How zones are named, and the clock changes that have tripped other schedulers."""

import os
import pickle
import time
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from support import posix_only, run_script

import tickwell

pytestmark = pytest.mark.one_form


def first(expression, tz, after="2000-01-01T00:00Z", count=1):
    slots = tickwell.cron_times(expression, tz=tz, after=datetime.fromisoformat(after))
    return [slot.isoformat(timespec="minutes") for slot in islice(slots, count)]


@pytest.mark.parametrize(
    ("expression", "zone", "after", "slot"),
    [
        ("*/15 3 * * *", "Pacific/Chatham", "2027-04-04T03:30+13:45", "2027-04-04T03:00+12:45"),
        ("*/15 1 * * fri", "Africa/Cairo", "2027-04-28T00:00+02:00", "2027-04-30T01:00+03:00"),
        ("30 1 * * *", "America/New_York", "2026-11-01T01:10-05:00", "2026-11-02T01:30-05:00"),
        ("*/30 * * * *", "America/New_York", "2026-11-01T01:30-04:00", "2026-11-01T01:00-05:00"),
        ("10 30 2 * * *", "America/New_York", "2026-03-08T00:00-05:00", "2026-03-08T03:00-04:00"),
        ("@yearly", "Australia/Lord_Howe", "2026-01-01T00:00+11:00", "2027-01-01T00:00+11:00"),
    ],
)
def test_the_next_slot_across_a_clock_change(expression, zone, after, slot):
    assert first(expression, zone, after) == [slot]


def test_a_search_ends_when_every_match_falls_in_a_gap():
    assert first("* 2 * 3 sun#2", "America/New_York", "2026-01-01T00:00Z") == []


@pytest.mark.parametrize(
    "zone", ["america/new_york", " America / New York ", ZoneInfo("America/New_York")]
)
def test_zones_as_people_type_them(zone):
    assert first("@daily", zone) == ["2000-01-01T00:00-05:00"]


class Unhashable(tzinfo):
    """Like dateutil's zones. Its clocks go forward at 02:00 on 2000-01-02."""

    __hash__ = None

    def utcoffset(self, when):
        return timedelta(hours=1) + self.dst(when)

    def dst(self, when):
        return timedelta(hours=when.replace(tzinfo=None) >= datetime(2000, 1, 2, 2))


def test_any_tzinfo():
    assert first("30 2 * * *", Unhashable(), count=3) == [
        "2000-01-01T02:30+01:00",
        "2000-01-02T03:00+02:00",
        "2000-01-03T02:30+02:00",
    ]


def test_equal_zones_keep_their_own_names():
    for name in "CET", "WAT":
        zone = timezone(timedelta(hours=1), name)
        assert next(tickwell.cron_times("@daily", tz=zone)).tzname() == name


@pytest.mark.parametrize(
    ("zone", "hint"),
    [
        ("Berlin", "Europe/Berlin'[?]"),
        ("Europe/Berln", "Europe/Berlin"),
        ("Europe", "'Europe'"),
        ("../x", "IANA"),
        ("GMT+2", "IANA"),
        ("AEST", "IANA"),
        ("", "IANA"),
        ("a\x00b", "IANA"),
        ("__init__/x", "IANA"),
        pytest.param("x" * 5000, "IANA", id="long"),
        pytest.param("x/" * 5000 + "x", "IANA", id="deep"),
    ],
)
def test_an_unknown_zone(zone, hint):
    with pytest.raises(ValueError, match=hint) as caught:
        tickwell.cron_times("@daily", tz=zone)
    assert len(str(caught.value)) < 250


def test_a_zone_is_a_name_or_a_tzinfo():
    with pytest.raises(TypeError, match="'local' or a tzinfo, not None"):
        tickwell.cron_times("@daily", tz=None)


def test_with_no_zone_database():
    script = """
        import sys, tickwell
        sys.modules["tzdata"] = None
        next(tickwell.cron_times("@daily", tz="UTC"))
        tickwell.cron_times("@daily", tz="Europe/Berlin")
    """
    result = run_script(script, env=os.environ | {"PYTHONTZPATH": ""}, check=False)
    assert "'Europe/Berlin': this system has no zone database" in result.stderr
    assert "pip install tzdata" in result.stderr


@pytest.fixture
def set_tz(monkeypatch):
    def set_tz(value):
        monkeypatch.setenv("TZ", value)
        time.tzset()

    yield set_tz
    monkeypatch.undo()
    time.tzset()


@posix_only
@pytest.mark.parametrize("name", ["local", "localtime", " Local "])
@pytest.mark.parametrize(
    "value", ["America/Toronto", ":America/Toronto", "EST5EDT,M3.2.0,M11.1.0", "a path"]
)
def test_the_local_zone_follows_tz(set_tz, name, value):
    set_tz("JST-9")
    assert first("@daily", name) == ["2000-01-02T00:00+09:00"]
    if value == "a path":
        files = [Path(root, "America/Toronto") for root in zoneinfo.TZPATH]
        value = next((f":{file}" for file in files if file.exists()), "EST5EDT")
    set_tz(value)
    for expression in "30 1,2 * * *", "30 * * * *":
        for after in "2027-03-14T00:00Z", "2027-11-07T00:00Z":
            assert first(expression, name, after, 9) == first(
                expression, "America/Toronto", after, 9
            )
    slot = next(tickwell.cron_times("@daily", tz=name))
    assert pickle.loads(pickle.dumps(slot)) == slot


def test_the_local_zone_is_the_one_that_python_uses():
    slot = next(tickwell.cron_times("0 12 * * *", tz="local"))
    assert slot.astimezone(UTC).astimezone().hour == 12


@posix_only
def test_a_misspelt_tz_variable_is_not_taken_for_utc(set_tz):
    set_tz("Europe/Berln")
    with pytest.raises(ValueError, match=r"TZ environment variable.*Europe/Berlin"):
        tickwell.cron_times("@daily", tz="local")
