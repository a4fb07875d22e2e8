"""What the reader of cron expressions takes, and what it says about the rest."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from cronsim import CronSim
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import nothing, posix_only, run_script

import tickwell
from tickwell._cron.cron import Cron

pytestmark = pytest.mark.one_form

START = datetime(2000, 1, 1, tzinfo=UTC)


def slots(expression, count=20, tz="UTC", after=START, **bounds):
    return list(islice(tickwell.cron_times(expression, tz=tz, after=after, **bounds), count))


def refusal(expression):
    with pytest.raises(ValueError, match=r"^bad cron expression") as caught:
        tickwell.cron_times(expression, tz="UTC")
    return str(caught.value)


def test_days_as_debian_reads_them():
    assert [slot.day for slot in slots("0 9 * * 0", 1)] == [2]
    assert [slot.day for slot in slots("0 9 13 * fri", 3)] == [7, 13, 14]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" 0\t9  *  * \t7 \n", "0 9 * * 0"),
        ("0\xa09 * * *\r\n", "0 9 * * *"),
        ("0 9 * JaN Mon-FRI", "0 9 * 1 1-5"),
        ("0 9 * March Saturday-Sunday", "0 9 * 3 0,6"),
        ("\ufeff0 9\u200b * * * \u200b", "0 9 * * *"),
        ("0 9 * Sept Tues,Thurs", "0 9 * 9 2,4"),
        ("0 9 * * sun-sun", "0 9 * * 0"),
        ("00 09 * * *", "0 0 9 * * *"),
        (" @Daily ", "0 0 * * *"),
        ("@annually", "0 0 1 1 *"),
        ("@every 15s", "*/15 * * * * *"),
        ("@every 1h30m", "@every 90m"),
        (" @Every\t1 h  30 m ", "@every 90m"),
        ("@EVERY 1H30M", "@every 5400s"),
        ("@every 1w1d", "@every 192h"),
        ("@every 1.5h", "@every 90m"),
        ("@every .5 Hrs", "@every 30m"),
        ("@every 0.1h", "@every 360s"),
        ("@every 30min", "@every 30m"),
        ("@EVERY 30 MINS", "@every 30m"),
        ("@every 2 hours", "@every 120m"),
        ("@every 1 hour, 30 minutes and 5 seconds", "@every 5405s"),
        ("@every hour", "@hourly"),
        ("@every 2 Weeks", "@every 14d"),
        ("0 2 * * * # nightly", "0 2 * * *"),
        ("0 2 * * *\t#1 priority, see #2\r\n", "0 2 * * *"),
        ("0 9 * * mon#2 # the second Monday", "0 9 * * 1#2"),
        ("0 9 * * mon # 2 reports", "0 9 * * 1"),
        ("# nightly\n0 2 * * *", "0 2 * * *"),
        ("@daily # 1 backup", "0 0 * * *"),
        ("@every 2h # Sync", "0 */2 * * *"),
        ("0 9 * * 2/2", "0 9 * * tue,thu,sat"),
        ("0 9 * * mon-fri/2", "0 9 * * mon,wed,fri"),
    ],
)
def test_expressions_as_people_paste_them(typed, meant):
    assert slots(typed) == slots(meant)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("61 * * * *", "bad minute '61'"),
        ("0 24 * * *", "bad hour '24'"),
        ("0 0 * * funday", "bad day-of-week 'funday'"),
        ("0 0 * * 5L/2", "bad day-of-week"),
        ("*/0 * * * *", "bad minute"),
        ("* * *", "3 field"),
        ("", "0 field"),
        ("0 9, 17 * * *", "cannot have spaces"),
        ("0 9 * * mon, tue", "cannot have spaces"),
        ("0 9 * * 1\u20135", "plain hyphen"),
        ("0 9 * * mon and fri", "cannot have spaces"),
        ("0 9 * * mon - fri", "one hyphen"),
        ("0 0 9 * * 1 to 5", "one hyphen"),
        ("0 9 * * Mon..Fri", "one hyphen"),
        ("* /5 * * * *", "step cannot have spaces"),
        ("0 2 ***", "space between fields"),
        (r"0 2 \* \* \*", "backslashes"),
        ("# 0 2 * * *", "comment"),
        ("daily", "starts with @"),
        ("every 5m", "starts with @"),
        ("02:30", "minute first"),
        ("0 2 * * * UTC", "time zone"),
        ("@daily America/Port-au-Prince", "time zone"),
        ("0 2 * * * ls -l ../logs", "looks like a command"),
        ("0 22-2 * * *", "runs upwards"),
        ("0 0 9 * * fri-mon", "': bad day-of-week 'fri-mon'"),
        ("0 9 * * * 2027", "year"),
        ("CRON_TZ=UTC 0 2 * * *", "tz="),
        ("0 2 * * *# nightly", "space before the #"),
        ("0 9 * * mon #2", "write mon#2 with no space"),
        ("0 9 * * Monday # 2", "write Mon#2 with no space"),
        ("0 9 * * mon#L", "bad day-of-week"),
        ("0 2 * * * # nightly\n0 3 * * *", "10 field"),
        ("0 0 L/2 * *", "takes no step"),
        ("0 2 * * * /usr/bin/backup", "'/usr/bin/backup' looks like a command"),
        ("0 2 * * * monitor.sh", "looks like a command"),
        ("0 2 * * * rm *", "looks like a command"),
        ("0 2 * * * root run-parts --report x", "'root run-parts --report x' looks like a command"),
        ("@daily backup.sh", "looks like a command"),
        ('"0 2 * * *"', "quotes"),
        ("'@daily'", "quotes"),
        ("\u201c0 2 * * *\u201d", "quotes"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 */20 * mon#5", "never comes"),
        ("@reboot", "submit"),
        ("@fortnightly", "@weekly"),
        ("@every", "'@every 90s'"),
        ("@every 90", "with units"),
        ("@every 1,5h", "decimals or thousands"),
        ("@every 1.5s", "whole seconds"),
        ("@every -5m", "positive numbers"),
        ("@every monday", "use cron fields"),
        ("@every 1d at 9am", "start="),
        ("@every 2 months", "unknown unit 'months'"),
        ("@every 0s", "more than 0"),
        ("@every 99999w", "100 years"),
        ("@every 1y", "unknown unit 'y'"),
        ("@every 500ms", "schedule_at_fixed_rate"),
        ("@every 1M", "minutes or months"),
    ],
)
def test_a_bad_expression_names_its_fault(virtual, expression, cause):
    assert cause in refusal(expression)
    with pytest.raises(ValueError, match=cause):
        virtual.schedule_cron(expression, nothing, tz="UTC")
    assert virtual.stats().pending == 0


@pytest.mark.parametrize(
    ("foreign", "dialect", "meant"),
    [
        ("0 0 9 ? * 2-6", "Quartz", "0 9 * * 1-5"),
        ("0 0 12 * * ?", "Quartz", "0 12 * * *"),
        ("0 0 9 ? * 1,7 *", "Quartz", "0 9 * * 0,6"),
        ("0 0 9 ? * MON-FRI", "Quartz", "0 9 * * 1-5"),
        ("0 0 9 ? * 6-2", "Quartz", "0 9 * * 5,6,0,1"),
        ("0 0 9 ? * 2/2", "Quartz", "0 9 * * 1,3,5"),
        ("0 0 9 ? * */3", "Quartz", "0 9 * * 0,3,6"),
        ("0 0 9 ? * L", "Quartz", "0 9 * * 6"),
        ("0 15 10 ? * 6L 2002-2005", "Quartz", "15 10 * * 5L"),
        ("0 15 10 ? * 6#3", "Quartz", "15 10 * * 5#3"),
        ("0 15 10 L * ?", "Quartz", "15 10 L * *"),
        ("0 0 12 * * * 2030", "Quartz", "0 12 * * *"),
        ("0 9 ? * 2 *", "AWS", "0 9 * * 1"),
        ("0/15 * * * ? *", "AWS", "*/15 * * * *"),
        ("cron(0 18 ? * MON-FRI *)", "AWS", "0 18 * * 1-5"),
        ("cron(0 8 1 * ? 2030)", "AWS", "0 8 1 * *"),
        ("H 2 * * *", "Jenkins", "0 2 * * *"),
        ("H/15 * * * 1-5", "Jenkins", "*/15 * * * 1-5"),
        ("H(0-29)/10 H(3-7) H * *", "Jenkins", "0,10,20 3 1 * *"),
        ("H H * * THU", "Jenkins", "0 0 * * 4"),
    ],
)
def test_advice_on_another_dialect_leads_to_the_same_schedule(foreign, dialect, meant):
    message = refusal(foreign)
    assert dialect in message and "Sunday" in message
    assert slots(re.search("Here, write '(.+?)'", message)[1]) == slots(meant)
    assert ("start= and end=" in message) == bool(re.search(r"\d{4}", foreign))


def test_an_aws_rate():
    assert "'@every 5m'" in refusal("rate(5 minutes)")


@pytest.mark.parametrize(
    ("foreign", "dialect"),
    [
        ("0 0 12 15W * *", "Quartz"),
        ("0 0 12 L-2 * ?", "Quartz"),
        ("0 0 22-2 * * ?", "Quartz"),
        ("0 0 9 ? * 0-4", "Quartz"),
        ("0 0 9 13 * 6 *", "Quartz"),
        ("0 0 9 * * ? 2030/2", "Quartz"),
        ("0 9 ? * 2", "Quartz or AWS"),
        ("cron(0 9 * * 2)", "AWS"),
        ("H 9 13 * 5", "Jenkins"),
    ],
)
def test_no_expression_is_offered_if_it_might_differ(foreign, dialect):
    message = refusal(foreign)
    assert dialect in message and "Sunday" in message and "write '" not in message


@pytest.mark.parametrize(
    ("wide", "advice"),
    [
        ("*/90 * * * *", "'@every 90m'"),
        ("*/61 * * * *", "'@every 61m'"),
        ("5,0/090 * * * *", "'@every 90m'"),
        ("H/90 * * * *", "'@every 90m'"),
        ("*/90 * * * * *", "'@every 90s'"),
        ("0 */36 * * *", "'@every 36h'"),
        ("0 0 */45 * *", "'@every 45d'"),
        ("0 0 * * */14", "'@every 14d'"),
        ("0 0 1 */18 *", "@every with a number of days"),
    ],
)
def test_a_step_wider_than_its_field_is_refused(wide, advice):
    assert advice in refusal(wide)


def test_a_step_may_be_as_wide_as_its_field():
    assert slots("*/60 */24 */31 */12 */7") == slots("0 0 */31 1 sun")


@pytest.mark.parametrize(
    ("weekday", "spellings"),
    [
        ("mon/2", "'mon,wed,fri' or 'mon,wed,fri,sun'."),
        ("Monday/2", "'mon,wed,fri' or 'mon,wed,fri,sun'."),
        ("1/2", "'mon,wed,fri' or 'mon,wed,fri,sun'."),
        ("2,5/2", "'fri' or 'fri,sun'."),
        ("7/2", "'sun,tue,thu,sat' or 'sun'."),
        ("tue/2", "'tue,thu,sat'."),
    ],
)
def test_a_step_from_one_weekday_is_ambiguous(weekday, spellings):
    message = refusal(f"0 9 * * {weekday}")
    assert f"as {spellings}" in message and "'@every 2w'" in message


def test_an_expression_may_have_1000_characters():
    longest = "0 2 * * * #".ljust(1000, "x")
    assert slots(longest) == slots("0 2 * * *")
    assert "1,001 characters, and the limit is 1,000" in refusal(longest + "x")


@posix_only
def test_oversized_text_is_refused_without_being_read():
    run_script("""
        import resource, tracemalloc, pytest, tickwell
        tickwell.cron_times("@daily", tz="UTC")
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for filler in "1,", "x/", "1h ":
            text = filler * 5_000_000
            tracemalloc.start()
            for expression, tz in (text, "UTC"), ("@daily", text):
                with pytest.raises(ValueError, match="the limit is"):
                    tickwell.cron_times(expression, tz=tz)
            assert tracemalloc.get_traced_memory()[1] < 1_000_000
            tracemalloc.stop()
    """)


def test_only_cronsims_iterator_is_used():
    run_script("""
        import cronsim, tickwell
        real = cronsim.CronSim
        cronsim.CronSim = lambda expression, start: (match for match in real(expression, start))
        slot = next(tickwell.cron_times("5 30 2 L feb *", tz="UTC"))
        assert f"{slot:%m %T}" == "02 02:30:05" and slot.day >= 28
    """)


@pytest.mark.parametrize(
    ("typed", "normal"),
    [
        (" 0  9 * JULY Monday-FRI # work", "0 9 * jul mon-fri"),
        ("0 9 lw * 5l", "0 9 LW * 5L"),
        ("@Daily", "@daily"),
        ("@Every2H", "@every 2h"),
    ],
)
def test_a_stored_expression_does_not_depend_on_how_it_was_typed(typed, normal):
    assert Cron(typed, "UTC").expression == Cron(normal, "UTC").expression == normal
    assert slots(typed) == slots(normal)


@pytest.mark.parametrize(
    "form",
    ["{}", "@{}", "@every 1{}", "@daily {}", "{} * * * *", "* * * * * {}", "0 0 9 ? * {}"],
)
@pytest.mark.parametrize("filler", ["z", "9", "z ", "1,", "\x00", "hand 1"])
def test_a_message_quotes_little_of_a_long_expression(form, filler):
    message = refusal(form.format((filler * 980)[:980]))
    assert len(message) < 600 and message.count(filler) <= 200


@pytest.mark.parametrize("expression", [None, b"@daily", ["0"] * 1000])
def test_an_expression_is_a_string(expression):
    with pytest.raises(TypeError, match=r"is a string such as .{,120}$"):
        tickwell.cron_times(expression, tz="UTC")


atoms = st.sampled_from([*"*?LHW#/-,()0127 ", "LW", "31", "60", "2030", "sun", "FRI", "feb"])
terms = st.sampled_from(
    ["*", "*", "*", "1", "5", "*/7", "2-6", "1-7/2", "3/4", "1,2", "L", "5L", "2#5", "29", "?", "H"]
)
fields = terms | st.lists(atoms, min_size=1, max_size=4).map("".join)
texts = st.one_of(
    st.text(),
    st.lists(terms, min_size=5, max_size=6).map(" ".join),
    st.lists(fields, min_size=4, max_size=8).map(" ".join),
    st.lists(fields, max_size=7).map(" ".join).map("cron({})".format),
    st.text("0159smhdwM .-\u0663\u0130", max_size=8).map("@every {}".format),
)


@seed(0)
@settings(max_examples=500, deadline=None, database=None)
@given(texts, st.sampled_from(["UTC", "Pacific/Chatham", "Africa/Cairo"]))
def test_any_text_gives_a_schedule_or_an_error(text, zone):
    try:
        found = slots(text, 3, zone)
    except ValueError:
        message = refusal(text)
        if offered := re.search("Here, write '(.+?)'", message):
            assert slots(offered[1], 1)
        return
    instants = [when.timestamp() for when in (START, *found)]
    assert len(found) == 3 and all(a < b for a, b in pairwise(instants))
    if zone == "UTC" and not re.search(r"@|sun|(^|\s)#", text):
        assert found == list(islice(CronSim(text, START), 3))


def test_every_in_hours_counts_from_the_epoch_in_any_zone():
    found = slots("@every 7h", 3000, "Europe/Berlin")
    assert {slot.timestamp() % (7 * 3600) for slot in found} == {0}
    assert {b.timestamp() - a.timestamp() for a, b in pairwise(found)} == {7 * 3600}
    assert {slot.tzname() for slot in found} == {"CET", "CEST"}


@pytest.mark.parametrize(("after", "first"), [(-1000, 0), (0, 90), (89, 90), (9000, 9090)])
def test_every_counts_from_start(after, first):
    start = START + timedelta(minutes=7, microseconds=250)
    found = slots("@every 90m", 1, after=start + timedelta(minutes=after), start=start)
    assert found == [start + timedelta(minutes=first)]


@pytest.mark.parametrize("expression", ["@hourly", "@every 1h"])
def test_start_and_end_are_inclusive(expression):
    start, end, tiny = START.replace(hour=3), START.replace(hour=5), timedelta(microseconds=1)
    assert [slot.hour for slot in slots(expression, start=start, end=end)] == [3, 4, 5]
    assert slots(expression, start=start, end=start) == [start]
    assert len(slots(expression, start=start + tiny, end=end - tiny)) == 1 + ("every" in expression)
    assert slots(expression, after=end, end=end) == []


@pytest.mark.parametrize("expression", ["* * * * * *", "@every 1s"])
def test_the_ends_of_time(expression):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert slots(expression, 1, "Asia/Tokyo", after=first, end=last)
    assert not slots(expression, after=last) and not slots(expression, start=last)
    assert len(slots(expression, after=datetime(2262, 4, 11, 23, 47, 14, tzinfo=UTC))) == 2


@pytest.mark.parametrize(
    ("bounds", "error", "message"),
    [
        ({"start": datetime(2030, 1, 1)}, ValueError, "start is a naive"),
        ({"end": datetime(2030, 1, 1)}, ValueError, "end is a naive"),
        ({"end": "2030-01-01"}, TypeError, "end must be an aware datetime"),
        ({"start": START, "end": START - timedelta(1)}, ValueError, "end .* is before start"),
    ],
)
def test_bad_bounds(virtual, bounds, error, message):
    with pytest.raises(error, match=message):
        tickwell.cron_times("@daily", tz="UTC", **bounds)
    with pytest.raises(error, match=message):
        virtual.schedule_cron("@daily", nothing, tz="UTC", **bounds)
