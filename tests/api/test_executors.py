"""What is particular to each way of running the loop."""

import concurrent.futures as cf
import gc
import select
import threading
import weakref
from datetime import UTC, datetime

import pytest
from support import (
    PATIENCE,
    SECOND,
    Clock,
    Polling,
    fail,
    nothing,
    on_loop,
    on_thread,
    on_threads,
    seconds,
    until,
)

import tickwell
from tickwell.testing import VirtualExecutor


class TestSubclass:
    def test_an_event_executor_needs_two_methods(self):
        class Pooled(tickwell.AbstractEventExecutor):
            def execute(self, fn, /, *args):
                pool.submit(fn, *args)

            def in_event_loop(self):
                return threading.current_thread().name.startswith("pooled")

        with cf.ThreadPoolExecutor(1, "pooled") as pool:
            executor, heard = Pooled(), cf.Future()
            assert list(executor.map(abs, [-1, -2])) == [1, 2]
            promise = executor.new_promise()
            promise.add_listener(lambda _: heard.set_result(executor.in_event_loop()))
            promise.set_result(None)
            assert heard.result(PATIENCE)
        for method in ("schedule", "schedule_at_fixed_rate", "schedule_cron"):
            with pytest.raises(NotImplementedError, match="AbstractScheduledEventExecutor"):
                getattr(executor, method)(1, nothing)

    def test_polling(self):
        executor = Polling(clock := Clock())
        assert executor.next_scheduled_task_ns() is executor.poll_scheduled_task() is None
        timer = executor.schedule(2, abs, -1)
        assert executor.inbox.empty()
        assert (executor.next_scheduled_task_ns(), executor.has_scheduled_tasks()) == (
            2 * SECOND,
            False,
        )
        clock.now = 3 * SECOND
        assert (executor.next_scheduled_task_ns(), executor.has_scheduled_tasks()) == (0, True)
        assert executor.poll_scheduled_task(2 * SECOND - 1) is None
        task = executor.poll_scheduled_task(2 * SECOND)
        assert (
            isinstance(task, tickwell.ScheduledTask) and executor.next_scheduled_task_ns() is None
        )
        task.run()
        task.run()
        assert timer.result(0) == 1

    @pytest.mark.parametrize("change", [lambda t: t.cancel(), lambda t: t.reschedule(0)])
    def test_a_polled_task_does_nothing_once_its_timer_changes(self, change):
        executor, ran = Polling(Clock()), []
        timer = executor.schedule(0, ran.append, 1)
        task = executor.poll_scheduled_task()
        assert change(timer)
        task.run()
        assert ran == []
        executor.turn()
        assert ran == ([] if timer.cancelled() else [1])

    def test_a_timer_from_another_thread_arrives_through_execute(self):
        executor = Polling(clock := Clock())
        job = on_thread(executor.schedule_at_fixed_rate, 1, nothing)
        assert executor.next_scheduled_task_ns() is None
        for clock.now in (0, SECOND, 2 * SECOND):
            executor.turn()
        assert (job.runs, executor.next_scheduled_task_ns()) == (2, SECOND)
        timer = executor.schedule(5, nothing)
        executor.cancel_scheduled_tasks()
        assert job.cancelled() and timer.cancelled() and executor.next_scheduled_task_ns() is None

    def test_when_execute_raises(self):
        executor = Polling(Clock())
        timer = executor.schedule(1, nothing)
        executor.closed = True
        for method in (executor.schedule, executor.schedule_at_fixed_rate):
            with pytest.raises(RuntimeError, match="closed"):
                on_thread(method, 1, nothing)
        periodic = executor.schedule_at_fixed_rate(1, nothing)
        with pytest.raises(RuntimeError, match="closed"):
            periodic.run_now()
        assert on_thread(timer.cancel) and on_thread(periodic.cancel) and periodic.join(0)
        assert executor.next_scheduled_task_ns() is None

    @pytest.mark.parametrize(
        "method",
        [
            "poll_scheduled_task",
            "has_scheduled_tasks",
            "next_scheduled_task_ns",
            "cancel_scheduled_tasks",
        ],
    )
    def test_polling_is_for_the_loop_thread(self, method):
        with pytest.raises(RuntimeError, match="loop thread"):
            on_thread(getattr(Polling(), method))


