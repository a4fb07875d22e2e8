"""With the cycle collector off, all that a job held is freed, however and wherever it ends."""

import asyncio
import concurrent.futures as cf
import contextlib
import contextvars
import gc
import logging
import threading
import weakref
from datetime import UTC, datetime

import pytest
from support import (
    ERRORS_MAKE_CYCLES,
    PATIENCE,
    Payload,
    frees_at_once,
    frees_errors_at_once,
    running,
    until,
)

import tickwell
from tickwell.claims import MemoryClaims
from tickwell.testing import VirtualExecutor

TENANT = contextvars.ContextVar("tenant")
TICK = 0.001
TWICE = tickwell.Retry(LookupError, attempts=2, first=0)
PLACES = ["loop", "workers", "manual", "pool", "blocking", "scope", "coroutine", "on asyncio"]

pytestmark = frees_at_once


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    logging.disable()  # The records that pytest keeps would hold the errors.
    yield
    logging.disable(logging.NOTSET)
    gc.enable()


class Held:
    """Makes a job's callable, argument, context and locals, and keeps no reference to them."""

    def __init__(self, coroutine=False):
        self.coroutine, self.refs = coroutine, []
        self.entered, self.leave = threading.Event(), threading.Event()

    def new(self, role):
        self.refs.append((role, weakref.ref(payload := Payload())))
        return payload

    def call(self, error=None, blocks=False):
        part = self.new("callable")

        def job(argument, part=part):
            local = self.new("local")  # noqa: F841
            self.entered.set()
            if blocks:
                self.leave.wait(PATIENCE)
            if error:
                raise error

        async def coroutine(argument, part=part):
            local = self.new("local")  # noqa: F841
            self.entered.set()
            await asyncio.sleep(0)
            while blocks and not self.leave.is_set():
                await asyncio.sleep(TICK)
            if error:
                raise error

        return coroutine if self.coroutine else job, self.new("argument")

    def in_context(self, fn, *args):
        context = contextvars.Context()
        context.run(TENANT.set, self.new("context"))
        return context.run(fn, *args)

    def alive(self):
        return sorted({role for role, ref in self.refs if ref() is not None})


@contextlib.contextmanager
def placed(place):
    """Gives a scheduler, the options of a job there, and the executor behind them."""
    with contextlib.ExitStack() as stack:
        job = {}
        if place == "pool":
            job["run_on"] = stack.enter_context(cf.ThreadPoolExecutor(1))
        elif place == "blocking":
            job["run_on"] = tickwell.blocking()
        elif place == "on asyncio":
            job["run_on"] = stack.enter_context(running("asyncio"))
        kind = {"workers": "workers", "manual": "manual", "coroutine": "asyncio"}
        executor = stack.enter_context(running(kind.get(place, "thread")))
        scheduler = tickwell.Scope("held", parent=executor) if place == "scope" else executor
        yield scheduler, job, executor


def held_up(held, future, interrupt):
    assert held.entered.wait(PATIENCE)
    interrupt(future)
    held.leave.set()
    return future


def cancelled(future):
    future.cancel()
    return future


def debounced(on, call, job):
    debouncer = tickwell.Debouncer(on, 60, call[0], **job)
    debouncer(call[1])
    return debouncer.flush()


def claimed(on, call, job):
    options = {"tz": UTC, "name": "c", "claims": MemoryClaims(), "catch_up": 60, "times": 1}
    return on.schedule_cron("* * * * * *", *call, **options, **job)


def extra_run(on, call, job):
    periodic = on.schedule_at_fixed_rate(3600, *call, **job)
    run = periodic.run_now()
    periodic.cancel()
    return run


def closed(on, future):
    if isinstance(on, tickwell.Scope):
        on.close(0)
    else:
        on.shutdown(wait=False)
    return future


def timed_out(on, held, job):
    future = on.schedule(0, *held.call(blocks=True), timeout=TICK, **job)
    cf.wait([future], 0.02)
    held.leave.set()
    return future


# Each of these runs a job, which either returns or raises.
RUNS = {
    "timer": lambda on, call, job: on.schedule(0, *call, **job),
    "submit": lambda on, call, job: on.submit(*call),
    "date": lambda on, call, job: on.schedule_at(datetime.now(UTC), *call, **job),
    "periodic": lambda on, call, job: on.schedule_at_fixed_rate(TICK, *call, times=3, **job),
    "stop on error": lambda on, call, job: on.schedule_with_fixed_delay(
        TICK, *call, times=2, stop_on_error=True, **job
    ),
    "timeout=": lambda on, call, job: on.schedule(0, *call, timeout=3600, **job),
    "retry=": lambda on, call, job: on.schedule(0, *call, retry=TWICE, **job),
    "periodic retry=": lambda on, call, job: on.schedule_at_fixed_rate(
        TICK, *call, times=2, retry=TWICE, **job
    ),
    "retry()": lambda on, call, job: tickwell.retry(
        on, *call, on=LookupError, attempts=3, first=0, **job
    ),
    "with_timeout": lambda on, call, job: tickwell.with_timeout(
        on, on.schedule(0, *call, **job), 3600
    ),
    "final run": lambda on, call, job: closed(
        on, on.schedule_at_fixed_rate(3600, *call, final_run=True, **job)
    ),
    "debounced": debounced,
    "claimed": claimed,
    "claimed retry=": lambda on, call, job: claimed(on, call, {**job, "retry": TWICE}),
    "extra run": extra_run,
}

