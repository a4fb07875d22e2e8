import asyncio
import concurrent.futures as cf
import contextlib
import contextvars
import gc
import threading
from functools import partial

import pytest
from support import (
    PATIENCE,
    Crank,
    fail,
    new_loop,
    nothing,
    on_loop,
    on_thread,
    run_script,
    running,
    until,
)
from support.interleave import intrude

import tickwell
from tickwell.aio import AsyncioExecutor

who = contextvars.ContextVar("who", default=None)


@pytest.fixture(params=["asyncio", "uvloop"])
def loop(request):
    with contextlib.closing(new_loop(request.param)) as loop:
        yield loop


@pytest.fixture
def run(loop):
    return lambda main: loop.run_until_complete(asyncio.wait_for(main(), PATIENCE))


async def look():
    await asyncio.sleep(0.001)
    return who.get(), tickwell.current_run()


def test_a_coroutine_job_is_a_task_with_its_context_and_run(run, failures):
    async def broken():
        await asyncio.sleep(0)
        raise KeyError

    async def main():
        async with AsyncioExecutor(error_handler=failures.append) as executor:
            who.set("caller")
            jobs = [executor.schedule(0.001, look), executor.submit(lambda: look())]
            for job in jobs:
                value, run = await job
                assert (value, run.future) == ("caller", job)
            with pytest.raises(KeyError):
                await executor.schedule(0, broken)
            last = executor.schedule(0.01, look)
        assert last.done() and executor.is_terminated() and tickwell.current_run() is None

    run(main)
    assert len(failures) == 1


@pytest.mark.parametrize("method", ["submit", "schedule"])
def test_awaiting_a_job_that_is_due_takes_one_iteration_of_the_host(loop, run, method):
    async def main():
        iterations = []

        async def count():
            while True:
                iterations.append(None)
                await asyncio.sleep(0)

        async with AsyncioExecutor() as executor:
            counter = asyncio.create_task(count())
            start = executor.submit if method == "submit" else partial(executor.schedule, 0)
            assert [await start(abs, -n) for n in range(20)] == list(range(20))
            assert len(iterations) == 20
            counter.cancel()

    run(main)