def threads_named(prefix):
    return [thread for thread in threading.enumerate() if thread.name.startswith(prefix)]


class TestThreaded:
    def test_one_thread_starts_on_first_use(self, eager_switching):
        with tickwell.ScheduledExecutor(name="lazy") as executor:
            assert not threads_named("lazy") and not executor.in_event_loop()
            names = on_threads(8, lambda _: on_loop(executor, threading.current_thread))
            assert set(names) == set(threads_named("lazy")) and len(set(names)) == 1
        assert not threads_named("lazy")

    @pytest.mark.parametrize("options", [{}, {"workers": 2, "watchdog": 60}])
    def test_dropping_it_ends_its_threads_once_nothing_is_pending(self, options):
        executor = tickwell.ScheduledExecutor(name="dropped", **options)
        finished = executor.submit(abs, -1)
        last, cancelled = executor.schedule(3600, abs, -2), executor.schedule(3600, nothing)
        finished.result(PATIENCE)
        gone = weakref.ref(executor)
        del executor
        assert gone() is None and threads_named("dropped")
        assert last.reschedule(0) and last.result(PATIENCE) == 2
        cancelled.cancel()
        until(lambda: not threads_named("dropped"))

    def test_a_periodic_job_outlives_its_dropped_executor(self):
        job = tickwell.ScheduledExecutor().schedule_at_fixed_rate(0.001, gc.collect, 0, times=5)
        assert job.result(PATIENCE) is None and job.runs == 5

    def test_a_thread_that_cannot_start_is_tried_again(self, monkeypatch):
        ran = []
        with tickwell.ScheduledExecutor() as executor:
            with monkeypatch.context() as patch:
                patch.setattr(threading.Thread, "start", lambda _: fail(RuntimeError("no thread")))
                for call in (
                    executor.submit,
                    lambda *job: executor.schedule_at_fixed_rate(1, *job),
                ):
                    with pytest.raises(RuntimeError, match="no thread"):
                        call(ran.append, "refused")
                assert executor.stats().pending == 0
            executor.submit(ran.append, "accepted")
        assert ran == ["accepted"]

    def test_ctrl_c_while_a_worker_starts_costs_no_worker(self, monkeypatch):
        with tickwell.ScheduledExecutor(workers=1) as executor:
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(threading.Thread, "start", lambda _: fail(KeyboardInterrupt()))
                executor.submit(nothing)
            assert executor.submit(abs, -1).result(PATIENCE) == 1

    @pytest.mark.parametrize(
        "options",
        [
            {"workers": -1},
            {"workers": 2, "run_on": "loop"},
            {"run_on": "pool"},
            {"max_pending": 0},
            {"spin": -1},
            {"watchdog": 0},
            {"exit_timeout": "1"},
            {"slow_job": -1},
            {"error_handler": "log"},
            {"name": 5},
        ],
    )
    def test_bad_options_are_named(self, options):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            tickwell.ScheduledExecutor(**options)


