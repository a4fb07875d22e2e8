"""A scope's jobs, and how they end."""

import asyncio
import copy
import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, Crank, Payload, fail, nothing, running, seconds, stuck, until

import tickwell
from tickwell import Scope
from tickwell.aio import AsyncioExecutor


def thread_name():
    return threading.current_thread().name


@pytest.fixture
def scope(virtual):
    return Scope("library", parent=virtual)


def test_it_is_a_scheduler_on_any_executor(executor):
    scope = Scope("library", parent=executor)
    assert isinstance(scope, tickwell.Scheduler) and scope.clock is executor.clock
    assert scope.schedule(0, executor.in_event_loop, run_on="loop").result(PATIENCE)
    assert scope.submit(pow, 2, exp=3).result(PATIENCE) == 8
    promise = scope.new_promise()
    scope.execute(lambda: promise.set_result(executor.in_event_loop()))
    assert promise.result(PATIENCE) and scope.close(PATIENCE)
    assert executor.stats() == (0, 3, 0, 0, 0)


def test_on_a_group_its_jobs_are_dealt_in_turn():
    with tickwell.ScheduledExecutorGroup(2, name="group") as group:
        with Scope("library", parent=group) as scope:
            names = [scope.submit(thread_name).result(PATIENCE) for _ in range(4)]
            jobs = [scope.schedule_at_fixed_rate(60, nothing, final_run=True) for _ in range(2)]
        assert names == ["group-0", "group-1"] * 2 and [job.runs for job in jobs] == [1, 1]


def test_its_run_on_covers_submit_and_never_execute():
    with running("workers", name="parent") as parent, ThreadPoolExecutor(1, "pool") as pool:
        plain, placed = Scope("a", parent=parent), Scope("b", parent=parent, run_on=pool)
        assert plain.submit(thread_name).result(PATIENCE).startswith("parent-worker")
        assert placed.submit(thread_name).result(PATIENCE) == "pool_0"
        assert placed.schedule(0, thread_name).result(PATIENCE) == "pool_0"
        assert placed.schedule(0, thread_name, run_on="loop").result(PATIENCE) == "parent"
        on_loop = Scope("c", parent=parent, run_on="loop")
        assert on_loop.submit(thread_name).result(PATIENCE) == "parent"
        where = placed.new_promise()
        placed.execute(lambda: where.set_result(thread_name()))
        assert where.result(PATIENCE) == "parent"


def test_its_failures_go_to_its_handler_or_else_the_parents(tolerant, failures):
    own = []
    Scope("a", parent=tolerant, error_handler=own.append).schedule(1, fail, KeyError(), name="a")
    Scope("b", parent=tolerant).schedule(1, fail, KeyError(), name="b")
    tolerant.advance(1)
    assert ([run.name for run in own], [run.name for run in failures]) == (["a"], ["b"])


def test_dropping_it_cancels_nothing(virtual):
    scope = Scope("library", parent=virtual)
    timer, dropped = scope.schedule(1, abs, -1), weakref.ref(scope)
    del scope
    assert dropped() is None and timer.result() == 1


def test_it_lists_its_own_jobs(virtual, scope):
    virtual.schedule(1, nothing)
    timer, paused = scope.schedule(1, nothing), scope.schedule_at_fixed_rate(1, nothing)
    paused.pause()
    scope.schedule(1, nothing).cancel()
    assert set(scope.jobs()) == set(copy.copy(scope).jobs()) == {timer, paused}
    assert repr(scope) == "<Scope 'library', 2 jobs>"
    scope.close()
    assert scope.jobs() == [] and repr(scope) == "<Scope 'library', closed>"


def test_it_keeps_nothing_of_a_job_that_has_ended(virtual, scope):
    gc.disable()
    try:
        jobs = [
            scope.schedule(1, Payload),
            scope.schedule(1, Payload, timeout=1),
            scope.schedule_at_fixed_rate(1, Payload().method, times=1, final_run=True),
            scope.schedule(5, Payload().method),
        ]
        jobs[-1].cancel()
        virtual.advance(1)
        jobs = [weakref.ref(job) for job in jobs]
        assert [job() for job in jobs] == [None] * 4
    finally:
        gc.enable()


