import contextvars
import gc
import sys
import threading
import weakref
from functools import partial

import pytest
from support import (
    KINDS,
    PATIENCE,
    SECOND,
    Payload,
    fail,
    fields,
    frees_errors_at_once,
    nothing,
    on_loop,
    on_threads,
    running,
    until,
)

import tickwell

who = contextvars.ContextVar("who", default=None)


def test_every_way_in_gives_its_result(executor):
    done = threading.Event()
    executor.execute(done.set)
    assert executor.submit(dict, fn=1, self=2).result(PATIENCE) == {"fn": 1, "self": 2}
    assert list(executor.map(pow, [2, 3], [3, 2])) == [8, 9]
    assert executor.schedule(0.001, pow, 2, 10).result(PATIENCE) == 1024
    assert executor.schedule_at_ns(executor.clock.now_ns(), abs, -1).result(PATIENCE) == 1
    assert done.wait(PATIENCE)
    assert isinstance(executor, tickwell.Scheduler)


def test_many_threads_lose_nothing(executor, eager_switching):
    ran = []

    def work(thread):
        timers = {
            (thread, i): executor.schedule(0.001, ran.append, (thread, i)) for i in range(1000)
        }
        return {key: timer for key, timer in timers.items() if key[1] % 2 or not timer.cancel()}

    kept = {key: timer for part in on_threads(4, work) for key, timer in part.items()}
    for timer in kept.values():
        timer.result(PATIENCE)
    assert sorted(ran) == sorted(kept)


def test_no_wake_up_is_lost_behind_a_long_timer(executor):
    executor.schedule(3600, nothing)
    rounds = 50_000 if type(executor) is tickwell.ScheduledExecutor else 5000
    assert all(executor.submit(abs, i).result(PATIENCE) == i for i in range(rounds))


@pytest.mark.parametrize(
    "method", ["schedule", "schedule_at_ns", "schedule_at_fixed_rate", "schedule_with_fixed_delay"]
)
def test_swapped_arguments_are_shown_the_right_order(virtual, method):
    with pytest.raises(TypeError, match=rf"swapped: the order is {method}\(\w+, fn, \*args\)"):
        getattr(virtual, method)(print, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.schedule(1, None), "without calling it"),
        (lambda e: e.submit(5, print), r"use schedule\(delay, fn\)"),
        (lambda e: e.schedule_at_fixed_rate(0, 5, print), "initial_delay="),
        (lambda e: e.schedule(1, print, run_on=tickwell.blocking), "call it"),
        (lambda e: e.execute("print"), "must be callable"),
        (lambda e: e.schedule(1, print, name=5), "name must be a string"),
        (lambda e: e.schedule(1, print, context={}), "copy_context"),
        (lambda e: e.schedule(1, print, run_on=5), "run_on must be"),
        (lambda e: e.schedule(1, print, sep=""), "sep"),
        (lambda e: e.schedule_at_fixed_rate(1, print, times=1.5), "whole number"),
    ],
)
def test_bad_calls_leave_the_executor_as_it_was(virtual, call, message):
    with pytest.raises(TypeError, match=message):
        call(virtual)
    assert (virtual.stats(), virtual.timeout()) == ((0, 0, 0, 0, 0), None)


def test_names(virtual):
    assert virtual.schedule(1, Payload().method).name == "Payload.method"
    assert virtual.schedule(1, partial(print, sep="")).name == "print"
    assert virtual.schedule(1, print, name="100% {mine}").name == "100% {mine}"


def test_each_run_has_a_fresh_copy_of_the_callers_context(executor):
    seen = []

    def look():
        seen.append(who.get())
        who.set("job")

    def call():
        executor.submit(look).result(PATIENCE)
        executor.submit(look).result(PATIENCE)
        who.set("caller")
        given = contextvars.copy_context()
        executor.schedule(0, look).result(PATIENCE)
        executor.schedule_at_fixed_rate(0.001, look, times=2, context=given).result(PATIENCE)
        who.set("later")
        executor.schedule(0, look, context=given).result(PATIENCE)
        return who.get(), given[who]

    assert contextvars.Context().run(call) == ("later", "caller")
    assert seen == [None, None, *["caller"] * 4]


