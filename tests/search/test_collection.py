"""Finalizers that change an executor from inside a call to it.

Python 3.11 may collect at any allocation, even in the middle of one C call.
"""

import gc
import weakref
from contextlib import ExitStack, contextmanager

import pytest
from support import (
    Payload,
    frees_at_once,
    interpreted_only,
    nothing,
    on_thread,
    posix_only,
    run_script,
)
from support.interleave import intrude

from tickwell.testing import VirtualExecutor


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@contextmanager
def collection_after(allocations, finalizer):
    thresholds = gc.get_threshold()
    gc.collect()
    gc.disable()
    litter = Payload()
    litter.cycle = litter
    weakref.finalize(litter, finalizer)
    hoard = [({}, []) for _ in range(100)]  # a recycled one would not count as an allocation
    del litter
    gc.set_threshold(max(gc.get_count()[0] + allocations, 1))
    gc.enable()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        del hoard
        gc.collect()


def test_a_finalizer_may_add_a_listener_in_the_middle_of_adding_the_first(virtual):
    def attempt(allocations):
        timer, told = virtual.schedule(1, nothing), []
        with collection_after(allocations, lambda: timer.add_listener(told.append)):
            timer.add_listener(told.append)
        virtual.advance(1)
        assert told == [timer, timer]

    for allocations in range(12):
        attempt(allocations)


def test_a_finalizer_may_cancel_a_timer_while_the_loop_takes_it_in():
    def attempt(allocations):
        with VirtualExecutor() as executor:
            first, *rest = on_thread(lambda: [executor.schedule(5, int) for _ in range(9)])
            with collection_after(allocations, first.cancel):
                executor.advance(1)
            executor.advance(4)
            assert first.cancelled()
            assert [timer.result() for timer in rest] == [0] * 8

    for allocations in range(40):
        attempt(allocations)


@interpreted_only
def test_a_finalizer_may_cancel_timers_on_any_line_of_listing_them():
    def attempt(line, allocations):
        with VirtualExecutor() as executor, ExitStack() as stack:
            doomed = [executor.schedule(5, nothing) for _ in range(50)]
            kept, seen = executor.schedule(1, nothing), []
            trap = collection_after(allocations, lambda: [doomed.pop().cancel() for _ in range(50)])
            reached = intrude(
                lambda: seen.extend(executor.timers()), line, lambda _: stack.enter_context(trap)
            )
            assert kept in seen
        return reached

    assert all(attempt(line, allocations) for line in range(1, 40) for allocations in range(6))


@posix_only
@pytest.mark.parametrize("workers", ["0", "1"])
@frees_at_once
def test_a_fork_while_a_job_lets_go_of_its_arguments_leaves_no_future_running(workers):
    script = """
        import os, sys, threading, tickwell

        entered, leave, go = threading.Event(), threading.Event(), threading.Event()

        class Slow:
            def __del__(self):
                entered.set()
                leave.wait()

        executor = tickwell.ScheduledExecutor(workers=int(sys.argv[1]))
        executor.submit(go.wait)
        future = executor.submit(id, Slow())
        go.set()
        entered.wait()
        if not os.fork():
            os._exit(not future.done())
        leave.set()
        assert os.wait()[1] == 0
    """
    run_script(script, workers)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_finalizer_may_call_the_executor_from_a_thread_that_it_is_still_starting(workers):
    script = """
        import sys, threading, tickwell

        executor, futures = tickwell.ScheduledExecutor(workers=int(sys.argv[1])), []
        set_native_id = threading.Thread._set_native_id

        def collect(thread):  # `Thread.start` is still waiting when this runs.
            threading.Thread._set_native_id = set_native_id
            futures.append(executor.submit(pow, 2, 3))
            set_native_id(thread)

        threading.Thread._set_native_id = collect
        assert executor.submit(int).result() == 0
        assert futures[0].result() == 8
        executor.shutdown()
    """
    run_script(script, workers)


def test_a_finalizer_may_take_the_last_idle_worker_at_any_allocation_of_a_submit():
    run_script("""
        import gc, threading, time, tickwell

        class Litter:
            def __del__(self):
                if submitting and threading.current_thread() is threading.main_thread():
                    executor.submit(lambda: (entered.set(), leave.wait()))
                    entered.wait()

        kept, submitting = [], False
        with tickwell.ScheduledExecutor(workers=1) as executor:
            for allocations in range(12):
                entered, leave = threading.Event(), threading.Event()
                executor.submit(int).result()
                time.sleep(0.01)  # The worker goes idle.
                gc.collect()
                litter = Litter()
                litter.cycle = litter
                kept += ([] for _ in range(100))  # A list that is reused is not an allocation.
                del litter
                submitting = True
                gc.set_threshold(gc.get_count()[0] + allocations)
                future = executor.submit(pow, 2, 3)
                submitting = False
                gc.set_threshold(700)
                leave.set()
                assert future.result() == 8
    """)