def test_the_helpers_take_one(scope):
    debouncer = tickwell.Debouncer(scope, 60, nothing)
    debouncer()
    tries = tickwell.retry(scope, fail, OSError(), on=OSError, first=60, randomize=False)
    limited = tickwell.with_timeout(scope, scope.new_promise(), 60)
    scope.submit(nothing).result()
    assert scope.close()
    assert tries.cancelled() or tries.exception(1)
    assert limited.cancelled() or limited.exception(1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"parent": ThreadPoolExecutor(1)}, TypeError, "use run_on="),
        ({"parent": tickwell.shared}, TypeError, "parent must be"),
        ({"parent": Scope("outer")}, TypeError, "scopes do not nest"),
        ({"run_on": tickwell.blocking}, TypeError, "call it"),
        ({"error_handler": "log"}, TypeError, "error_handler=fn"),
        ({"name": None}, TypeError, "name"),
        ({"name": tickwell.ManualExecutor()}, TypeError, "name comes first"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        Scope(**{"name": "library"} | options)


class TestClose:
    def test_it_ends_its_own_jobs_and_no_other(self, virtual, scope):
        others = [virtual.schedule(5, abs, -1), Scope("b", parent=virtual).schedule(5, abs, -1)]
        own = [
            scope.schedule(1e-9, nothing),
            scope.schedule_with_fixed_delay(1, nothing),
            scope.schedule_cron("@daily", nothing, tz="UTC"),
        ]
        assert scope.close() and scope.close() and seconds(virtual) == 0
        assert all(job.cancelled() for job in own) and [job.result() for job in others] == [1, 1]

    def test_further_calls_are_refused_and_leave_nothing(self, virtual, scope):
        scope.close()
        for call in (
            scope.submit,
            scope.execute,
            lambda fn: scope.schedule(1, fn),
            lambda fn: scope.schedule_at_fixed_rate(1, fn, final_run=True),
        ):
            with pytest.raises(tickwell.ShutdownError, match="scope is closed"):
                call(pytest.fail)
        virtual.advance(5)
        assert virtual.stats() == (0, 0, 0, 0, 4) and scope.close(0)

    @pytest.mark.parametrize("timeout", [-1, math.nan, "10"])
    def test_a_bad_timeout_closes_nothing(self, scope, timeout):
        with pytest.raises((TypeError, ValueError), match="timeout"):
            scope.close(timeout)
        assert scope.submit(abs, -1).result() == 1

    def test_it_waits_for_a_run_which_is_asked_to_stop(self, executor):
        scope, entered = Scope("library", parent=executor), threading.Event()

        def work():
            entered.set()
            until(lambda: tickwell.current_run().stop_requested)
            return "stopped"

        job = scope.submit(work)
        assert entered.wait(PATIENCE) and scope.close(PATIENCE) and job.result(0) == "stopped"

    def test_it_says_when_a_run_is_left(self, executor):
        scope = Scope("library", parent=executor)
        with stuck(scope) as job:
            assert not scope.close(0) and not scope.close(0.01)
        assert scope.close(PATIENCE) and job.exception(0) is None

    def test_it_waits_for_a_function_that_has_timed_out(self):
        with running("workers", error_handler=nothing) as parent:
            scope = Scope("library", parent=parent)
            with stuck(scope, timeout=0.2) as job:
                assert isinstance(job.exception(PATIENCE), TimeoutError) and not scope.close(0.01)
            assert scope.close(PATIENCE)

    def test_it_ends_a_run_that_is_between_tries(self, tolerant):
        scope = Scope("library", parent=tolerant)
        job = scope.schedule(0, fail, OSError(), retry=tickwell.Retry(OSError, wait=lambda *_: 5))
        tolerant.advance(1)
        assert scope.close() and job.done() and seconds(tolerant) == 1

    def test_in_its_own_job_it_does_not_wait(self, executor):
        scope = Scope("library", parent=executor)
        flusher = scope.schedule_at_fixed_rate(60, nothing, final_run=True)
        assert scope.submit(scope.close, None).result(PATIENCE) is False
        assert flusher.join(PATIENCE) and flusher.runs == 1

    def test_nor_on_the_parents_loop(self, executor):
        busy, idle = Scope("busy", parent=executor), Scope("idle", parent=executor)
        flusher = busy.schedule_at_fixed_rate(60, nothing, final_run=True, run_on="loop")
        idle.schedule(60, nothing)
        both = executor.schedule(0, lambda: (busy.close(None), idle.close(None)), run_on="loop")
        assert both.result(PATIENCE) == (False, True)
        assert flusher.join(PATIENCE) and flusher.runs == 1

    def test_racing_callers_are_refused_or_accounted_for(self, executor, eager_switching):
        scope, futures = Scope("library", parent=executor), []

        def call():
            with pytest.raises(tickwell.ShutdownError):
                while True:
                    futures.append(scope.submit(nothing))
                    futures.append(scope.schedule_at_fixed_rate(60, nothing, final_run=True))

        with ThreadPoolExecutor(2) as pool:
            callers = [pool.submit(call) for _ in range(2)]
            until(lambda: len(futures) > 100)
            assert scope.close(PATIENCE)
        assert [caller.result() for caller in callers] and scope.close(PATIENCE)
        assert all(future.done() for future in futures)
        assert {f.runs for f in futures if isinstance(f, tickwell.PeriodicFuture)} == {1}


class TestAsync:
    def test_aclose_waits_without_blocking(self):
        async def main():
            async with AsyncioExecutor() as parent:
                release = asyncio.Event()
                async with Scope("library", parent=parent) as scope:
                    flusher = scope.schedule_at_fixed_rate(60, release.wait, final_run=True)
                    asyncio.get_running_loop().call_later(0.01, release.set)
                assert flusher.runs == 1 and await scope.aclose(0)

        asyncio.run(main())

    @pytest.mark.parametrize("as_run_on", [False, True])
    def test_coroutines_are_asked_to_stop_only_when_time_is_up(self, as_run_on, threaded, caplog):
        async def main():
            async with AsyncioExecutor() as host:
                where = {"parent": threaded, "run_on": host} if as_run_on else {"parent": host}
                scope, entered = Scope("library", **where), asyncio.Event()

                async def hang():
                    entered.set()
                    await asyncio.sleep(3600)

                job = scope.submit(hang)
                await entered.wait()
                if not as_run_on:
                    assert not scope.close()  # This is the parent's loop.
                    await asyncio.sleep(0.01)
                    assert job.running()
                assert not await scope.aclose(0.01)
                assert await scope.aclose(PATIENCE) and job.cancelled()

        asyncio.run(main())
        [warning] = caplog.messages
        assert "'library'" in warning and "hang" in warning

    def test_in_its_own_job_it_does_not_wait(self):
        async def main():
            async with AsyncioExecutor() as parent:
                scope = Scope("library", parent=parent)
                assert await scope.submit(scope.aclose, None) is False

        asyncio.run(main())

    def test_in_virtual_time_it_advances(self, scope):
        flusher = scope.schedule_at_fixed_rate(60, nothing, final_run=True)
        assert asyncio.run(scope.aclose()) and flusher.runs == 1


class TestFinalRun:
    @pytest.mark.parametrize("paused", [False, True])
    @pytest.mark.parametrize("how", ["close", "shutdown", "graceful"])
    def test_it_is_made_once_after_the_future_is_cancelled(self, virtual, scope, how, paused):
        seen = []

        def flush():
            run = tickwell.current_run()
            seen.append((run.future.cancelled(), run.deadline_ns, run.stop_requested))

        job = scope.schedule_at_fixed_rate(1, flush, final_run=True)
        virtual.advance(1)
        if paused:
            job.pause()
        graceful = virtual.shutdown_gracefully
        {"close": scope.close, "shutdown": virtual.shutdown, "graceful": graceful}[how]()
        assert job.join(1) and scope.close()
        virtual.shutdown()
        assert seen == [(False, 10**9, False), (True, None, False)] and job.runs == 2

    @pytest.mark.parametrize("how", ["cancel", "times", "stop", "cancel_futures"])
    def test_there_is_none(self, virtual, scope, how):
        fn = (lambda: fail(tickwell.StopRepeating())) if how == "stop" else nothing
        job = scope.schedule_at_fixed_rate(1, fn, final_run=True, times=1 + (how != "times"))
        virtual.advance(1)
        if how == "cancel":
            job.cancel()
        if how == "cancel_futures":
            virtual.shutdown(cancel_futures=True)
        assert scope.close() and job.join(0) and job.runs == 1

    def test_it_follows_the_run_in_progress(self):
        crank, parent = Crank(), tickwell.ManualExecutor()
        scope = Scope("library", parent=parent, run_on=crank)
        job = scope.schedule_at_fixed_rate(60, nothing, initial_delay=0, final_run=True)
        parent.run_due()
        assert not scope.close()
        for runs in (0, 1):
            parent.run_due()
            assert len(crank.calls) == 1 and job.runs == runs and not job.join(0)
            crank.turn()
        assert job.join(0) and job.runs == 2 and scope.close()

    def test_shutdown_waits_for_it_before_the_hooks(self, executor):
        seen = []
        executor.add_shutdown_hook(lambda: seen.append("hook"))
        executor.schedule_with_fixed_delay(60, seen.append, "final", final_run=True)
        executor.shutdown()
        assert seen == ["final", "hook"]

    def test_it_has_no_slot_and_makes_no_claim(self, scope, tmp_path):
        claims, slots = tickwell.claims.SQLiteClaims(tmp_path / "claims.db"), []

        def report():
            slots.append(tickwell.current_run().slot)

        scope.schedule_cron("@daily", report, tz="UTC", name="a", claims=claims, final_run=True)
        assert scope.close() and slots == [None] and claims.last("a") is None

    def test_it_is_retried_and_its_failure_is_reported(self, tolerant, failures):
        scope, retry = Scope("a", parent=tolerant), tickwell.Retry(OSError, wait=lambda *_: 1)
        job = scope.schedule_at_fixed_rate(60, fail, OSError(), final_run=True, retry=retry)
        assert scope.close() and seconds(tolerant) == 4
        assert [run.attempt for run in failures] == [5] and job.failures == 1

    def test_its_tries_end_with_the_wait(self, tolerant, failures):
        scope, retry = Scope("a", parent=tolerant), tickwell.Retry(OSError, wait=lambda *_: 60)
        job = scope.schedule_at_fixed_rate(60, fail, OSError(), final_run=True, retry=retry)
        assert not scope.close(3) and seconds(tolerant) == 3
        assert job.join(0) and len(failures) == 1

    def test_one_that_close_could_not_wait_for_still_happens(self, threaded):
        scope, asked = Scope("library", parent=threaded), []
        job = scope.schedule_at_fixed_rate(
            60, lambda: asked.append(tickwell.current_run().stop_requested), final_run=True
        )
        with stuck(threaded):
            assert not scope.close(0.01)
        assert job.join(PATIENCE) and asked == [True]


def test_a_final_run_sees_what_the_callbacks_of_cancelled_timers_have_done(threaded):
    scope, buffer, flushed = Scope("client", parent=threaded), [], []

    def record(_):
        threaded.submit(nothing).result(PATIENCE)  # A final run that is queued goes before this.
        buffer.append("cancelled")

    flusher = scope.schedule_at_fixed_rate(60, lambda: flushed.extend(buffer), final_run=True)
    for _ in range(3):
        scope.schedule(60, nothing).add_done_callback(record)
    scope.close()
    assert flusher.join(PATIENCE)
    assert flushed == ["cancelled"] * 3