INTERRUPTIONS = {
    "cancel": lambda on, held, job: cancelled(on.schedule(3600, *held.call(), **job)),
    "cancel periodic": lambda on, held, job: cancelled(
        on.schedule_at_fixed_rate(3600, *held.call(), final_run=True, **job)
    ),
    "cancel in a run": lambda on, held, job: held_up(
        held, on.schedule_at_fixed_rate(TICK, *held.call(blocks=True), **job), cancelled
    ),
    "cancel retry()": lambda on, held, job: held_up(
        held, tickwell.retry(on, *held.call(LookupError), on=LookupError, cap=9, **job), cancelled
    ),
    "StopRepeating": lambda on, held, job: on.schedule_at_fixed_rate(
        TICK, *held.call(tickwell.StopRepeating), **job
    ),
    "close": lambda on, held, job: closed(on, on.schedule_at_fixed_rate(3600, *held.call(), **job)),
    "close between tries": lambda on, held, job: held_up(
        held,
        on.schedule_at_fixed_rate(
            TICK, *held.call(LookupError), retry=tickwell.Retry(LookupError, first=3600), **job
        ),
        lambda future: closed(on, future),
    ),
    "time out": timed_out,
}


def freed(alive):
    def is_gone():
        if ERRORS_MAKE_CYCLES and alive():
            gc.collect()
        return not alive()

    with contextlib.suppress(AssertionError):
        until(is_gone)
    assert not alive()


def check(place, start, holds_error):
    held = Held(coroutine=place in ("coroutine", "on asyncio"))
    with placed(place) as (on, job, executor):
        future = held.in_context(start, on, held, job)
        assert cf.wait([future], PATIENCE).done
        if isinstance(future, tickwell.PeriodicFuture):
            assert future.join(PATIENCE)
        if holds_error:  # Its traceback rightly holds the frames, for as long as we hold it.
            del future
        freed(held.alive)
        ref = weakref.ref(executor)
        del on, executor
    freed(ref)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("error", [None, LookupError], ids=["returns", "raises"])
@pytest.mark.parametrize("run", RUNS)
def test_a_run_leaves_nothing(run, error, place):
    if (run, place) == ("submit", "on asyncio"):  # It takes no `run_on`.
        place = "coroutine"
    check(place, lambda on, held, job: RUNS[run](on, held.call(error), job), error is not None)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("ending", INTERRUPTIONS)
def test_an_interrupted_job_leaves_nothing(ending, place):
    check(
        place,
        INTERRUPTIONS[ending],
        ending in ("close between tries", "time out", "cancel retry()"),
    )


@pytest.mark.parametrize("place", PLACES)
@frees_errors_at_once
def test_a_periodic_job_that_keeps_failing_holds_the_frames_of_two_runs_at_most(place):
    held = Held(coroutine=place in ("coroutine", "on asyncio"))
    with placed(place) as (on, job, _):
        periodic = on.schedule_at_fixed_rate(TICK, *held.call(LookupError), **job)
        until(lambda: periodic.runs > 10)
        periodic.pause()
        until(lambda: sum(role == "local" and ref() is not None for role, ref in held.refs) <= 2)


@pytest.mark.parametrize("kind", ["thread", "workers", "manual", "asyncio", "virtual"])
def test_an_object_that_owns_an_executor_is_freed_once_it_shuts_it_down(kind):
    owner = Payload()
    options = {"error_handler": owner.method}
    host = VirtualExecutor(**options) if kind == "virtual" else running(kind, **options)
    with host as owner.executor:
        owner.executor.add_observer(owner.method)
        owner.executor.add_shutdown_hook(owner.method)
        owner.beat = owner.executor.schedule_at_fixed_rate(TICK, owner.method)
        owner.done = owner.executor.schedule(0, owner.method)
        owner.done.result(PATIENCE)
    ref = weakref.ref(owner)
    del owner, options, host
    freed(ref)


@pytest.mark.parametrize("ending", ["expires", "is cancelled"])
def test_a_time_limit_that_has_ended_leaves_nothing_on_its_source(virtual, ending):
    source = virtual.new_promise()
    source.set_uncancellable()
    limits = [tickwell.with_timeout(virtual, source, 1) for _ in range(2000)]
    if ending == "is cancelled":
        assert all(limit.cancel() for limit in limits)
    virtual.advance(1)
    refs = [weakref.ref(limit) for limit in limits]
    del limits
    assert not any(ref() for ref in refs)
