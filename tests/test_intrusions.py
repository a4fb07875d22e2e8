"""Running loops, with a call to them stopped on each of its lines while something else happens."""

import gc
import itertools
import random
import threading
import weakref
from contextlib import suppress

import pytest
from interleave import intrude, tracing
from support import KINDS, PATIENCE, interpreted_only, nothing, on_loop, running, until

import tickwell

pytestmark = interpreted_only

CALLS = {
    "submit": lambda executor, timer: executor.submit(nothing),
    "schedule": lambda executor, timer: executor.schedule(0.001, nothing),
    "repeat": lambda executor, timer: executor.schedule_at_fixed_rate(60, nothing),
    "hasten": lambda executor, timer: timer.reschedule(0),
    "cancel": lambda executor, timer: timer.cancel(),
    "shutdown": lambda executor, timer: executor.shutdown(wait=False),
}


def wait_for_a_job(executor):
    with suppress(tickwell.ShutdownError):
        executor.submit(nothing).result(PATIENCE)


def wait_for_termination(executor):
    executor.shutdown(wait=False, cancel_futures=True)
    assert executor.await_termination(PATIENCE)


@pytest.mark.parametrize("handler", [wait_for_a_job, wait_for_termination])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_signal_handler_may_wait_for_the_loop_on_any_line(kind, call, handler):
    def attempt(line):
        with running(kind) as executor, suppress(tickwell.ShutdownError):
            timer = executor.schedule(1000, nothing)
            timer.add_listener(nothing)
            on_loop(executor, nothing)
            return intrude(lambda: CALLS[call](executor, timer), line, lambda _: handler(executor))
        return True

    assert sum(itertools.takewhile(bool, map(attempt, itertools.count(1)))) > 5


def test_a_submit_to_workers_that_meets_shutdown_does_not_hold_up_termination():
    def attempt(closing, waiting):
        count = itertools.count(1)

        def on_line(frame):
            line = next(count) if frame.f_code.co_filename.endswith("_workers.py") else 0
            if line == closing:
                executor.shutdown_gracefully(1000, 1000)
            elif line == waiting:
                wait_for_termination(executor)

        with running("workers") as executor, suppress(tickwell.ShutdownError), tracing(on_line):
            executor.submit(nothing)

    for closing, waiting in itertools.combinations(range(1, 20), 2):
        attempt(closing, waiting)


def test_two_shutdowns_of_an_unstarted_executor_leave_no_watchdog_behind():
    def attempt(line):
        executor = tickwell.ScheduledExecutor(watchdog=60)
        arrived, resume = threading.Event(), threading.Event()

        def pause(frame):
            if frame.f_code.co_name == "_start_helpers":
                arrived.set()
                resume.wait(PATIENCE)

        def rival():
            with tracing(pause):
                executor.shutdown(wait=False)
            arrived.set()
            executor.shutdown()

        other = threading.Thread(target=rival, daemon=True)
        reached = intrude(
            lambda: executor.shutdown(wait=False), line, lambda _: (other.start(), arrived.wait(1))
        )
        resume.set()
        until(lambda: not other.is_alive())
        return reached

    assert sum(itertools.takewhile(bool, map(attempt, itertools.count(1)))) > 5


def test_ctrl_c_on_any_line_of_timers_keeps_no_later_timer_alive(virtual):
    def interrupt(frame):
        raise KeyboardInterrupt

    for line in itertools.count(1):
        with suppress(KeyboardInterrupt):
            if not intrude(virtual.timers, line, interrupt):
                break
    timer = weakref.ref(virtual.schedule(1, nothing))
    virtual.advance(2)
    gc.collect()
    assert timer() is None


def test_timers_misses_none_however_often_the_loop_moves_them(threaded):
    timers, dice = [threaded.schedule(1000, nothing) for _ in range(5)], random.Random(1)

    def move():
        for timer in timers:
            timer.reschedule(dice.uniform(1000, 100_000))

    def on_line(frame):
        if frame.f_code.co_name != "load":  # which would chase the moves forever
            on_loop(threaded, move)

    with tracing(on_line):
        seen = threaded.timers()
    assert set(seen) == set(timers)