class TestManual:
    def test_the_first_caller_is_the_loop(self):
        executor = tickwell.ManualExecutor()
        assert not executor.in_event_loop()
        assert executor.timeout() is None and executor.in_event_loop()
        with pytest.raises(RuntimeError, match="first drove"):
            on_thread(executor.run_due)
        nested = executor.submit(executor.run_due)
        executor.execute(nothing)
        assert (executor.timeout(), executor.run_due(), nested.result(0)) == (0, 2, 0)

    @pytest.mark.skipif(not hasattr(select, "poll"), reason="needs poll")
    def test_a_timeout_is_fit_for_poll(self):
        executor = tickwell.ManualExecutor()
        executor.schedule(100 * 365 * 86_400, nothing)
        assert 0 < executor.timeout() * 1000 < 2**31

    @pytest.mark.parametrize(
        "call", [lambda fn, *args: fn(*args), on_thread], ids=["loop", "thread"]
    )
    def test_wakeup_is_called_only_for_work_that_is_sooner(self, call):
        wakes = []
        executor = tickwell.ManualExecutor(clock=(clock := Clock()), wakeup=lambda: wakes.append(1))

        def woken_by(fn, *args):
            wakes.clear()
            call(fn, *args)
            return bool(wakes)

        assert woken_by(executor.schedule, 10, lambda: executor.schedule(0, nothing))
        assert executor.timeout() == 10
        assert not woken_by(executor.schedule, 10, nothing)
        later = executor.schedule(20, nothing)
        assert not woken_by(later.reschedule, 15) and woken_by(later.reschedule, 5)
        assert not woken_by(later.cancel)
        assert woken_by(executor.execute, nothing)
        assert executor.timeout() == 0
        assert not woken_by(executor.execute, nothing)
        clock.now = 10 * SECOND
        assert executor.run_due() == 4 and not wakes
        assert woken_by(executor.schedule, 99, nothing)  # the time it gave has been served
        executor.shutdown()

    def test_a_wakeup_that_raises_stops_nothing(self, caplog):
        executor = tickwell.ManualExecutor(wakeup=lambda: 1 / 0)
        executor.execute(nothing)
        assert executor.run_due() == 1 and "ZeroDivisionError" in caplog.text


class TestVirtual:
    def test_a_job_sees_its_own_deadline_and_so_do_its_timers(self, virtual):
        inner = virtual.schedule(2, virtual.schedule, 3, seconds, virtual)
        virtual.advance(60)
        assert (inner.result().result(), seconds(virtual)) == (5, 60)

    def test_time_never_goes_back(self, virtual):
        virtual.schedule(1, virtual.stall, 10)
        virtual.advance(2)
        virtual.advance(-5)
        assert seconds(virtual) == 11

    def test_the_wall_clock(self):
        start = datetime(2030, 5, 1, tzinfo=UTC)
        virtual = VirtualExecutor(start=start)
        virtual.advance(5)
        virtual.step_wall(-2)
        assert (virtual.clock.wall_ns() / SECOND, seconds(virtual)) == (start.timestamp() + 3, 5)
        with pytest.raises(ValueError, match="naive"):
            VirtualExecutor(start=datetime(2030, 5, 1))

    def test_waiting_advances_by_at_most_the_timeout(self, virtual):
        timer = virtual.schedule(10, abs, -1)
        with pytest.raises(TimeoutError):
            timer.result(4)
        assert seconds(virtual) == 4
        assert (timer.result(100), seconds(virtual)) == (1, 10)

    def test_a_wait_that_cannot_end(self, virtual):
        with pytest.raises(tickwell.DeadlockError, match="nothing is pending"):
            virtual.new_promise().result()
        with pytest.raises(tickwell.DeadlockError, match="virtual year"):
            virtual.schedule_at_fixed_rate(86_400, nothing).result()

    def test_a_job_that_waits_is_told_that_run_on_cannot_help(self, virtual):
        def ping():
            return virtual.schedule(1, str, "pong").result()

        with pytest.raises(tickwell.DeadlockError, match="virtual time ignores run_on"):
            virtual.schedule(0, ping, run_on=tickwell.blocking()).result()

    def test_advance_raises_a_jobs_error_and_loses_none(self, virtual, caplog):
        virtual.schedule(1, fail, KeyError("first"))
        virtual.schedule(1, fail, ValueError("second"))
        with pytest.raises(KeyError):
            virtual.advance(5)
        assert seconds(virtual) == 1 and "second" in caplog.text
        assert isinstance(virtual.schedule(1, fail, OSError()).exception(), OSError)

    def test_runaway_and_nested_advances_are_errors(self, virtual):
        with pytest.raises(RuntimeError, match="from a job"):
            virtual.schedule(1, virtual.advance, 1).result()

        def again():
            virtual.execute(again)

        again()
        with pytest.raises(RuntimeError, match="100,000 passes"):
            virtual.advance(1)

    def test_run_on_is_ignored(self, virtual):
        job = virtual.schedule(1, threading.get_ident, run_on=tickwell.blocking())
        assert job.result() == threading.get_ident()


