import asyncio
import concurrent.futures as cf
import gc
import itertools
import math
import operator
import threading
import weakref
from contextlib import suppress
from functools import partial

import pytest
from support import (
    PATIENCE,
    SECOND,
    fail,
    nothing,
    on_loop,
    on_thread,
    on_threads,
    seconds,
    stuck,
    until,
)
from support.interleave import intrude, tracing

import tickwell


def test_wait_and_as_completed_mix_ours_with_standard_futures(executor):
    with cf.ThreadPoolExecutor(1) as pool:
        futures = [executor.schedule(0.01, abs, -1), pool.submit(abs, -2), executor.submit(abs, -3)]
        assert all(isinstance(future, cf.Future) for future in futures)
        assert sorted(f.result() for f in cf.as_completed(futures, PATIENCE)) == [1, 2, 3]
    never, failing = executor.schedule(3600, nothing), executor.schedule(0.01, fail, KeyError())
    assert cf.wait([never, failing], PATIENCE, cf.FIRST_EXCEPTION) == ({failing}, {never})


def test_a_cancelled_timer_is_done_at_once(executor):
    before, during = executor.schedule(3600, nothing), executor.schedule(3600, nothing)
    before.cancel()
    assert cf.wait([before], 0).done == {before}
    executor.schedule(0.02, during.cancel)
    assert cf.wait([during], PATIENCE).done == {during}
    with pytest.raises(cf.CancelledError):
        during.result()


def interrupted(call, handler, at):
    """Run `handler` at line number `at` of `call`, as a signal would. None if there is none."""
    lines = itertools.count()
    with tracing(lambda _: next(lines) == at and handler(), under=""):
        outcome = call()
    return outcome if next(lines) > at else None


@pytest.mark.parametrize("return_when", [cf.ALL_COMPLETED, cf.FIRST_COMPLETED, cf.FIRST_EXCEPTION])
def test_a_signal_handler_may_cancel_what_its_own_thread_is_waiting_for(threaded, return_when):
    seen = []
    for line in itertools.count():
        timer = threaded.schedule(3600, nothing)
        outcome = interrupted(partial(cf.wait, [timer], 0, return_when), timer.cancel, line)
        if outcome is None:
            break
        seen.append(timer in outcome.done)
    # Done at once, until the handler comes too late for `wait` to hear of it.
    assert seen[0]
    assert seen == sorted(seen, reverse=True)


@pytest.mark.parametrize("cancel_on", [operator.call, on_thread], ids=["a handler", "a thread"])
def test_as_completed_neither_loses_nor_blocks_a_cancel_on_any_of_its_lines(threaded, cancel_on):
    for line in itertools.count():
        timers = [threaded.schedule(3600, nothing) for _ in range(4)]
        timers[0].cancel()
        completed = cf.as_completed(timers, PATIENCE)
        assert next(completed) is timers[0]
        timers[1].cancel()
        cancel = partial(cancel_on, timers[2].cancel)
        if interrupted(partial(next, completed), cancel, line) is None:
            break
        assert next(completed).cancelled()  # though nothing rings again
        timers[3].cancel()
        assert list(completed) == [timers[3]]
    assert line > 10


def test_ctrl_c_on_any_line_of_a_cancel_still_tells_the_waiter_once(threaded):
    for line in itertools.count(1):
        first, timer, last = timers = [threaded.schedule(3600, nothing) for _ in range(3)]
        first.cancel()
        completed = cf.as_completed(timers, PATIENCE)
        assert next(completed) is first
        with suppress(KeyboardInterrupt):
            if not intrude(timer.cancel, line, lambda _: fail(KeyboardInterrupt())):
                break
        if not timer.cancelled():
            timer.cancel()
        assert next(completed) is timer
        last.cancel()
        assert list(completed) == [last]


def test_a_signal_handler_may_wait_for_what_its_own_thread_is_waiting_for(threaded):
    timer = threaded.schedule(3600, nothing)
    look = partial(cf.wait, [timer], 0)
    for line in itertools.count():
        outcome = interrupted(look, look, line)
        if outcome is None:
            break
        assert outcome.not_done == {timer}


def test_waiting_takes_an_endless_timeout_and_keeps_no_result_alive(threaded):
    timer = threaded.schedule(0.01, set)
    assert list(cf.as_completed([timer], math.inf)) == [timer]
    timer = threaded.schedule(0.01, set)
    assert cf.wait([timer], math.inf).done == {timer}
    on_loop(threaded, nothing)
    result = weakref.ref(timer.result())
    del timer
    until(lambda: on_loop(threaded, result) is None)


