import asyncio
import math
import threading

import pytest
from support import (
    KINDS,
    PATIENCE,
    Clock,
    Crank,
    fail,
    nothing,
    on_loop,
    on_thread,
    on_threads,
    running,
    seconds,
    stuck,
    until,
)

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.testing import VirtualExecutor


def test_shutdown_refuses_new_work_and_lets_one_shots_run(executor):
    with stuck(executor, run_on="loop"):
        timer, never = executor.schedule(0.05, abs, -1), executor.schedule(math.inf, nothing)
        periodic = executor.schedule_at_fixed_rate(0.01, nothing)
        assert not (executor.is_shutting_down() or executor.is_shutdown())
        executor.shutdown(wait=False)
        assert executor.is_shutting_down() and executor.is_shutdown()
        assert periodic.cancelled() and never.cancelled() and not timer.reschedule(0)
        assert not executor.await_termination(0.001)
        for call in (executor.submit, executor.execute, lambda fn: executor.schedule(0, fn)):
            with pytest.raises(
                tickwell.ShutdownError, match=r"^cannot schedule new futures after shutdown"
            ):
                call(nothing)
    executor.shutdown()
    assert executor.is_terminated() and timer.result(0) == 1
    assert executor.stats() == (0, 2, 0, 2, 3)


def test_cancel_futures_cancels_at_once_and_logs_dropped_calls(executor, caplog):
    with stuck(executor, run_on="loop") as started:
        timer = executor.schedule(3600, nothing)
        executor.execute(print)
        executor.shutdown(wait=False, cancel_futures=True)
        assert timer.cancelled() and started.running()
    assert executor.await_termination(PATIENCE) and started.exception(0) is None
    assert "dropped 1 execute() call(s) that had not started: 'print'" in caplog.text


@pytest.mark.parametrize("how", ["plain", "cancel", "graceful"])
def test_every_future_is_done_at_termination(executor, how, eager_switching):
    futures = []

    def work(thread):
        if thread == 0:
            until(lambda: len(futures) > 500)
            if how == "graceful":
                return executor.shutdown_gracefully(0, 0.05)
            return executor.shutdown(wait=False, cancel_futures=how == "cancel")
        with pytest.raises(tickwell.ShutdownError):
            while True:
                futures.append(executor.submit(nothing))
                futures.append(executor.schedule(0.001, nothing))
        return None

    pending = []
    executor.add_shutdown_hook(lambda: pending.extend(f for f in futures.copy() if not f.done()))
    on_threads(4, work)
    assert executor.await_termination(PATIENCE)
    assert not pending and all(future.done() for future in futures)
    assert executor.stats().pending == 0


def test_jobs_then_hooks_then_listeners_then_termination(executor):
    seen = []
    promise = executor.new_promise()
    promise.add_listener(lambda _: seen.append(("listener", executor.is_terminated())))
    executor.add_shutdown_hook(lambda: promise.set_result(seen.append(executor.in_event_loop())))
    executor.add_shutdown_hook(lambda: seen.append("second hook"))
    executor.schedule(0.01, seen.append, "job")
    executor.shutdown()
    executor.shutdown()
    assert seen == ["job", True, "second hook", ("listener", False)]
    with pytest.raises(tickwell.ShutdownError, match="hooks have run"):
        executor.add_shutdown_hook(nothing)


def test_shutdown_in_a_job_does_not_wait(executor):
    assert executor.submit(executor.shutdown).result(PATIENCE) is None
    assert executor.await_termination(PATIENCE)