@pytest.mark.parametrize("kind", KINDS)
def test_failures_go_once_to_the_handler_on_the_loop_except_from_submit(kind):
    seen = []
    error = ValueError("boom")
    with running(kind, error_handler=lambda run: seen.append((run, e.in_event_loop()))) as e:
        assert e.submit(fail, KeyError()).exception(PATIENCE) is not None
        timer = e.schedule(0, fail, error, name="mine")
        assert timer.exception(PATIENCE) is error
        until(lambda: seen)
        e.execute(fail, error)
        until(lambda: len(seen) == 2)
    assert [(run.name, run.error, on) for run, on in seen] == [
        ("mine", error, True),
        ("fail", error, True),
    ]
    assert seen[0][0].future is timer


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, GeneratorExit])
@pytest.mark.parametrize("kind", ["thread", "workers"])
def test_nothing_that_users_raise_kills_the_loop(kind, error, caplog):
    def blow(*_):
        raise error

    with running(kind, error_handler=blow) as executor:
        executor.add_observer(blow)
        executor.add_shutdown_hook(blow)
        timer = executor.schedule(60, blow)
        timer.add_done_callback(blow)
        timer.add_listener(blow)
        timer.reschedule(0)
        assert isinstance(timer.exception(PATIENCE), error)
        assert executor.submit(abs, -1).result(PATIENCE) == 1
    for role in ("error handler", "observer", "shutdown hook", "done-callback", "listener"):
        assert f"the {role} " in caplog.text


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_on_the_users_thread_exit_and_interrupt_also_propagate(tolerant, failures, error):
    first, second = tolerant.schedule(0, fail, error()), tolerant.schedule(0, abs, -1)
    with pytest.raises(error):
        tolerant.run_due()
    assert isinstance(first.exception(0), error)
    assert (len(failures), second.done()) == (1, False)
    assert second.result() == 1


def test_the_default_handler_logs_a_repeated_failure_once_a_minute(virtual, caplog):
    errors = iter([ValueError("same")] * 5 + [ValueError("other")] + [ValueError("same")] * 99)
    virtual.schedule_at_fixed_rate(10, lambda: fail(next(errors)), name="poll")
    for _ in range(7):
        virtual.stall(10)
        virtual.run_due()
    assert [(r.name, r.levelname, r.getMessage(), str(r.exc_info[1])) for r in caplog.records] == [
        ("tickwell", "ERROR", "job 'poll' failed", "same"),
        ("tickwell", "ERROR", "job 'poll' failed", "other"),
        ("tickwell", "ERROR", "job 'poll' failed (5 times since the last report)", "same"),
    ]


def test_a_broken_handler_does_not_hide_the_failure(caplog):
    executor = tickwell.ManualExecutor(error_handler=lambda run: run.no_such_field)
    executor.execute(fail, ValueError("the real one"))
    executor.run_due()
    assert "no_such_field" in caplog.text and "ValueError: the real one" in caplog.text


def test_current_run(virtual):
    def job():
        virtual.stall(0.5)
        return tickwell.current_run()

    outside = []
    timer = virtual.schedule(2, job, name="job")
    timer.add_done_callback(lambda _: outside.append(tickwell.current_run()))
    virtual.stall(3)
    assert fields(timer.result()) == ("job", timer, 2 * SECOND, None, 3 * SECOND, None, None)
    assert outside == [tickwell.current_run()] == [None]


def test_current_run_on_every_executor(executor):
    future = executor.submit(tickwell.current_run)
    assert future.result(PATIENCE).future is future


