"""Nothing that a program does to the public objects crashes, and each mistake is explained."""

import concurrent.futures as cf
import contextlib
import copy
import gc
import inspect
import itertools
import logging
import pickle
import traceback
import typing
from datetime import timedelta
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from support import SECOND, Polling, nothing, run_script
from support.misuse import (
    CLASSES,
    CONSTRUCTED,
    EXECUTORS,
    FROM_AN_EXECUTOR,
    FUNCTIONS,
    WRONG,
    World,
    members,
    parameters,
    would_wait,
)

import tickwell
from tickwell.testing import VirtualExecutor

FUTURES = [cls for cls in FROM_AN_EXECUTOR if issubclass(cls, cf.Future)]
STANDARD = {"map", "for_key"}  # These pass on what the standard library says.


def name_of(thing):
    return thing.__name__


@contextlib.contextmanager
def new_world():
    with contextlib.ExitStack() as stack:
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        yield World(stack)


@contextlib.contextmanager
def works_or_explains(note):
    """An error must come from a `raise` of ours, and quote little of what it was given."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        last = traceback.extract_tb(error.__traceback__)[-1]
        if isinstance(error, AttributeError | ArithmeticError | SystemError | RecursionError):
            raise
        if "x" * 201 in str(error) or not (tickwell.COMPILED or "raise " in last.line):
            raise


def give_each_wrong_value(find, name):
    with new_world() as world:
        names = parameters(find(world)) if callable(find(world)) else []
    for parameter in names:
        for number, value in enumerate(WRONG):
            if would_wait(name, parameter, value):
                continue
            with new_world() as world, works_or_explains(f"{name}({parameter}=WRONG[{number}])"):
                result = world.call(find(world), **{parameter: value})
                repr(result)
                if isinstance(result, cf.Future):
                    for member in members(type(result)):
                        getattr(result, member)


@pytest.mark.parametrize("fn", [*CONSTRUCTED, *FUNCTIONS], ids=name_of)
def test_a_wrong_argument_to_a_constructor_or_function_is_explained(fn):
    give_each_wrong_value(lambda _: fn, fn.__name__)


@pytest.mark.parametrize(
    "cls",
    [
        *(VirtualExecutor, *FUTURES),
        *(pytest.param(c, marks=pytest.mark.stress) for c in EXECUTORS if c is not VirtualExecutor),
    ],
    ids=name_of,
)
def test_a_wrong_argument_to_a_method_is_explained(cls):
    for name in set(members(cls)) - STANDARD:
        give_each_wrong_value(lambda world, name=name: getattr(world.make(cls), name), name)


@pytest.mark.parametrize("cls", CONSTRUCTED, ids=name_of)
def test_a_subclass_that_skips_init_is_told_to_call_it(cls):
    thing = type("Mine", (cls,), {"__init__": nothing})()
    assert "Mine" in repr(thing)
    with new_world() as world:
        for name in set(members(cls)) - {"map"}:
            try:
                if callable(member := getattr(thing, name)):
                    world.call(member)
            except TypeError as error:
                assert "must call super().__init__" in str(error), name


@pytest.mark.parametrize("cls", FUTURES, ids=name_of)
def test_futures_come_only_from_executors(cls):
    for kind in (cls, type("Mine", (cls,), {"__init__": nothing})):
        with pytest.raises(TypeError, match=r"use executor\.new_promise\(\)"):
            kind().cancel()


@pytest.mark.parametrize("cls", [*EXECUTORS, *FROM_AN_EXECUTOR], ids=name_of)
def test_copying_and_pickling_are_refused(cls):
    with new_world() as world:
        thing = world.make(cls)
        for duplicate in [copy.deepcopy, pickle.dumps, *[copy.copy] * (cls not in EXECUTORS)]:
            with pytest.raises(TypeError, match="cannot be copied or pickled"):
                duplicate(thing)


@pytest.mark.parametrize("cls", FROM_AN_EXECUTOR, ids=name_of)
def test_a_method_that_is_called_on_another_object_does_not_crash(cls):
    with new_world() as world:
        for name, other in itertools.product(members(cls), [None, 1, *FROM_AN_EXECUTOR]):
            thing = world.make(other) if isinstance(other, type) else other
            with contextlib.suppress(
                TypeError, AttributeError, cf.CancelledError, TimeoutError, cf.InvalidStateError
            ):
                world.call(getattr(cls, name).__get__(thing))


ORIGINS = {
    "made": lambda world, cls: world.make(cls),
    "never set up": lambda world, cls: cls.__new__(cls),
    "subclass": lambda world, cls: world.call(type("Mine", (cls,), {})),
    "subclass without init": lambda world, cls: type("Mine", (cls,), {"__init__": nothing})(),
    "bare subclass": lambda world, cls: cls.__new__(type("Mine", (cls,), {"__slots__": ()})),
    "copy": lambda world, cls: copy.copy(world.make(cls)),
}


def call(world, thing, pick, of=None):
    name = pick(members(of or type(thing)))
    member = getattr(thing, name) if of is None else getattr(of, name).__get__(thing)
    if not callable(member):
        return member
    parameter, value = pick([None, *parameters(member)]), pick(WRONG)
    if parameter is None or would_wait(name, parameter, value):
        return world.call(member)
    return world.call(member, **{parameter: value})


def assign(world, thing, pick):
    name = pick([name for name in dir(type(thing)) if name[0] != "_"] or ["absent"])
    if not callable(getattr(type(thing), name, None)):
        setattr(thing, name, pick(WRONG))


def change_class(world, thing, pick):
    future = world.make(pick(FUTURES))
    future.__class__ = pick([type(thing), *FUTURES])
    return future


ACTIONS = {
    "call": call,
    "call again": call,
    "borrow a method": lambda world, thing, pick: call(world, thing, pick, pick(CLASSES)),
    "repeat init": lambda world, thing, pick: world.call(world.retire(thing).__init__),
    "assign": assign,
    "change class": change_class,
    "duplicate": lambda world, thing, pick: pick([copy.copy, copy.deepcopy, pickle.dumps])(thing),
    "show": lambda world, thing, pick: pick([repr, hash, dir, gc.get_referents])(thing),
    "compare": lambda world, thing, pick: world.make(tickwell.ScheduledFuture) < thing,
    "wait": lambda world, thing, pick: cf.wait([thing], 0),
    "limit": lambda world, thing, pick: tickwell.with_timeout(world.virtual, thing, 1),
    "run on it": lambda world, thing, pick: world.virtual.schedule(0, nothing, run_on=thing),
    "let time pass": lambda world, thing, pick: world.virtual.advance(1),
}


@pytest.mark.parametrize("examples", [60, pytest.param(2000, marks=pytest.mark.stress)])
def test_no_series_of_mistakes_crashes_or_stops_a_loop(examples):
    options = settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    seed(1)(options(given(st.data())(make_mistakes)))()


def make_mistakes(data):
    def pick(options):
        return list(options)[data.draw(st.integers(0, len(options) - 1))]

    with new_world() as world:
        bystander = world.make(VirtualExecutor)
        beat, things = bystander.schedule_at_fixed_rate(1, nothing), []
        for step in range(12):
            try:
                if step < 2 or not things:
                    made = ORIGINS[pick(ORIGINS)](world, pick(CLASSES))
                else:
                    made = ACTIONS[pick(ACTIONS)](world, pick(things), pick)
            except Exception as error:
                assert not isinstance(error, SystemError | RecursionError | MemoryError)
            else:
                things += [made] * isinstance(made, tuple(CLASSES))
        bystander.advance(1)
        assert beat.runs == 1


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda _: tickwell.ScheduledExecutor(workers=10**9), "such as 32"),
        (lambda _: tickwell.ScheduledExecutor(4), r"by name, as in workers=\.\.\."),
        (lambda _: tickwell.ScheduledExecutor(worker=4), "did you mean 'workers'"),
        (lambda _: tickwell.ScheduledExecutorGroup(2, worker=4), "did you mean 'workers'"),
        (lambda _: tickwell.ScheduledExecutorGroup(10**9), "such as 4"),
        (lambda on: on.schedule(1, print, runon="loop"), "did you mean 'run_on'"),
        (lambda on: on.schedule(1, print, end=""), r"functools\.partial"),
        (lambda on: on.schedule(1, print, id="x"), "did you mean 'name'"),
        (lambda on: on.schedule(1, print, retries=3), "did you mean 'retry'"),
        (lambda on: on.schedule_cron("@daily", print, timezone="UTC"), "did you mean 'tz'"),
        (lambda on: on.schedule_cron("@daily", print), 'add tz="Europe/Berlin"'),
        (lambda on: on.schedule(print), "needs delay, fn, in that order"),
        (lambda _: tickwell.Debouncer(2, print), "needs executor, delay, fn, in that order"),
        (lambda on: on.schedule(delay=1, fn=print), "without its name"),
        (lambda on: on.schedule_at_fixed_rate(1, print, time=3), "did you mean 'times'"),
        (lambda on: on.schedule(1, print, **{"x" * 5000: 1}), "^.{0,300}$"),
        (lambda on: tickwell.Debouncer(on, 1, print, maxwait=5), "did you mean 'max_wait'"),
        (lambda on: tickwell.retry(on, print, on=OSError, attempt=5), "did you mean 'attempts'"),
        (lambda on: tickwell.retry(on, print, on=OSError, end=""), r"functools\.partial"),
    ],
)
def test_a_common_mistake_gets_its_fix(virtual, mistake, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        mistake(virtual)


def test_numpys_durations_are_refused_and_its_numbers_accepted(virtual):
    np = pytest.importorskip("numpy")
    for schedule in (virtual.schedule, virtual.schedule_at_ns, virtual.schedule_at_fixed_rate):
        with pytest.raises(TypeError, match=r"np\.timedelta64\(1, 's'\)|must be an int"):
            schedule(np.timedelta64(1_500_000_000, "ns"), nothing)
    for two in (np.int8(2), np.uint64(2), np.float32(2), np.float64(2), np.longdouble(2)):
        assert virtual.schedule(two, nothing).deadline_ns == 2 * SECOND


@pytest.mark.one_form
def test_the_durations_of_pandas_are_exact(virtual):
    pd = pytest.importorskip("pandas")
    for ns in (1, 999, 1_500_000_001, 10**18 + 1):
        assert virtual.schedule(pd.Timedelta(ns, "ns"), nothing).deadline_ns == ns
    assert virtual.schedule(pd.Timedelta(timedelta(days=-1)), nothing).deadline_ns == 0
    with pytest.raises((TypeError, ValueError), match="seconds"):
        virtual.schedule(pd.NaT, nothing)


PUBLIC = [getattr(tickwell, name) for name in tickwell.__all__ if name != "COMPILED"]
PUBLIC += [cls for cls in CLASSES if cls not in PUBLIC]


@pytest.mark.parametrize("thing", PUBLIC, ids=name_of)
def test_tools_can_read_every_signature(thing):
    methods = [getattr(thing, name) for name in members(thing)] if inspect.isclass(thing) else []
    for fn in [*methods, thing.__init__] if inspect.isclass(thing) else [thing]:
        if callable(fn) and getattr(fn, "__module__", "").startswith("tickwell"):
            assert inspect.isfunction(fn), fn
            annotated = {n for n in inspect.signature(fn).parameters if n != "self"} | {"return"}
            assert set(typing.get_type_hints(fn)) == annotated, fn
    if inspect.isclass(thing):
        assert thing.__module__ in ("tickwell", "tickwell.aio", "tickwell.testing")


@pytest.mark.parametrize("cls", [*EXECUTORS, Polling], ids=name_of)
def test_autospec_checks_calls(cls):
    executor = mock.create_autospec(cls, instance=True)
    executor.schedule(1, print, "x", name="n")
    executor.submit(print, end="")
    for wrong in (lambda: executor.schedule(1), lambda: executor.schedule(1, print, nme="n")):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(TypeError):
        mock.create_autospec(tickwell.ScheduledFuture, instance=True).reschedule()


def test_the_import_and_a_claimed_run_work_in_a_subinterpreter(tmp_path):
    pytest.importorskip("_testcapi")
    inner = f"""if True:
        import datetime, tickwell
        from tickwell.claims import SQLiteClaims
        from tickwell.testing import VirtualExecutor

        with VirtualExecutor() as executor:
            claims = SQLiteClaims({str(tmp_path / "claims.db")!r})
            job = executor.schedule_cron(
                "* * * * *", int, tz=datetime.UTC, name="n", claims=claims, times=1
            )
            job.result()
        print(claims.last("n")[1], flush=True)
    """
    outer = "import _testcapi, sys, tickwell; sys.exit(_testcapi.run_in_subinterp(sys.argv[1]))"
    assert run_script(outer, inner).stdout == "True\n"
