"""What a stored task accepts. Whatever it refuses, it refuses before it touches the store."""

import concurrent.futures as cf
import enum
import time
from collections import OrderedDict
from datetime import datetime
from uuid import UUID

import pytest
from support import nothing
from support.stores import on
from support.virtual_fleet import SLOT, App, Flaky

pytestmark = pytest.mark.one_form


@pytest.fixture
def untouched():
    store = Flaky()
    yield store
    assert not store.calls


@on("memory", "sqlite", "postgres", "redis")
def test_arguments_arrive_exactly(store):
    args = (None, True, 1, 1.0, -0.0, 1e308, 10**400, "", "\0\udc80😀'\\", {"b": [], "a": {"": 0}})
    app = App(store)
    app.task.schedule(0, *args)
    assert repr(app.advance().calls) == repr([args])


class Colour(enum.StrEnum):
    RED = "red"


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((1, 2), "argument 2 is .* tuple.*pass a list"),
        ({1}, "set.*pass a list"),
        (SLOT, "datetime.*isoformat"),
        ({"a": [0, UUID(int=1)]}, r"argument 2\['a'\]\[1\] is .*str\(\)"),
        ({1: "a"}, "has the key 1.*string keys"),
        (float("nan"), "is nan"),
        ([float("inf")], r"\[0\] is inf"),
        (b"x", "bytes"),
        (Colour.RED, "a plain str"),
        (OrderedDict(), "a plain dict"),
        (object(), "its id"),
        (CYCLE, "contains itself"),
        ("\ud83d\ude00", "surrogate"),
        ({"\ud83d\ude00": 1}, "surrogate"),
        pytest.param(10**5000, "4,000 digits", id="long"),
    ],
)
def test_what_json_would_change_is_refused(untouched, value, message):
    with pytest.raises(TypeError, match=message):
        untouched.task("t")(nothing).schedule(0, "fine", value)


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make", [lambda: "x" * 2**20, lambda: "é" * 2**19, lambda: [0] * 10**7, lambda: doubled(60)]
)
def test_over_a_mebibyte_is_refused(untouched, make):
    with pytest.raises(ValueError, match="over 1 MiB"):
        untouched.task("t")(nothing).schedule(0, make())


def test_the_limit_is_on_the_text_as_given():
    task, text = Flaky().task("t")(nothing), "é" * (2**19 - 2)
    assert task.get(task.schedule(0, text)).args == (text,)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (True, TypeError),
        (1.0, TypeError),
        (b"k", TypeError),
        ("", ValueError),
        ("é" * 501, ValueError),
    ],
)
def test_a_bad_key(untouched, key, error):
    task = untouched.task("t")(nothing)
    for call in (lambda key: task.schedule(0, key=key), task.cancel, task.get):
        with pytest.raises(error, match="key"):
            call(key)


def test_bad_times_and_calls(untouched):
    task = untouched.task("t")(lambda user: None)
    for call, error, message in [
        (lambda: task.schedule(0), TypeError, "user"),
        (lambda: task.schedule_cron("@daily", 1, 2, tz="UTC", key=1), TypeError, "2 argument"),
        (lambda: task.schedule_cron("@daily", 1, tz="UTC", key=None), TypeError, "key"),
        (lambda: task.schedule_cron("61 * * * *", 1, tz="UTC", key=1), ValueError, "61"),
        (lambda: task.schedule(time.time() + 5, 1), ValueError, "delay"),
        (lambda: task.schedule(SLOT, 1), TypeError, "schedule_at"),
        (lambda: task.schedule_at(datetime(2030, 1, 1), 1), ValueError, "naive"),
        (lambda: task.schedule(0, 1, connection=object()), TypeError, "cannot join"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"timeout": 0}, ValueError),
        ({"retry": 3}, TypeError),
        ({"run_on": "pool"}, ValueError),
        ({"lease": 0}, ValueError),
        ({"reruns": -1}, ValueError),
        ({"keep": -1}, ValueError),
        ({"keep": None}, TypeError),
    ],
)
def test_a_bad_option_is_refused_at_registration(untouched, options, error):
    with pytest.raises(error, match=next(iter(options))):
        untouched.task("t", **options)


def test_a_bad_task(untouched):
    with pytest.raises(TypeError, match="needs a name"):
        untouched.task(nothing)
    with pytest.raises(ValueError, match="255 bytes"):
        untouched.task("x" * 256)
    with pytest.raises(TypeError, match="yield"):
        untouched.task("t")(lambda: (yield))
    with cf.ProcessPoolExecutor(1) as pool, pytest.raises(ValueError, match="process pool"):
        untouched.task("t", run_on=pool)
