"""Running loops, with a call to them stopped on each of its lines while something else happens."""

import concurrent.futures as cf
import gc
import itertools
import random
import threading
import weakref
from contextlib import contextmanager, suppress

import pytest
from support import KINDS, PATIENCE, interpreted_only, nothing, on_loop, running, until
from support.interleave import interrupt, intrude, lines_survived, tracing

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

    assert lines_survived(attempt) > 5


@contextmanager
def run_waiting_for_a_worker(fn):
    """An executor, a periodic job whose first run is stuck in line, and what frees the worker."""
    executor, release = tickwell.ScheduledExecutor(workers=1), threading.Event()
    executor.submit(release.wait, PATIENCE)
    job = executor.schedule_at_fixed_rate(60, fn, initial_delay=0)
    on_loop(executor, nothing)  # after the hand-over
    yield executor, job, release.set
    release.set()
    wait_for_termination(executor)


@pytest.mark.parametrize("call", ["cancel", "hasten", "shutdown"])
def test_a_signal_handler_may_shut_down_while_a_run_is_taken_back_from_a_worker(call):
    def attempt(line):
        def handler(frame):
            executor.shutdown(wait=False, cancel_futures=True)
            release()
            assert executor.await_termination(PATIENCE)

        with run_waiting_for_a_worker(nothing) as (executor, job, release):
            return intrude(lambda: CALLS[call](executor, job), line, handler)

    assert lines_survived(attempt) > 5


@pytest.mark.parametrize("call", ["cancel", "hasten", "cancel the run"])
def test_a_signal_handler_may_wait_for_the_run_behind_one_that_is_being_taken_back(call):
    def attempt(line):
        def handler(frame):
            release()
            assert cf.wait([behind], PATIENCE).done
            assert behind is target or behind.result() is None

        with run_waiting_for_a_worker(nothing) as (executor, target, release):
            job = target
            if call == "cancel the run":
                job.pause()
                target = job.run_now()
                on_loop(executor, nothing)
            behind = job.run_now()
            on_loop(executor, nothing)
            return intrude(lambda: CALLS[call.split()[0]](executor, target), line, handler)

    assert lines_survived(attempt) > 5


@pytest.mark.parametrize("call", [lambda job: job.pause(), lambda job: job.reschedule(30)])
def test_ctrl_c_while_a_run_is_taken_back_from_a_worker_does_not_stall_its_job(call):
    def attempt(line):
        ran, reached = threading.Event(), True
        with run_waiting_for_a_worker(ran.set) as (_, job, release):
            with suppress(KeyboardInterrupt):
                reached = intrude(lambda: call(job), line, interrupt)
            release()
            job.resume()
            job.reschedule(0)
            assert ran.wait(PATIENCE)
        return reached

    assert lines_survived(attempt) > 5


def test_ctrl_c_while_an_extra_run_is_cancelled_does_not_stall_its_job():
    def attempt(line):
        ran, reached = threading.Event(), True
        with run_waiting_for_a_worker(nothing) as (executor, _, release):
            job = executor.schedule_at_fixed_rate(60, ran.set)
            extra = job.run_now()
            on_loop(executor, nothing)
            job.reschedule(0)
            with suppress(KeyboardInterrupt):
                reached = intrude(extra.cancel, line, interrupt)
            release()
            assert ran.wait(PATIENCE)
        return reached

    assert lines_survived(attempt) > 5


@pytest.mark.parametrize("call", ["submit", "schedule", "repeat"])
def test_ctrl_c_on_any_line_of_a_refused_call_takes_up_no_place(call):
    def attempt(line):
        with suppress(KeyboardInterrupt):
            try:
                intrude(lambda: CALLS[call](executor, None), line, interrupt)
            except tickwell.QueueFullError:
                return False
        assert executor.stats().pending == 1
        return True

    with tickwell.ManualExecutor(max_pending=1) as executor:
        executor.submit(nothing)
        assert lines_survived(attempt) > 5


@pytest.mark.parametrize("handler", [interrupt, lambda executor: executor.execute(nothing)])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_interrupted_first_use_leaves_no_thread_that_shutdown_cannot_join(workers, handler):
    def attempt(line):
        executor, reached = tickwell.ScheduledExecutor(workers=workers, watchdog=60), True
        with suppress(KeyboardInterrupt):
            reached = intrude(lambda: executor.submit(nothing), line, lambda _: handler(executor))
        wait_for_a_job(executor)
        closer = threading.Thread(target=executor.shutdown, daemon=True)
        closer.start()
        closer.join(PATIENCE)
        assert not closer.is_alive()
        return reached

    assert lines_survived(attempt) > 5


def test_a_submit_to_workers_that_meets_shutdown_does_not_hold_up_termination():
    def attempt(closing, waiting):
        count = itertools.count(1)

        def on_line(frame):
            line = next(count) if frame.f_code.co_filename.endswith("workers.py") else 0
            if line == closing:
                fired.append(line)
                executor.shutdown_gracefully(1000, 1000)
            elif line == waiting:
                wait_for_termination(executor)

        with running("workers") as executor, suppress(tickwell.ShutdownError), tracing(on_line):
            executor.submit(nothing)

    fired = []
    for closing, waiting in itertools.combinations(range(1, 12), 2):
        attempt(closing, waiting)
    assert len(set(fired)) > 5


def test_two_shutdowns_of_an_unstarted_executor_leave_no_watchdog_behind():
    def attempt(line):
        executor = tickwell.ScheduledExecutor(watchdog=60)
        arrived, resume = threading.Event(), threading.Event()

        def pause(frame):
            if frame.f_code.co_name in ("start_thread", "_serve"):
                paused.append(frame.f_code.co_name)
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

    paused, before = [], set(threading.enumerate())
    assert lines_survived(attempt) > 5 and paused
    until(lambda: set(threading.enumerate()) <= before)


def test_ctrl_c_on_any_line_of_timers_keeps_no_later_timer_alive(virtual):
    for line in itertools.count(1):
        with suppress(KeyboardInterrupt):
            if not intrude(virtual.timers, line, interrupt):
                break
    timer = weakref.ref(virtual.schedule(1, nothing))
    virtual.advance(2)
    gc.collect()
    assert timer() is None


def test_ctrl_c_on_any_line_of_adding_a_callback_does_not_keep_the_future_alive(virtual):
    futures = weakref.WeakSet()

    def attempt(line):
        future = virtual.submit(nothing)
        futures.add(future)
        with suppress(KeyboardInterrupt):
            return intrude(lambda: future.add_done_callback(nothing), line, interrupt)
        return True

    assert lines_survived(attempt) > 5
    virtual.advance(1)
    gc.collect()
    assert not futures


def test_timers_misses_none_however_often_the_loop_moves_them(threaded):
    timers, dice = [threaded.schedule(1000, nothing) for _ in range(5)], random.Random(1)

    def move():
        for timer in timers:
            timer.reschedule(dice.uniform(1000, 100_000))

    def on_line(frame):
        if frame.f_code is not tickwell._util.native.load.__code__:  # It would chase the moves.
            on_loop(threaded, move)

    with tracing(on_line):
        seen = threaded.timers()
    assert set(seen) == set(timers)
