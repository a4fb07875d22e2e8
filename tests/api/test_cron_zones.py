"""How zones are named, and the clock changes that have tripped other schedulers."""

import os
import pickle
import re
import time
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from support import posix_only, run_script

import tickwell
from tickwell._cron.cron import Cron

pytestmark = pytest.mark.one_form


def first(expression, tz, after="2000-01-01T00:00Z", count=1):
    slots = tickwell.cron_times(expression, tz=tz, after=datetime.fromisoformat(after))
    return [slot.isoformat(timespec="minutes") for slot in islice(slots, count)]


def refusal(zone):
    with pytest.raises(ValueError) as caught:
        tickwell.cron_times("@daily", tz=zone)
    return str(caught.value)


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
        ("Berlin", "mean 'Europe/Berlin'[?]"),
        ("Europe/Berln", "mean 'Europe/Berlin'[?]"),
        ("Eurpoe/Berlin", "mean 'Europe/Berlin'[?]"),
        ("Europe\\Berlin", "mean 'Europe/Berlin'[?]"),
        ("America/New-York", "mean 'America/New_York'[?]"),
        ("America/NewYork", "mean 'America/New_York'[?]"),
        ("Asia/Kolkatta", "mean 'Asia/Kolkata'[?]"),
        ("Europe", "'Europe'"),
        ("../x", "IANA"),
        ("UTC+99", "IANA"),
        ("", "IANA"),
        ("a\x00b", "IANA"),
        ("__init__/x", "IANA"),
        ("W. Europe Standard Time", "Windows.*IANA"),
        ("(UTC+01:00) Amsterdam, Berlin", "Windows.*IANA"),
        pytest.param("x" * 255, "unknown", id="longest"),
        pytest.param("x" * 256, "the limit is 255", id="too long"),
        pytest.param("x/" * 127 + "x", "IANA", id="deep"),
    ],
)
def test_an_unknown_zone(zone, hint):
    assert re.search(hint, message := refusal(zone)) and len(message) < 300


@pytest.mark.parametrize(
    "place",
    [
        *("Asia/Mumbai", "Asia/Delhi", "Asia/Ajman", "Asia/Orsk", "Asia/Bali", "Europe/Cordoba"),
        *("America/San_Diego", "America/Monterey", "America/Salem", "America/Austin"),
        *("AEST", "IST", "East", "West", "Eastern Standard Time", "China Standard Time"),
    ],
)
def test_no_zone_is_suggested_because_it_looks_alike(place):
    assert not re.search(r"'\w+/", refusal(place).partition(": ")[2])


@pytest.mark.parametrize(
    ("typed", "offset"),
    [
        ("UTC+2", "+02:00"),
        ("gmt + 2", "+02:00"),
        ("GMT-5", "-05:00"),
        ("UTC\u221208:00", "-08:00"),
        ("+0100", "+01:00"),
        ("UTC+00:00", "+00:00"),
        ("UTC+5:30", "+05:30"),
        ("-03:30", "-03:30"),
        ("UTC-13", "-13:00"),
    ],
)
def test_advice_on_an_offset_leads_to_that_offset(typed, offset):
    advised = re.search(r"all year, (?:use|pass) ('.+'|timezone.+)", refusal(typed))[1]
    zone = eval(advised, {"timezone": timezone, "timedelta": timedelta})
    assert first("@daily", zone)[0].endswith(offset)


@pytest.mark.parametrize(
    ("name", "summer", "fixed"),
    [("EST", "America/New_York", "America/Panama"), ("MST", "America/Denver", "America/Phoenix")],
)
def test_a_zone_that_only_seems_to_have_summer_time_is_refused(name, summer, fixed):
    for zone in name, f" {name.lower()} ", ZoneInfo(name):
        assert f"use {summer!r}, or {fixed!r} if" in refusal(zone)
    slot = next(tickwell.cron_times("@daily", tz=fixed, after=datetime(2030, 7, 1, tzinfo=UTC)))
    assert slot.tzname() == name


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (" europe/berlin", "Europe/Berlin"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (UTC, "UTC"),
        ("utc", "UTC"),
        (timezone(timedelta(hours=1), "CET"), None),
        (Unhashable(), None),
    ],
)
def test_the_name_that_another_process_finds_a_zone_by(zone, name):
    assert Cron("@daily", zone).zone_name == name


def test_a_pytz_zone_keeps_its_summer_time_after_2037():
    zone = pytest.importorskip("pytz").timezone("Europe/Berlin")
    assert first("@daily", zone, "2040-07-01T00:00Z") == ["2040-07-02T00:00+02:00"]


def test_a_pytz_zone_needs_no_zone_database():
    pytest.importorskip("pytz")
    script = """
        import datetime, itertools, sys, pytz, tickwell
        sys.modules["tzdata"] = None
        after = datetime.datetime(2030, 3, 30, tzinfo=datetime.UTC)
        slots = tickwell.cron_times("30 2 * * *", tz=pytz.timezone("Europe/Berlin"), after=after)
        print(*(f"{slot:%H:%M%z}" for slot in itertools.islice(slots, 3)))
    """
    result = run_script(script, env=os.environ | {"PYTHONTZPATH": ""})
    assert result.stdout == "02:30+0100 03:00+0200 02:30+0200\n"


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
