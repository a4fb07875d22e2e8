"""Running loops, with a call to them stopped on each of its lines while something else happens."""

import itertools
import random
import sys
from contextlib import suppress

import pytest
from interleave import intrude, tracer
from support import KINDS, PATIENCE, interpreted_only, nothing, on_loop, running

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


def test_timers_misses_none_however_often_the_loop_moves_them(threaded):
    timers, dice = [threaded.schedule(1000, nothing) for _ in range(5)], random.Random(1)

    def move():
        for timer in timers:
            timer.reschedule(dice.uniform(1000, 100_000))

    def on_line(frame):
        if frame.f_code.co_name != "load":  # which would chase the moves forever
            on_loop(threaded, move)

    before = sys.gettrace()
    sys.settrace(tracer(on_line))
    try:
        seen = threaded.timers()
    finally:
        sys.settrace(before)
    assert set(seen) == set(timers)