def test_an_unused_executor_ends_without_a_thread(monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    with tickwell.ScheduledExecutor(workers=2) as executor:
        pass
    assert executor.is_terminated()


def test_an_exception_in_the_block_cancels_everything():
    with pytest.raises(KeyError), tickwell.ScheduledExecutor() as executor:
        timer = executor.schedule(3600, nothing)
        raise KeyError
    assert timer.cancelled() and executor.is_terminated()


def test_a_long_wait_is_explained_and_ends_with_a_cancel(threaded, caplog):
    timer = threaded.schedule(3600, nothing, name="slowpoke")
    waiter = threading.Thread(target=threaded.shutdown)
    waiter.start()
    until(lambda: "'slowpoke'" in caplog.text and "cancel_futures=True" in caplog.text)
    timer.cancel()
    waiter.join(PATIENCE)
    assert threaded.is_terminated()


def test_so_is_a_long_wait_for_a_running_job(threaded, caplog):
    waiter = threading.Thread(target=threaded.shutdown)
    with stuck(threaded, name="slowpoke"):
        waiter.start()
        until(lambda: "waiting for the running job 'slowpoke'" in caplog.text)
    waiter.join(PATIENCE)


def test_leaving_the_block_warns_of_a_periodic_job_that_never_ran(caplog):
    with tickwell.ScheduledExecutor() as executor:
        executor.schedule_at_fixed_rate(0.001, nothing, times=1).result(PATIENCE)
        executor.schedule_at_fixed_rate(60, nothing, name="report")
        executor.schedule_at_fixed_rate(60, nothing)
    (warning,) = caplog.messages
    assert "'report' and 1 more" in warning and "future.result()" in warning


def test_a_service_that_stops_before_its_nightly_job_gets_no_advice(caplog):
    async def lifespan():
        async with AsyncioExecutor() as executor:
            executor.schedule_cron("30 2 * * *", nothing, tz="UTC")
        with tickwell.ScheduledExecutor() as executor:
            executor.schedule_cron("30 2 * * *", nothing, tz="UTC")

    asyncio.run(lifespan())
    with tickwell.ScheduledExecutor() as executor:
        tickwell.Scope("service", parent=executor).schedule_cron("30 2 * * *", nothing, tz="UTC")
    assert not caplog.messages


def test_the_advice_for_a_loop_of_your_own_would_not_deadlock(caplog):
    with tickwell.ManualExecutor() as executor:
        executor.schedule_at_fixed_rate(60, nothing)
    (warning,) = caplog.messages
    assert "run_due()" in warning and "result()" not in warning


def test_max_pending():
    virtual = VirtualExecutor(max_pending=2)
    periodic, timer = virtual.schedule_at_fixed_rate(1, nothing), virtual.schedule(9, nothing)
    virtual.advance(3)
    for call in (virtual.submit, virtual.execute, lambda fn: virtual.schedule_at_fixed_rate(1, fn)):
        with pytest.raises(tickwell.QueueFullError, match="max_pending=2"):
            call(nothing)
    timer.add_listener(nothing)
    assert on_thread(timer.cancel)
    assert virtual.submit(abs, -1).result() == 1
    assert (periodic.runs, virtual.stats()) == (3, (1, 4, 0, 1, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_a_place_is_free_by_the_time_its_future_is_done(kind, eager_switching):
    with running(kind, max_pending=1) as executor:
        assert all(executor.submit(abs, i).result(PATIENCE) == i for i in range(1000))


def test_the_errors_are_runtime_errors():
    assert issubclass(tickwell.RejectedError, RuntimeError)
    assert issubclass(tickwell.ShutdownError, tickwell.RejectedError)
    assert issubclass(tickwell.QueueFullError, tickwell.RejectedError)


class TestManual:
    def test_on_its_loop_it_runs_what_is_due_and_cancels_the_rest(self):
        executor = tickwell.ManualExecutor(clock=Clock())
        task, due, later = (
            executor.submit(abs, -1),
            executor.schedule(0, abs, -2),
            executor.schedule(1, nothing),
        )
        executor.shutdown()
        assert (task.result(0), due.result(0), later.cancelled()) == (1, 2, True)
        assert executor.is_terminated() and executor.timeout() is None

    def test_from_another_thread_it_terminates_in_a_later_pass(self, virtual):
        timer = virtual.schedule(5, abs, -1)
        on_thread(virtual.shutdown, False)
        virtual.advance(4)
        assert not virtual.is_terminated()
        virtual.advance(1)
        assert virtual.is_terminated() and timer.result() == 1

    def test_exit_in_the_last_timer_or_ctrl_c_in_the_last_listener_still_ends_it(self, tolerant):
        promise = tolerant.new_promise()
        promise.add_listener(lambda _: fail(KeyboardInterrupt()))
        tolerant.add_shutdown_hook(promise.cancel)
        tolerant.schedule(1, fail, SystemExit())
        on_thread(tolerant.shutdown, False)
        with pytest.raises(SystemExit):
            tolerant.advance(1)
        assert tolerant.timeout() == 0
        with pytest.raises(KeyboardInterrupt):
            tolerant.run_due()
        assert tolerant.is_terminated() and tolerant.timeout() is None

    @pytest.mark.parametrize("drive", [False, True])
    def test_the_next_thread_takes_over_from_one_that_has_ended(self, drive):
        executor = tickwell.ManualExecutor()
        on_thread(executor.run_due)
        task = executor.submit(threading.get_ident)
        assert not executor.in_event_loop() and not on_thread(executor.in_event_loop)
        assert not drive or executor.run_due() == 1
        executor.shutdown()
        assert executor.is_terminated() and task.result(0) == threading.get_ident()

    def test_so_does_one_that_is_waiting_in_shutdown(self):
        executor, driven = tickwell.ManualExecutor(), threading.Event()

        def reactor():
            executor.run_due()
            driven.set()
            until(executor.is_shutdown)

        threading.Thread(target=reactor).start()
        assert driven.wait(PATIENCE)
        with pytest.raises(RuntimeError, match="first drove"):
            executor.run_due()
        job = executor.schedule_at_fixed_rate(60, nothing, final_run=True)
        executor.shutdown()
        assert executor.is_terminated() and job.runs == 1

    def test_it_waits_for_work_in_flight(self):
        crank, executor = Crank(), tickwell.ManualExecutor()
        job = executor.schedule(0, abs, -1, run_on=crank)
        executor.shutdown()
        assert not executor.is_terminated() and executor.timeout() is None
        crank.turn()
        assert executor.timeout() == 0
        executor.run_due()
        assert executor.is_terminated() and job.result(0) == 1


class TestGraceful:
    def test_tasks_are_accepted_until_it_has_been_quiet(self, virtual):
        timer = virtual.schedule(1, nothing)
        virtual.advance(0.5)
        done = virtual.shutdown_gracefully(quiet_period=2)
        assert done is virtual.termination_future and not done.cancel()
        assert timer.cancelled() and virtual.schedule(0, nothing).cancelled()
        assert virtual.schedule_at_fixed_rate(1, nothing).cancelled()
        virtual.advance(1.5)
        assert virtual.is_shutting_down() and not virtual.is_shutdown()
        assert virtual.submit(abs, -1).result() == 1
        assert (done.result(), seconds(virtual)) == (None, 4)
        assert virtual.stats() == (0, 1, 0, 3, 0)

    def test_a_task_that_resubmits_itself_ends_at_the_timeout(self, virtual):
        def again():
            virtual.submit(again)
            virtual.stall(1)

        virtual.submit(again)
        virtual.shutdown_gracefully(timeout=5).result()
        assert seconds(virtual) == 5

    def test_the_same_in_real_time(self, executor):
        def again():
            executor.submit(again)

        executor.submit(again)
        began = tickwell.now_ns()
        executor.shutdown_gracefully(quiet_period=60, timeout=0.1).result(PATIENCE)
        assert tickwell.now_ns() - began >= 10**8

    def test_the_timeout_cancels_the_rest_of_a_pass(self, virtual):
        virtual.submit(virtual.stall, 10)
        behind = virtual.submit(nothing)
        virtual.shutdown_gracefully(timeout=5).result()
        assert behind.cancelled()

    def test_a_harder_shutdown_takes_effect(self, executor):
        done = executor.shutdown_gracefully(quiet_period=3600, timeout=3600)
        assert executor.submit(abs, -1).result(PATIENCE) == 1
        executor.shutdown()
        assert done.done()

    def test_it_cuts_short_a_plain_one(self, executor):
        timer = executor.schedule(3600, nothing)
        on_loop(executor, executor.shutdown)
        assert executor.shutdown_gracefully().result(PATIENCE) is None and timer.cancelled()


def test_a_worker_that_gets_ahead_of_the_cancelling_begins_no_job_with_a_timeout():
    executor, leave = tickwell.ScheduledExecutor(workers=1), threading.Event()
    first = executor.schedule(3600, nothing)
    until(executor.submit(leave.wait, PATIENCE).running)
    job = executor.schedule(0, nothing, timeout=3600)
    on_loop(executor, nothing)
    behind = executor.submit(nothing)
    first.add_done_callback(lambda _: (leave.set(), until(behind.done)))
    with stuck(executor, run_on="loop"):
        executor.shutdown(wait=False, cancel_futures=True)
    assert job.cancelled() and executor.await_termination(PATIENCE)


def test_a_callback_that_nothing_would_await_is_refused(virtual):
    async def callback(*_):
        pass

    def as_handler(fn):
        VirtualExecutor(error_handler=fn)

    for add in (virtual.add_shutdown_hook, virtual.add_observer, as_handler):
        with pytest.raises(TypeError, match="plain function"):
            add(callback)
