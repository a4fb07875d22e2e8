"""No job, report or shutdown holds up the rest, and the log stays bounded."""

import concurrent.futures as cf
import contextvars
import gc
import itertools
import os
import threading
import time
from functools import partial

import pytest
from support import PATIENCE, Crank, fail, nothing, on_loop, posix_only, running, until

import tickwell
from tickwell.testing import VirtualExecutor

TENANT = contextvars.ContextVar("tenant", default=None)


def cpu_seconds(work):
    gc.disable()
    try:
        began = time.thread_time()
        work()
        return time.thread_time() - began
    finally:
        gc.enable()


def shutdown_in_flight(count):
    executor, crank = tickwell.ManualExecutor(), Crank()
    for _ in range(count):
        executor.schedule(0, nothing, run_on=crank)
    executor.run_due()

    def work():
        executor.shutdown(wait=False)
        while crank.turn():
            executor.run_due()
        assert executor.is_terminated()

    return cpu_seconds(work)


def remove_listeners(count):
    with VirtualExecutor() as executor:
        promise, listeners = executor.new_promise(), [partial(nothing) for _ in range(count)]
        for listener in listeners:
            promise.add_listener(listener)
        from_the_middle = listeners[count // 2 :] + listeners[: count // 2]
        return cpu_seconds(lambda: [promise.remove_listener(fn) for fn in from_the_middle])


def fork(count):
    with VirtualExecutor() as executor:
        for _ in range(count):
            executor.schedule_at_fixed_rate(60, nothing, survive_fork=True)
        if not (child := os.fork()):
            try:
                executor.advance(1)
                os._exit(len(executor.timers()) != count)
            finally:
                os._exit(2)
        _, status, usage = os.wait4(child, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "cost", [shutdown_in_flight, remove_listeners, pytest.param(fork, marks=posix_only)]
)
def test_the_cost_of_each_item_does_not_grow_with_their_number(cost):
    assert cost(20_000) / 20_000 < 8 * (cost(500) + 0.001) / 500  # Quadratic would be 40.


@pytest.mark.parametrize("slow", ["observer", "error handler"])
def test_slow_reports_neither_pile_up_nor_starve_a_heartbeat(slow):
    reported, hurry = [], threading.Event()

    def tell(run):
        if run.name == "job":
            reported.append(hurry.wait(0.002))

    options = {"error_handler": tell if slow == "error handler" else nothing}
    with running("workers", **options) as executor:
        if slow == "observer":
            executor.add_observer(tell)
        beat = executor.schedule_at_fixed_rate(0.001, nothing, run_on="loop")
        jobs = on_loop(
            executor, lambda: [executor.schedule(0, int, "x", name="job") for _ in range(4000)]
        )
        until(lambda: len(reported) > 20)
        beats, ahead = beat.runs, sum(job.done() for job in jobs) - len(reported)
        until(lambda: len(reported) > 100 and beat.runs > beats + 10)
        assert len(reported) < 4000
        assert sum(job.done() for job in jobs) - len(reported) < max(ahead, 1024) + 100
        hurry.set()
        until(lambda: len(reported) == 4000)


def test_workers_do_not_wait_for_a_loop_that_is_waiting_for_them():
    with running("workers") as executor:
        executor.add_observer(nothing)
        late = on_loop(
            executor, lambda: cf.wait([executor.submit(int) for _ in range(3000)], PATIENCE)
        )
        assert not late.not_done


def test_a_failure_whose_message_keeps_changing_is_logged_100_times_a_minute(caplog):
    clock, numbers = VirtualExecutor(), itertools.count()
    with clock, tickwell.ManualExecutor(clock=clock.clock) as executor:
        executor.schedule_at_fixed_rate(0.1, lambda: fail(OSError(next(numbers))), name="poll")
        for _ in range(601):
            clock.stall(0.1)
            executor.run_due()
            executor.run_due()
        assert caplog.messages[:100] == ["job 'poll' failed"] * 100
        assert sorted(caplog.messages[100:]) == [
            "job 'poll' failed",
            "job 'poll' failed 500 more times in that minute",
        ]


def test_the_limit_covers_one_shots_by_name_and_the_count_comes_by_termination(caplog):
    with tickwell.ManualExecutor() as executor:
        for name in ["often"] * 250 + ["seldom"]:
            executor.schedule(0, fail, OSError(), name=name)
    assert caplog.messages[99:] == [
        "job 'often' failed",
        "job 'seldom' failed",
        "job 'often' failed 150 more times in that minute",
    ]


def test_a_record_quotes_little_of_a_long_name(caplog):
    with tickwell.ManualExecutor() as executor:
        executor.schedule(0, fail, OSError(), name="x" * 5000)
    assert len(caplog.messages[0]) < 200


def test_a_job_that_always_asks_for_an_extra_run_keeps_its_schedule(virtual):
    scheduled = []

    def job():
        run = tickwell.current_run()
        scheduled.append(run.deadline_ns is not None)
        virtual.stall(1)
        if len(scheduled) < 8:
            run.future.run_now()
        else:
            run.future.cancel()

    virtual.schedule_at_fixed_rate(0.9, job).join()
    assert scheduled == [True, False] * 4


def as_tenant(name, fn, *args):
    context = contextvars.Context()
    context.run(TENANT.set, name)
    return context.run(fn, *args)


def test_a_debounced_run_has_the_context_of_the_call_whose_arguments_it_got(executor):
    debouncer = tickwell.Debouncer(executor, 60, lambda name: (name, TENANT.get()))
    as_tenant("first", debouncer, "first")
    as_tenant("second", debouncer, "second")
    assert as_tenant("third", debouncer.flush).result(PATIENCE) == ("second", "second")
    as_tenant("first", debouncer, "first")
    contextvars.Context().run(debouncer, "nobody")
    assert debouncer.flush().result(PATIENCE) == ("nobody", None)


def test_a_debounced_coroutine_has_that_context_too():
    async def whose():
        return TENANT.get()

    with running("asyncio") as executor:
        debouncer = tickwell.Debouncer(executor, 60, whose)
        as_tenant("first", debouncer)
        as_tenant("second", debouncer)
        assert debouncer.flush().result(PATIENCE) == "second"


def test_a_debouncers_own_context_wins(virtual):
    given = as_tenant("given", contextvars.copy_context)
    debouncer = tickwell.Debouncer(virtual, 60, TENANT.get, context=given)
    as_tenant("caller", debouncer)
    assert debouncer.flush().result() == "given"


def test_retries_are_spread_over_a_group():
    with tickwell.ScheduledExecutorGroup(2) as group:
        for future in [tickwell.retry(group, nothing, on=OSError) for _ in range(100)]:
            future.result(PATIENCE)
        assert [member.stats().completed for member in group] == [50, 50]


def test_a_group_refuses_a_hook_that_nothing_would_await():
    async def hook():
        pass

    with tickwell.ScheduledExecutorGroup(2) as group, pytest.raises(TypeError, match="async def"):
        group.add_shutdown_hook(hook)