class TestGroup:
    def test_calls_are_dealt_in_turn(self):
        with tickwell.ScheduledExecutorGroup(3, name="g") as group:
            assert isinstance(group, tickwell.Scheduler) and isinstance(group, cf.Executor)
            schedule = group.schedule
            threads = [schedule(0, threading.current_thread).result(PATIENCE) for _ in range(6)]
            assert [thread.name for thread in threads] == ["g-0", "g-1", "g-2"] * 2
            assert [group.next() for _ in range(3)] == list(group)
            assert group.for_key("a") is group.for_key("a")
            assert {group.for_key(key) for key in range(30)} == set(group)
            assert list(group.map(abs, [-1, -2])) == [1, 2]
        assert group.is_terminated() and group.stats().completed == 8

    def test_hooks_run_once_after_every_members_jobs(self):
        group, seen = tickwell.ScheduledExecutorGroup(3), []
        for name in "ab":
            group.add_shutdown_hook(lambda name=name: seen.append(name))
        for delay in (0, 0.05, 0.01):
            group.schedule(delay, seen.append, "job")
        group.shutdown()
        assert seen == ["job", "job", "job", "a", "b"]

    def test_a_member_can_shut_the_group_down(self):
        group = tickwell.ScheduledExecutorGroup(2)
        group.next()
        assert isinstance(group.submit(group.await_termination).exception(), tickwell.DeadlockError)
        group.submit(group.shutdown).result(PATIENCE)
        assert group.shutdown_gracefully().result(PATIENCE) is None

    def test_its_size_is_checked(self):
        with pytest.raises(ValueError, match="size must be 1 or more"):
            tickwell.ScheduledExecutorGroup(0)


@pytest.mark.parametrize("get", [tickwell.shared, tickwell.blocking])
def test_the_process_wide_executors_cannot_be_shut_down(get):
    with get() as executor:
        executor.shutdown(cancel_futures=True)
        executor.shutdown_gracefully()
    assert get() is executor and executor.submit(abs, -1).result(PATIENCE) == 1


def test_blocking_grows_on_demand():
    barrier = threading.Barrier(20, timeout=PATIENCE)
    jobs = [
        tickwell.shared().schedule(0, barrier.wait, run_on=tickwell.blocking()) for _ in range(20)
    ]
    assert sorted(job.result(PATIENCE) for job in jobs) == list(range(20))


def test_run_scheduled_tasks_runs_what_is_due_and_not_what_that_adds():
    executor, ran = Polling(clock := Clock()), []
    executor.schedule(2, ran.append, "second")
    executor.schedule(1, lambda: ran.append("first") or executor.schedule(0, ran.append, "added"))
    executor.schedule(1, ran.append, "cancelled").cancel()
    executor.schedule_at_fixed_rate(0.5, ran.append, "beat", initial_delay=2, missed="burst")
    executor.schedule(9, ran.append, "not due")
    clock.now = 3 * 10**9
    assert executor.run_scheduled_tasks() == 3 and ran == ["first", "second", "beat"]
    assert executor.run_scheduled_tasks() == 2 and ran[3:] == ["beat", "added"]
    with pytest.raises(RuntimeError, match="loop thread"):
        on_thread(executor.run_scheduled_tasks)
