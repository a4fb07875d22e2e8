"""Compiled, a new future may have the memory of an old one. Nothing else of it may remain."""

import asyncio
import gc
import weakref

import pytest
from support import Payload, frees_at_once, nothing, run_script

import tickwell

pytestmark = frees_at_once

MAKERS = {
    "task": lambda executor: executor.submit(nothing),
    "timer": lambda executor: executor.schedule(1, nothing),
    "promise": lambda executor: executor.new_promise(),
    "periodic": lambda executor: executor.schedule_at_fixed_rate(1, nothing),
}


@pytest.fixture(params=MAKERS)
def make(request, virtual):
    return lambda: MAKERS[request.param](virtual)


def test_a_future_takes_its_attributes_references_and_callbacks_with_it(virtual, make):
    told, gone = [], []
    for turn in range(5):
        future = make()
        assert not (future.done() or vars(future) or weakref.getweakrefcount(future))
        future.payload = Payload()
        future.add_done_callback(lambda _, turn=turn: told.append(turn))
        refs = [weakref.ref(future, gone.append), weakref.ref(future.payload)]
        future.cancel()
        virtual.advance(0)
        del future
        assert [ref() for ref in refs] == [None, None]
    assert told == [0, 1, 2, 3, 4]
    assert len(gone) == 5


def test_the_collector_finds_a_cycle_through_a_future_that_is_not_the_first(virtual, make):
    for _ in range(3):
        future = make()
        future.itself, ref = future, weakref.ref(future)
        future.cancel()
        virtual.advance(0)
        del future
        gc.collect()
        assert ref() is None


def test_the_collector_finds_a_cycle_through_the_callback_of_a_pending_promise(threaded):
    holder = Payload()
    holder.promise, ref = threaded.new_promise(), weakref.ref(holder)
    holder.promise.add_done_callback(holder.method)
    del holder
    gc.collect()
    assert ref() is None


def test_a_finalizer_that_is_patched_in_runs_for_every_future(virtual, monkeypatch):
    gc.collect()
    results = []
    finalize = lambda promise: results.append(promise.result())  # noqa: E731
    monkeypatch.setattr(tickwell.Promise, "__del__", finalize, raising=False)
    for number in range(3):
        virtual.new_promise().set_result(number)
    assert results == [0, 1, 2]


def test_a_long_chain_of_futures_is_freed_without_overflowing_the_stack():
    run_script("""
        import tickwell

        executor, last = tickwell.ManualExecutor(), None
        for _ in range(300_000):
            promise = executor.new_promise()
            promise.set_result(last)
            last = promise
        del promise, last
    """)


def test_a_finalizer_may_change_the_class_of_a_future():
    run_script("""
        import gc, tickwell

        class Other(tickwell.Promise):
            pass

        tickwell.Promise.__del__ = lambda promise: setattr(promise, "__class__", Other)
        executor = tickwell.ManualExecutor()
        for _ in range(2000):
            executor.new_promise()
        gc.collect()
        assert not executor.new_promise().done()
    """)


def test_the_collector_finds_a_task_that_was_left_awaiting_a_timer_with_a_callback(threaded):
    async def wait(timer, _):
        await timer

    timer, payload, loop = threaded.schedule(60, nothing), Payload(), asyncio.new_event_loop()
    timer.add_done_callback(nothing)
    task, ref = loop.create_task(wait(timer, payload)), weakref.ref(payload)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    timer.cancel()
    threaded.shutdown()
    del timer, payload, task
    gc.collect()
    assert ref() is None
