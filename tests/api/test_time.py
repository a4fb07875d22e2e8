import math
import random
import sys
import threading
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from support import (
    PATIENCE,
    SECOND,
    Clock,
    nothing,
    on_loop,
    on_thread,
    run_script,
    running,
    seconds,
)

import tickwell

NEVER = 2**63 - 1


@pytest.mark.parametrize(
    ("duration", "ns"),
    [
        (1, SECOND),
        (0.1, 100_000_000),
        (1.4e-9, 1),
        (1.6e-9, 2),
        (123456789.25, 123456789_250_000_000),
        (9_000_000_000, 9_000_000_000 * SECOND),
        (timedelta(days=400, microseconds=1), 400 * 86_400 * SECOND + 1000),
        (Fraction(2, 3), 666_666_667),
        (Decimal("0.000000007"), 7),
        (-5, 0),
        (-math.inf, 0),
        (timedelta(seconds=-1), 0),
        (1e12, NEVER),
        (10**400, NEVER),
        (math.inf, NEVER),
        (timedelta.max, NEVER),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_a_duration_is_the_nearest_nanosecond(virtual, duration, ns):
    assert virtual.schedule(duration, nothing).deadline_ns == ns


@pytest.mark.parametrize("duration", ["5", None, True, b"1", 1j, [1]])
def test_what_is_not_a_duration_is_refused(virtual, duration):
    with pytest.raises(TypeError, match="delay must be seconds or a timedelta"):
        virtual.schedule(duration, nothing)
    assert virtual.stats() == (0, 0, 0, 0, 0)


@pytest.mark.parametrize("nan", [math.nan, Decimal("nan")])
def test_nan_is_refused(virtual, nan):
    with pytest.raises(ValueError, match="NaN"):
        virtual.schedule(nan, nothing)


@pytest.mark.parametrize("period", [0, -1, 1e-12, timedelta(0)])
@pytest.mark.parametrize("method", ["schedule_at_fixed_rate", "schedule_with_fixed_delay"])
def test_a_period_must_be_positive(virtual, method, period):
    with pytest.raises(ValueError, match="more than 0"):
        getattr(virtual, method)(period, nothing)


def test_deadlines_saturate(virtual):
    virtual.advance(1000)
    never = virtual.schedule(9_223_372_036, nothing)
    assert never.deadline_ns == virtual.schedule_at_ns(10**30, nothing).deadline_ns == NEVER
    assert virtual.timeout() is None
    assert never.cancel()


def test_past_deadlines_keep_their_order(virtual):
    ran = []
    for deadline in (-5, -(10**30), -7, 0):
        virtual.schedule_at_ns(deadline, ran.append, deadline)
    virtual.advance(0)
    assert ran == [-(10**30), -7, -5, 0]


def test_a_deadline_in_nanoseconds_must_be_whole(virtual):
    with pytest.raises(TypeError, match="must be an int"):
        virtual.schedule_at_ns(1.5e9, nothing)


def test_a_job_is_due_exactly_at_its_deadline():
    clock = Clock()
    executor = tickwell.ManualExecutor(clock=clock)
    timer = executor.schedule(1, nothing)
    clock.now = SECOND - 1
    assert (executor.run_due(), executor.has_scheduled_tasks(), timer.delay_ns()) == (0, False, 1)
    clock.now = SECOND
    assert executor.has_scheduled_tasks()
    assert timer.delay_ns() == executor.next_scheduled_task_ns() == executor.timeout() == 0
    assert executor.run_due() == 1


def test_nothing_runs_early(executor):
    delays = random.Random(1)
    timers = [executor.schedule(delays.uniform(0, 0.1), tickwell.now_ns) for _ in range(500)]
    assert all(timer.result(PATIENCE) >= timer.deadline_ns for timer in timers)


def test_nothing_runs_early_when_spinning():
    with running("thread", spin=0.002) as executor:
        for delay in (0, 0.001, 0.005):
            timer = executor.schedule(delay, tickwell.now_ns)
            assert timer.result(PATIENCE) >= timer.deadline_ns


@pytest.mark.parametrize("delay", [100 * 365 * 86_400, 1e12, math.inf])
def test_a_far_timer_leaves_the_loop_responsive(executor, delay):
    timer = executor.schedule(delay, nothing)
    for _ in range(3):
        assert executor.schedule(0.005, pow, 2, 3).result(PATIENCE) == 8
    assert timer.cancel()


def test_order_is_by_deadline_and_then_by_call_from_any_thread(virtual):
    ran = []
    on_thread(virtual.schedule, 2, ran.append, "b")
    virtual.schedule(2, ran.append, "c")
    on_thread(virtual.schedule, 2, ran.append, "d")
    on_thread(virtual.schedule, 1, ran.append, "a")
    virtual.stall(5)
    assert virtual.run_due() == 4
    assert ran == list("abcd")


def test_equal_periodic_jobs_keep_their_order(virtual):
    ran = []
    for name in "ab":
        on_thread(virtual.schedule_at_fixed_rate, 1, ran.append, name)
    virtual.schedule(3, ran.append, "z")
    virtual.advance(3)
    assert "".join(ran) == "abababz"


def test_a_pass_runs_tasks_then_timers_and_nothing_that_they_add(virtual):
    ran = []

    def step(name):
        ran.append(name)
        virtual.execute(ran.append, f"{name}'s task")
        virtual.schedule_at_ns(-1, ran.append, f"{name}'s timer")

    virtual.schedule(0, step, "timer")
    virtual.execute(step, "task")
    assert ran == []
    assert virtual.run_due() == 2
    assert ran == ["task", "timer"]
    assert virtual.run_due() == 4
    assert ran[2:] == ["task's task", "timer's task", "task's timer", "timer's timer"]


def test_a_task_that_resubmits_itself_does_not_starve_a_timer(executor):
    timer = executor.schedule(0.01, nothing)

    def again():
        if not timer.done():
            executor.execute(again)

    executor.execute(again)
    assert timer.result(PATIENCE) is None
    on_loop(executor, nothing)


def test_durations_ignore_the_wall_clock(virtual):
    ran = []
    virtual.schedule_at_fixed_rate(1, lambda: ran.append(seconds(virtual)))
    for step in (86_400, -2 * 86_400, 86_400):
        virtual.step_wall(step)
        virtual.advance(1)
    assert ran == [1, 2, 3]


def test_the_clock_is_the_modules(threaded):
    assert isinstance(threaded.clock, tickwell.Clock)
    assert 0 < tickwell.now_ns() <= threaded.clock.now_ns() <= tickwell.now_ns()
    with pytest.raises(TypeError, match="now_ns"):
        tickwell.ManualExecutor(clock=tickwell.now_ns)


@pytest.mark.skipif(sys.platform != "linux", reason="only there do locks follow the wall clock")
def test_where_locks_follow_the_wall_clock_the_loop_does_not_time_its_sleep_by_one():
    run_script("""
        import os, sysconfig, threading, time, tickwell
        sysconfig.get_config_vars()["HAVE_SEM_CLOCKWAIT"] = 0
        timeouts, new_lock = [], threading.Lock

        class Lock:
            def __init__(self):
                self.lock = new_lock()
                self.release = self.lock.release

            def acquire(self, blocking=True, timeout=-1):
                if threading.current_thread().name == "sleeper" and 0 < timeout < 7200:
                    timeouts.append(timeout)
                return self.lock.acquire(blocking, timeout)

        threading.Lock = Lock
        executor = tickwell.ScheduledExecutor(name="sleeper")
        threading.Lock = new_lock
        distant = executor.schedule(3600, int)
        for _ in range(20):
            run = executor.schedule(0.002, tickwell.current_run).result(30)
            assert run.started_ns >= run.deadline_ns
            os.closerange(3, 100)  # As a daemon does.
        assert distant.cancel() and timeouts == []
    """)


def test_a_wait_that_is_cut_into_slices_lasts_its_full_time(monkeypatch):
    monkeypatch.setattr("tickwell._util.threads._LONGEST_WAIT_S", 0.001)  # As on Windows.
    with tickwell.ScheduledExecutor(idle_timeout=60) as executor:
        thread = executor.submit(threading.current_thread).result(30)
        thread.join(0.1)
        assert thread.is_alive()
