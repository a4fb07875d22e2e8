"""Every outward call fails in turn, once and for a while.

Afterwards a heartbeat must go on, every accepted future must end, and shutdown must work.
"""

import asyncio
import concurrent.futures as cf
import contextlib
import itertools
import logging
import sys
import time
from types import SimpleNamespace

import looptime
import pytest
from support import PATIENCE, Polling, fail, run_script, running, until
from support.faults import (
    A_WHILE,
    TICK,
    ByHand,
    Fault,
    Faults,
    Pool,
    accepted,
    every_kind_of_job,
    options_for,
    watch,
)

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.testing import LoopClock

OUTWARD = ["log", "stderr", "repr", "handler", "observer", "hook", "callback", "submit"]
REAL_CLOCK = SimpleNamespace(now_ns=time.monotonic_ns, wall_ns=time.time_ns)
DURATIONS = pytest.mark.parametrize("count", [1, A_WHILE], ids=["once", "a while"])
exhaustive = pytest.mark.stress


def points_survived(attempt, kind, count, step=1, **options):
    """Fail call 0, `step` and so on, until there is no such call."""
    for tried, first in enumerate(itertools.count(0, step)):
        faults = Faults(kind, first, count, **options)
        try:
            with faults.in_process():
                attempt(faults)
        except BaseException as error:
            error.add_note(f"when {kind} call number {first} failed")
            raise
        if not faults.hits:
            return tried
    raise AssertionError


class OwnLoop(ByHand):
    """A subclass, whose loop outlives what our methods raise."""

    def make(self, clock):
        return Polling(clock)

    def turn(self):
        with contextlib.suppress(Fault, LookupError):
            self.executor.turn()
        return False

    def shut_down(self):
        self.executor.cancel_scheduled_tasks()
        assert self.executor.next_scheduled_task_ns() is None


@DURATIONS
@pytest.mark.parametrize("step", [17, pytest.param(1, marks=exhaustive)])
@pytest.mark.parametrize("kind", [*OUTWARD, "clock"])
def test_each_call_fails_in_turn(kind, step, count):
    assert points_survived(lambda faults: ByHand(faults).check(), kind, count, step)


@DURATIONS
@pytest.mark.parametrize("step", [13, pytest.param(1, marks=exhaustive)])
@pytest.mark.parametrize("kind", ["log", "submit", "callback"])
def test_each_call_fails_in_turn_under_a_subclass(kind, step, count):
    assert points_survived(lambda faults: OwnLoop(faults).check(), kind, count, step)


@pytest.mark.parametrize("error", [MemoryError, SystemExit, GeneratorExit])
@pytest.mark.parametrize("kind", ["log", "repr", "handler", "observer", "hook"])
def test_it_does_not_matter_what_is_raised(kind, error):
    assert points_survived(lambda faults: ByHand(faults).check(), kind, A_WHILE, 99, error=error)


@contextlib.contextmanager
def in_real_time(host, faults):
    """Gives a scheduler, and the executor behind it."""
    options = options_for(faults)
    if faults.kind == "clock":
        options["clock"] = faults.clock(REAL_CLOCK)
    if host == "group":
        with tickwell.ScheduledExecutorGroup(2, **options) as group:
            yield group, group
    elif host == "scope":
        with running("workers", idle_timeout=0) as parent:
            yield tickwell.Scope("faults", parent=parent, **options), parent
    else:
        with running(host, **options) as executor:
            yield executor, executor


def check_in_real_time(host, faults, certain=False):
    with in_real_time(host, faults) as (scheduler, executor), cf.ThreadPoolExecutor(1) as pool:
        faults.active = faults.kind == "thread"
        accepted([lambda: watch(executor, faults)])
        beats = accepted([lambda: scheduler.schedule_at_fixed_rate(5 * TICK, int)])
        faults.active = True
        jobs = every_kind_of_job(scheduler, faults, Pool(faults, pool), host in ASYNCIO)
        futures = accepted(jobs)
        cf.wait(futures, 0.1)
        until(lambda: faults.hits or not certain)
        faults.active = False
        assert not cf.wait(futures, PATIENCE).not_done
        beat = beats[0] if beats else scheduler.schedule_at_fixed_rate(5 * TICK, int)
        runs = beat.runs
        until(lambda: beat.runs > runs)
        faults.active = faults.kind != "clock"
        executor.shutdown(wait=False)
        faults.active = faults.kind not in ("clock", "thread")  # Termination needs these.
        assert executor.await_termination(PATIENCE)
        faults.active = False
        assert executor.stats().pending == 0