def test_a_due_job_that_its_pass_does_not_end_is_awaited_to_the_end_or_cancelled(run):
    async def main():
        async with AsyncioExecutor(error_handler=nothing) as executor:
            assert (await executor.schedule(0, lambda: look()))[1].attempt == 1
            tries = iter([0, 1])
            retry = tickwell.Retry(ZeroDivisionError, first=0.001)
            assert await executor.schedule(0, lambda: 6 // next(tries), retry=retry) == 6

            job = executor.schedule(0, lambda: asyncio.Event().wait())
            asyncio.current_task().cancel()
            with pytest.raises(asyncio.CancelledError):
                await job
            asyncio.current_task().uncancel()
        assert job.cancelled()

    run(main)


def test_cancel_asks_a_running_coroutine_to_stop(run):
    async def main():
        started = asyncio.Event()

        async def job(stubborn):
            try:
                started.set()
                await asyncio.Future()  # which nothing else refers to
            except asyncio.CancelledError:
                if not stubborn:
                    raise
            return "finished anyway"

        async with AsyncioExecutor() as executor:
            jobs = [executor.submit(job, stubborn) for stubborn in (False, True)]
            await started.wait()
            gc.collect()
            assert [job.cancel() for job in jobs] == [False, False]
        assert jobs[0].cancelled() and jobs[1].result(0) == "finished anyway"

    run(main)


def test_periodic_coroutines_do_not_overlap_and_finish_when_cancelled(run):
    events = []

    async def main():
        async def job():
            events.append("start")
            if len(events) == 5:
                future.cancel()
            await asyncio.sleep(0.005)
            events.append("end")

        async with AsyncioExecutor() as executor:
            future = executor.schedule_at_fixed_rate(0.001, job, missed="burst")
            await asyncio.wait([asyncio.wrap_future(future)])

    run(main)
    assert events == ["start", "end"] * 3


def test_an_exception_in_the_block_stops_coroutines(run):
    async def main():
        with pytest.raises(KeyError):
            async with AsyncioExecutor() as executor:
                jobs = [executor.submit(asyncio.sleep, 3600), executor.schedule(3600, nothing)]
                await executor.submit(nothing)
                raise KeyError
        assert all(job.cancelled() for job in jobs)

    run(main)


def test_it_arms_one_loop_timer_and_does_not_spin(loop, run):
    class Counting(type(loop)):
        calls = 0

        def call_later(self, *args, **kwargs):
            self.calls += 1
            return super().call_later(*args, **kwargs)

        def call_soon(self, *args, **kwargs):
            self.calls += 1
            return super().call_soon(*args, **kwargs)

    async def main():
        executor = AsyncioExecutor()
        for _ in range(1000):
            executor.schedule(3600, nothing)
        for _ in range(20):
            await executor.schedule(0.0024, nothing)
        executor.shutdown(cancel_futures=True)

    with contextlib.closing(Counting()) as counting:
        counting.run_until_complete(main())
    assert counting.calls < 20 * 10


def test_a_stopped_loop_is_never_waited_for(loop, run):
    async def make():
        return AsyncioExecutor()

    executor = run(make)
    timer = executor.schedule(0.001, abs, -1)
    assert not executor.in_event_loop()
    with pytest.raises(tickwell.DeadlockError):
        timer.result()
    executor.shutdown()
    on_thread(executor.shutdown)
    assert not executor.is_terminated()
    run(lambda: executor.termination_future)
    assert timer.result(0) == 1


def test_a_loop_may_move_to_another_thread(loop, run):
    async def make():
        executor = AsyncioExecutor()
        await executor.schedule(0, nothing)
        return executor

    executor = run(make)
    thread = threading.Thread(target=loop.run_forever)
    started = threading.Event()
    loop.call_soon(started.set)
    thread.start()
    started.wait()
    assert not executor.in_event_loop()
    assert executor.schedule(0.001, threading.current_thread).result(PATIENCE) is thread
    executor.shutdown()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.mark.parametrize("call", ["submit", "schedule", "shutdown", "is_terminated", "cancel"])
def test_once_the_loop_has_closed_the_next_call_ends_it(loop, run, call):
    executor, hooks = AsyncioExecutor(loop), []
    executor.add_shutdown_hook(lambda: hooks.append(1))
    jobs = [executor.schedule(3600, nothing), executor.submit(asyncio.sleep, 3600)]
    other = executor.schedule(3600, nothing)
    run(lambda: executor.submit(nothing))
    loop.close()
    if call in ("submit", "schedule"):
        with pytest.raises(tickwell.ShutdownError):
            executor.submit(nothing) if call == "submit" else executor.schedule(7200, nothing)
    else:
        other.cancel() if call == "cancel" else getattr(executor, call)()
    assert all(job.cancelled() for job in jobs) and hooks == [1]
    assert executor.is_terminated()


def test_a_coroutine_that_ends_as_the_loop_stops_keeps_its_outcome(loop):
    async def last():
        loop.stop()
        return 1

    executor = AsyncioExecutor(loop)
    job = executor.submit(last)
    loop.run_forever()
    loop.close()
    assert executor.is_terminated() and job.result(0) == 1


@pytest.mark.parametrize("noticed", [False, True])
@pytest.mark.parametrize("options", [{}, {"timeout": 3600}])
def test_a_run_that_outlasts_the_loop_is_reported(loop, run, failures, options, noticed):
    executor, crank, told = AsyncioExecutor(loop, error_handler=failures.append), Crank(), []
    job = executor.schedule(0, fail, ValueError("late"), run_on=crank, **options)
    job.add_listener(told.append)
    executor.add_shutdown_hook(lambda: told.append("hook"))

    async def hand_over():
        while not crank.calls:
            await asyncio.sleep(0)

    run(hand_over)
    executor.execute(nothing)  # The loop closes with this wake-up unserved.
    loop.close()
    if noticed:
        assert not executor.await_termination(0.001)
    on_thread(crank.turn)
    assert told == [job, "hook"] and [run.error for run in failures] == [job.exception(0)]
    assert executor.is_terminated()


@pytest.mark.parametrize("kind", ["asyncio", "uvloop"])
def test_it_serves_as_the_run_on_of_a_thread(kind):
    started = threading.Event()

    async def forever():
        started.set()
        await asyncio.sleep(3600)

    def call():
        who.set("caller")
        return executor.schedule(0, look)

    with running(kind) as host, running("thread", run_on=host) as executor:
        job = contextvars.Context().run(call)
        value, run = job.result(PATIENCE)
        assert (value, run.future) == ("caller", job)
        endless = executor.submit(forever)
        assert started.wait(PATIENCE) and not endless.cancel()
        executor.shutdown()
        assert endless.cancelled()


def test_cancel_says_false_for_a_started_coroutine_however_soon_it_stops():
    def check(line):
        started, answers = threading.Event(), []

        async def forever():
            started.set()
            await asyncio.sleep(3600)

        job = executor.submit(forever)
        assert started.wait(PATIENCE)
        reached = intrude(
            lambda: answers.append(job.cancel()), line, lambda _: cf.wait([job], 0.005)
        )
        assert answers == [False] and cf.wait([job], PATIENCE).done and job.cancelled()
        return reached

    with running("asyncio") as executor:
        line = 1
        while check(line):
            line += 1


def test_a_loop_that_closes_under_a_handed_over_job_does_not_hang_shutdown(loop, failures):
    with tickwell.ScheduledExecutor(
        run_on=AsyncioExecutor(loop), error_handler=failures.append
    ) as executor:
        job = executor.submit(nothing)
        until(job.running)
        on_loop(executor, loop.close)
    assert isinstance(job.exception(0), tickwell.RejectedError)


def test_a_periodic_run_that_awaits_something_cancelled_has_failed(run, failures):
    async def job():
        raise asyncio.CancelledError

    async def main():
        async with AsyncioExecutor(error_handler=failures.append) as executor:
            await executor.schedule_at_fixed_rate(0.001, job, times=2)

    run(main)
    assert len(failures) == 2


def test_a_plain_with_block_says_that_it_cannot_wait(run, caplog):
    async def main():
        with AsyncioExecutor() as executor:
            timer = executor.schedule(0.001, abs, -1)
        assert await timer == 1

    run(main)
    assert "use `async with`" in caplog.text


def test_it_needs_a_loop():
    with pytest.raises(RuntimeError, match="no event loop is running"):
        AsyncioExecutor()


@pytest.mark.one_form
def test_a_long_wait_for_a_running_coroutine_is_explained(run, caplog):
    async def main():
        started = asyncio.Event()

        async def poll():
            started.set()
            while "waiting for the running job 'poll'" not in caplog.text:
                await asyncio.sleep(0.01)

        async with AsyncioExecutor() as executor:
            job = executor.schedule_at_fixed_rate(0.001, poll, name="poll")
            await started.wait()
        return job

    assert run(main).runs == 1


@pytest.mark.parametrize("kind", ["asyncio", "uvloop"])
def test_ctrl_c_just_before_a_pass_leaves_the_timers_running(kind):
    script = """
        import _thread, asyncio, contextlib, signal, sys
        from support import PATIENCE, new_loop
        from tickwell.aio import AsyncioExecutor

        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop = new_loop(sys.argv[1])
        executor = AsyncioExecutor(loop)
        loop.call_soon(_thread.interrupt_main)  # uvloop enters no Python between this and our pass.
        timer = executor.schedule(0, pow, 2, 3)
        with contextlib.suppress(KeyboardInterrupt):
            loop.run_forever()
        assert loop.run_until_complete(asyncio.wait_for(timer, PATIENCE)) == 8
    """
    new_loop(kind).close()
    run_script(script, kind)


def test_a_with_block_that_leaves_jobs_on_a_stopped_loop_says_so(loop, caplog):
    with AsyncioExecutor(loop) as executor:
        executor.schedule(1, nothing)
    assert "use `async with`" in caplog.text
    executor.shutdown(cancel_futures=True)