@pytest.mark.parametrize("kind", ["thread", "workers", "manual"])
def test_a_coroutine_that_nothing_awaits_is_an_error(kind):
    async def job():
        pass

    with running(kind) as executor, pytest.raises(TypeError, match="AsyncioExecutor"):
        executor.schedule(0, lambda: job()).result(PATIENCE)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("ending", ["succeeds", "cancelled", "periodic ends", "periodic cancelled"])
def test_a_job_lets_go_of_everything_at_once(executor, no_collector, ending):
    def start():
        things = Payload(), Payload(), Payload()
        who.set(things[0])
        if "periodic" in ending:
            options = {"times": 1, "context": contextvars.copy_context()}
            job = executor.schedule_at_fixed_rate(60, things[1].method, things[2], **options)
        else:
            job = executor.schedule(60, things[1].method, things[2])
        return job, [weakref.ref(thing) for thing in things]

    job, refs = contextvars.Context().run(start)
    assert all(ref() for ref in refs)
    if "cancelled" in ending:
        job.cancel()
        assert not any(ref() for ref in refs)
    else:
        job.reschedule(0)
        job.result(PATIENCE)
        # Without the GIL, an object that the loop made is freed when that thread next runs.
        wake = getattr(sys, "_is_gil_enabled", lambda: True)() is False
        until(lambda: (wake and on_loop(executor, nothing)) or not any(ref() for ref in refs))
    assert job.name == "Payload.method"


@pytest.mark.parametrize("end", [lambda job: job.cancel(), lambda job: job.reschedule(0)])
def test_a_finished_future_in_a_cycle_is_collected(executor, end):
    owner = Payload()
    owner.job = executor.schedule(60, lambda owner: owner, owner)
    owner.job.add_listener(owner.method)
    owner.job.owner, ref = owner, weakref.ref(owner)
    del owner
    gc.collect()
    end(ref().job)
    until(lambda: on_loop(executor, gc.collect) >= 0 and ref() is None)


def test_a_dropped_manual_executor_is_collected_with_its_jobs():
    ref = weakref.ref(tickwell.ManualExecutor().schedule(60, nothing))
    gc.collect()
    assert ref() is None


@frees_errors_at_once
def test_a_job_that_stops_repeating_lets_go_too(virtual, no_collector):
    def stop(_):
        raise tickwell.StopRepeating

    ref = weakref.ref(payload := Payload())
    job = virtual.schedule_at_fixed_rate(1, stop, payload)
    del payload
    assert job.result() is ref() is None


@pytest.mark.parametrize("kind", ["thread", "manual", "asyncio"])
def test_memory_stays_flat_behind_a_sleeping_loop(kind):
    week = 7 * 86_400
    with running(kind) as executor:
        live = executor.schedule(week, nothing)
        on_loop(executor, nothing)
        before = sys.getallocatedblocks()
        for _ in range(1_000_000 if tickwell.COMPILED else 100_000):
            executor.schedule(week + 1, nothing, Payload()).cancel()
        filed = [executor.schedule(week + 1, nothing) for _ in range(50_000)]
        on_loop(executor, nothing)
        while filed:
            filed.pop().cancel()
        for i in range(50_000):
            live.reschedule(2 * week - i)
        until(lambda: sys.getallocatedblocks() - before < 10_000)  # and nothing here wakes it


@pytest.mark.parametrize("run_on", [None, tickwell.blocking()], ids=["default", "blocking"])
def test_a_repeating_job_keeps_nothing_of_the_request_that_made_it(executor, run_on):
    seen = []

    def look():
        seen.append(who.get())
        who.set("an earlier run")

    def request():
        who.set("request")
        job = {"times": 2, "run_on": run_on}
        beat = executor.schedule_with_fixed_delay(0.001, look, **job)
        cron = executor.schedule_cron("@yearly", look, tz="UTC", final_run=True, **job)
        return beat, cron.run_now()

    assert all(future.exception(PATIENCE) is None for future in contextvars.Context().run(request))
    executor.shutdown()
    assert seen == [None] * 4