ASYNCIO = ["asyncio", "uvloop"]
THREADED = ["thread", "workers", "group", "scope"]
EVERYWHERE = [
    *itertools.product([*THREADED, "manual", *ASYNCIO], [*OUTWARD, "claims"]),
    *itertools.product(THREADED, ["thread"]),
    *itertools.product(["manual", *ASYNCIO], ["clock"]),
]


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
@pytest.mark.parametrize(("host", "kind"), EVERYWHERE)
def test_every_executor_outlives_every_fault(host, kind):
    faults = Faults(kind, {"clock": 100, "thread": int(host != "thread")}.get(kind, 0), A_WHILE)
    with faults.in_process():
        check_in_real_time(host, faults, certain=kind != "hook")
    assert faults.hits


@exhaustive
@DURATIONS
@pytest.mark.parametrize(("host", "kind"), EVERYWHERE)
def test_each_call_fails_in_turn_on_every_executor(host, kind, count):
    step = {"clock": 23, "observer": 11, "thread": 1}.get(kind, 7)
    assert points_survived(lambda faults: check_in_real_time(host, faults), kind, count, step)


@pytest.mark.parametrize("host", ["manual", *ASYNCIO])
def test_a_loop_whose_clock_is_broken_neither_spins_nor_floods_the_log(host, caplog):
    faults = Faults("clock", 0, A_WHILE)
    with running(host, clock=faults.clock(REAL_CLOCK)) as executor:
        beat = executor.schedule_at_fixed_rate(TICK, int)
        faults.active, began = True, time.monotonic()
        until(lambda: faults.hits > 5)
        faults.active, runs = False, beat.runs
        assert faults.hits < 10 + 100 * (time.monotonic() - began)
        until(lambda: beat.runs > runs)
    assert len(caplog.records) == 1


def test_a_root_log_handler_that_raises_stops_no_heartbeat(executor, monkeypatch):
    handler = logging.Handler()  # Its `emit` raises NotImplementedError.
    monkeypatch.setattr(logging.root, "handlers", [handler])
    beat = executor.schedule_at_fixed_rate(TICK, int)
    assert isinstance(executor.schedule(0, fail, KeyError()).exception(PATIENCE), KeyError)
    runs = beat.runs
    until(lambda: beat.runs > runs + 1)


@pytest.mark.skipif(
    sys.version_info[:2] in ((3, 12), (3, 13)), reason="it crashes if it has no memory for a lambda"
)
@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("step", [23, pytest.param(1, marks=exhaustive)])
def test_each_allocation_fails_in_turn(step, count):
    pytest.importorskip("_testcapi")
    result = run_script("from support import no_memory; no_memory.main()", str(step), str(count))
    assert int(result.stdout) > 1000 // step


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_timers_that_fall_due_while_the_address_space_is_capped_all_end():
    run_script("""
        import resource, threading, time, tickwell

        executor, gate = tickwell.ScheduledExecutor(), threading.Event()
        executor.execute(gate.wait)
        timers = [executor.schedule(0, bytes, 1000) for _ in range(100_000)]
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (1, limits[1]))
        gate.set()
        time.sleep(0.5)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert executor.submit(int).exception(60) is None
        executor.shutdown()
        assert all(isinstance(timer.exception(0), MemoryError | None) for timer in timers)
        assert executor.stats().pending == 0
    """)


@DURATIONS
@pytest.mark.filterwarnings("ignore:coroutine .sleep. was never awaited")
def test_a_coroutine_keeps_its_time_limit_whichever_reading_of_the_clock_fails(count):
    async def main(faults):
        async with AsyncioExecutor(clock=faults.clock(LoopClock())) as executor:
            job = executor.schedule(0, asyncio.sleep, 3600, timeout=1)
            faults.active = True
            await asyncio.sleep(2)
            faults.active = False
            await asyncio.sleep(2)
            assert job.done()

    def attempt(faults):
        with contextlib.closing(looptime.patch_event_loop(asyncio.new_event_loop())) as loop:
            loop.run_until_complete(main(faults))

    assert points_survived(attempt, "clock", count)
