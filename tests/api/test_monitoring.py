import re
import threading
import time

import pytest
from support import (
    PATIENCE,
    SECOND,
    fail,
    fields,
    nothing,
    on_threads,
    run_script,
    running,
    until,
)

import tickwell


def test_stats_are_exact_under_concurrent_use(executor, eager_switching):
    def work(_):
        for _ in range(300):
            executor.schedule(3600, nothing).cancel()
            executor.submit(nothing)
            executor.submit(fail, KeyError())
            executor.schedule(3600, nothing)
            assert executor.stats().pending > 0

    on_threads(4, work)
    until(lambda: executor.stats() == (1200, 1200, 1200, 1200, 0))
    with pytest.raises(AttributeError):
        executor.stats().pending = 0


def test_timers_misses_none_while_the_loop_moves_them(threaded, eager_switching):
    timers = [threaded.schedule(1000 + i, nothing) for i in range(200)]
    assert threaded.timers() == timers

    def shuffle():
        for i, timer in enumerate(timers):
            timer.reschedule(900 + (tickwell.now_ns() + i * 37) % 200)

    churn = threaded.schedule_at_fixed_rate(1e-4, shuffle)
    for _ in range(300):
        assert set(threaded.timers()) - {churn} == set(timers)


def test_observers_see_each_finished_run(tolerant):
    runs, error = [], KeyError()
    tolerant.add_observer(runs.append)
    task = tolerant.submit(fail, error)
    job = tolerant.schedule_at_fixed_rate(1, tolerant.stall, 0.25, name="beat")
    tolerant.schedule(1, nothing).cancel()
    tolerant.advance(1)
    tolerant.remove_observer(runs.append)
    tolerant.advance(1)
    assert list(map(fields, runs)) == [
        ("fail", task, None, None, 0, 0, error),
        ("beat", job, SECOND, None, SECOND, 1.25 * SECOND, None),
    ]


def test_observers_run_on_the_loop_before_termination(executor):
    seen = []
    executor.add_observer(lambda _: seen.append(executor.in_event_loop()))
    executor.submit(nothing)
    executor.schedule(0, nothing, run_on=tickwell.blocking())
    executor.shutdown()
    assert seen == [True, True]


def test_a_slow_job_is_named_with_the_cure(virtual, caplog):
    virtual.submit(nothing).add_done_callback(lambda _: virtual.stall(5))
    virtual.schedule(0, virtual.stall, 1, name="just in time")
    virtual.schedule_with_fixed_delay(10, virtual.stall, 1.5, name="hog")
    virtual.advance(50)
    (warning,) = caplog.messages
    assert "'hog' held the loop for 1.500 s" in warning and "run_on=tickwell.blocking()" in warning


@pytest.mark.parametrize(
    ("workers", "run_on", "where"),
    [(0, None, "on the loop"), (1, None, "on a worker"), (0, tickwell.blocking(), "on a worker")],
)
def test_the_watchdog_logs_a_stuck_jobs_stack(caplog, workers, run_on, where):
    release = threading.Event()

    def stuck_right_here():
        release.wait(PATIENCE)

    with tickwell.ScheduledExecutor(workers=workers, watchdog=0.1, slow_job=None) as executor:
        executor.schedule(0, stuck_right_here, name="culprit", run_on=run_on)
        until(lambda: caplog.messages)
        threading.Event().wait(0.3)  # long enough for it to repeat itself
        release.set()
    (warning,) = caplog.messages
    assert "'culprit'" in warning and where in warning and "in stuck_right_here" in warning


def test_the_watchdog_times_each_try_by_itself(caplog):
    def brief():
        if tickwell.current_run().attempt == 1:
            raise OSError
        begun = time.monotonic()
        until(lambda: caplog.messages)
        return time.monotonic() - begun

    retry = tickwell.Retry(OSError, first=0.3, randomize=False)
    with tickwell.ScheduledExecutor(workers=1, watchdog=0.2) as executor:
        took = executor.schedule(0, brief, retry=retry).result(PATIENCE)
    age = float(re.search(r"running for ([\d.]+) s", caplog.text)[1])
    assert 0.2 <= age < took + 0.25


@pytest.mark.parametrize("kind", ["thread", "workers", "asyncio"])
def test_the_current_span_is_the_parent_inside_the_job(kind):
    tracer = pytest.importorskip("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")
    with running(kind) as executor:
        with tracer.start_as_current_span("request") as request:
            job = executor.schedule(0.01, tracer.start_span, "job")
        assert job.result(PATIENCE).parent.span_id == request.get_span_context().span_id


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("prometheus_client", "tickwell.prometheus", "prometheus"),
        ("opentelemetry", "tickwell.otel", "otel"),
        ("redis", "tickwell.claims.RedisClaims('redis://127.0.0.1')", "redis"),
    ],
)
def test_a_missing_extra_says_what_to_install(module, use, extra):
    result = run_script(f"import sys, tickwell; sys.modules[{module!r}] = None; {use}", check=False)
    assert f"pip install 'tickwell[{extra}]'" in result.stderr