def test_a_finalizer_may_cancel_what_its_own_garbage_was_waiting_for(virtual):
    told = []

    class Session:
        def __init__(self):
            self.cycle = self
            first, self.reply = virtual.new_promise(), virtual.new_promise()
            first.set_result(None)
            self.reply.add_done_callback(told.append)
            self.stream = cf.as_completed([first, self.reply])
            next(self.stream)

        def __del__(self):
            self.reply.cancel()

    Session()
    gc.collect()
    assert len(told) == 1


def test_many_waiters_are_each_told_once(threaded, eager_switching):
    timers = [threaded.schedule(i / 10_000, nothing) for i in range(500)]
    counts = on_threads(4, lambda _: len(list(cf.as_completed(timers, PATIENCE))))
    assert counts == [500] * 4


def test_asyncio_takes_our_futures(threaded):
    async def main():
        assert await threaded.schedule(0.001, abs, -1) == 1
        assert await asyncio.wrap_future(threaded.submit(abs, -2)) == 2
        assert await asyncio.get_running_loop().run_in_executor(threaded, abs, -3) == 3
        timer = threaded.schedule(3600, nothing)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(timer, 0.01)
        await asyncio.sleep(0)
        assert timer.cancelled()

    asyncio.run(main())


def test_stop_iteration_does_not_hang_an_await(threaded):
    async def main():
        future = threaded.submit(next, iter(()))
        with pytest.raises(RuntimeError, match="StopIteration"):
            await asyncio.wait_for(asyncio.wrap_future(future), PATIENCE)
        assert isinstance(future.exception(), StopIteration)

    asyncio.run(main())


def test_a_falsy_exception_is_still_a_failure(virtual):
    class Falsy(Exception):
        def __bool__(self):
            return False

    with pytest.raises(Falsy):
        virtual.submit(fail, Falsy()).result()


def test_cancel_fails_once_the_job_has_started(executor):
    with stuck(executor) as job:
        assert job.running()
        assert (job.cancel(), job.reschedule(1), job.done()) == (False, False, False)
        with pytest.raises(TimeoutError):
            job.result(0.001)
    job.result(PATIENCE)
    assert (job.cancel(), job.running(), job.cancelled()) == (False, False, False)


def test_the_first_of_eleven_cancels_the_rest(virtual):
    timers = [virtual.schedule(1, lambda: [t.cancel() for t in timers[1:]]) for _ in range(11)]
    virtual.advance(1)
    assert timers[0].result() == [True] * 10
    assert timers[1].cancel()
    assert virtual.stats() == (0, 1, 0, 10, 0)


def test_callbacks_run_inline_and_listeners_on_the_loop_in_order(virtual):
    seen = []
    timer = virtual.schedule(1, nothing)
    for name in "abc":
        timer.add_listener(lambda _, name=name: seen.append((name, virtual.in_event_loop())))
    timer.add_listener(seen.append)
    timer.remove_listener(seen.append)
    timer.add_done_callback(lambda _: seen.append(("callback", virtual.in_event_loop())))
    on_thread(timer.cancel)
    timer.add_listener(lambda _: seen.append(("late", True)))
    assert seen == [("callback", False)]
    virtual.advance(5)
    assert seen[1:] == [("a", True), ("b", True), ("c", True), ("late", True)]


def test_listeners_start_an_unused_executor(threaded):
    promise, heard = threaded.new_promise(), cf.Future()
    promise.add_listener(lambda _: heard.set_result(threaded.in_event_loop()))
    promise.set_result(1)
    assert heard.result(PATIENCE)


def test_after_termination_listeners_run_in_the_caller(threaded):
    promise, seen = threaded.new_promise(), []
    promise.add_listener(lambda _: seen.append(threading.get_ident()))
    threaded.shutdown()
    assert not promise.done()
    promise.set_result(1)
    promise.add_listener(lambda _: seen.append(threading.get_ident()))
    assert seen == [threading.get_ident()] * 2


@pytest.mark.parametrize("terminated", [False, True])
def test_a_long_chain_of_listeners_does_not_overflow(threaded, terminated):
    chain = [threaded.new_promise() for _ in range(100_001)]
    for i, promise in enumerate(chain[:-1]):
        promise.add_listener(lambda done, i=i: chain[i + 1].set_result(done.result() + 1))
    if terminated:
        threaded.shutdown()
    chain[0].set_result(0)
    assert chain[-1].result(PATIENCE * 3) == 100_000


def test_blocking_the_loop_on_itself_is_an_error(executor):
    timer, periodic = executor.schedule(60, nothing), executor.schedule_at_fixed_rate(60, nothing)
    promise = executor.new_promise()
    for wait in (
        timer.result,
        timer.exception,
        promise.result,
        periodic.join,
        executor.await_termination,
    ):
        with pytest.raises(tickwell.DeadlockError, match="add_listener"):
            on_loop(executor, wait, 5)
    assert on_loop(executor, periodic.join, 0) is False
    with pytest.raises(TimeoutError):
        on_loop(executor, timer.result, 0)


def test_a_job_cannot_wait_for_itself(executor):
    for wait in (lambda: tickwell.current_run().future.result(), executor.await_termination):
        assert isinstance(executor.submit(wait).exception(PATIENCE), tickwell.DeadlockError)


def test_the_first_completion_of_a_promise_wins(virtual):
    promise = virtual.new_promise()
    assert promise.try_set_result(1)
    assert not (
        promise.try_set_result(2) or promise.try_set_exception(KeyError()) or promise.cancel()
    )
    with pytest.raises(cf.InvalidStateError):
        promise.set_result(2)
    with pytest.raises(cf.InvalidStateError):
        promise.set_exception(KeyError())
    assert promise.result() == 1


def test_racing_completers_have_one_winner(virtual, eager_switching):
    promises = [virtual.new_promise() for _ in range(3000)]
    wins = on_threads(4, lambda me: [promise.try_set_result(me) for promise in promises])
    for promise, *won in zip(promises, *wins, strict=True):
        assert won == [me == promise.result() for me in range(4)]


def test_an_uncancellable_promise(virtual):
    promise, cancelled = virtual.new_promise(), virtual.new_promise()
    assert promise.set_uncancellable() and not promise.cancel()
    assert cancelled.cancel() and not cancelled.set_uncancellable()
    with pytest.raises(TypeError, match="expected an exception"):
        promise.set_exception(KeyError)
    promise.set_exception(KeyError())
    assert isinstance(promise.exception(), KeyError)


def test_a_jobs_future_cannot_be_set(virtual):
    for future in (virtual.submit(abs, 1), virtual.schedule(1, abs, 1), virtual.termination_future):
        with pytest.raises(cf.InvalidStateError, match="new_promise"):
            future.set_result(2)
        with pytest.raises(cf.InvalidStateError):
            future.set_exception(KeyError())


def test_a_timer_describes_itself(virtual):
    late, soon, tie = (virtual.schedule(delay, print) for delay in (5400, 1, 1))
    assert (late.delay_ns(), late.delay(), late.delay("min"), late.delay(" H ")) == (
        5400 * SECOND,
        5400,
        90,
        1.5,
    )
    assert [soon.delay(unit) for unit in ("ns", "us", "ms", "d")] == [1e9, 1e6, 1e3, 1 / 86_400]
    with pytest.raises(ValueError, match="unknown unit 'm': use one of"):
        soon.delay("m")
    assert sorted([late, tie, soon]) == [soon, tie, late]
    assert len({soon, tie}) == 2
    assert repr(soon) == "<ScheduledFuture 'print' pending, due in 1.000s>"
    paused = virtual.schedule_at_fixed_rate(1, print)
    paused.pause()
    assert repr(paused) == "<PeriodicFuture 'print' paused>"
    soon.cancel()
    tie.cancel()
    virtual.advance(2)
    assert (soon.delay_ns(), soon.deadline_ns) == (0, SECOND)
    assert repr(soon) == "<ScheduledFuture 'print' cancelled>"


@pytest.mark.parametrize("delay", [1, 10, 100])
@pytest.mark.parametrize("call", [lambda fn, *args: fn(*args), on_thread], ids=["loop", "thread"])
def test_reschedule_moves_a_timer_behind_its_ties(virtual, call, delay):
    ran = []
    moved = virtual.schedule(10, lambda: ran.append(("moved", seconds(virtual))))
    virtual.schedule(delay, lambda: ran.append(("tie", seconds(virtual))))
    virtual.advance(0)
    assert call(moved.reschedule, delay)
    assert virtual.timeout() == moved.delay() == delay
    virtual.advance(200)
    assert ran == [("tie", delay), ("moved", delay)]
    assert not moved.reschedule(1)


def test_a_timer_moved_within_its_pass_waits(virtual):
    virtual.schedule(1, lambda: second.reschedule(0))
    second = virtual.schedule(1, nothing)
    virtual.stall(1)
    assert [virtual.run_due(), virtual.run_due(), virtual.run_due()] == [1, 1, 0]


def test_moving_a_timer_forward_wakes_the_loop(executor):
    timer = executor.schedule(3600, abs, -1)
    on_loop(executor, nothing)
    assert timer.reschedule(0.001)
    assert timer.result(PATIENCE) == 1
