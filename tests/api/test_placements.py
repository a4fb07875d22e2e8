"""`timeout=` and `retry=` in real time, wherever a job can run.

The jobs talk to the tests through files, since some are in other processes.
"""

import asyncio
import concurrent.futures as cf
import contextlib
import gc
import multiprocessing
import random
import threading
import time
import weakref
from collections import Counter

import pytest
from support import (
    PATIENCE,
    Payload,
    fail,
    frees_at_once,
    frees_errors_at_once,
    run_script,
    running,
    until,
)

import tickwell
from tickwell import Retry

THREADS = ["workers", "blocking", "thread pool"]
PLACES = [*THREADS, "process pool", pytest.param("dask", marks=pytest.mark.one_form)]
COROUTINES = ["asyncio", "uvloop", "run_on asyncio"]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.submit(note, tmp_path_factory.mktemp("warm") / "log", "imported").result()
        yield client.get_executor(pure=False)


@pytest.fixture(scope="module")
def processes():
    with cf.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def placed(request, failures):
    """An executor whose jobs run in the place that the test names."""
    place, options = request.param, {"error_handler": failures.append, "slow_job": None}
    with contextlib.ExitStack() as stack:
        targets = {
            "blocking": tickwell.blocking,
            "thread pool": lambda: stack.enter_context(cf.ThreadPoolExecutor(2)),
            "process pool": lambda: request.getfixturevalue("processes"),
            "dask": lambda: request.getfixturevalue("dask"),
            "run_on asyncio": lambda: stack.enter_context(running("asyncio")),
        }
        if place in targets:
            place, options["run_on"] = "thread", targets[place]()
        yield stack.enter_context(running(place, **options))


def on_each(places):
    return pytest.mark.parametrize("placed", places, indirect=True)


def note(log, line):
    with log.open("a") as file:
        print(line, file=file)
    return len(lines(log))


def lines(log):
    return log.read_text().split() if log.exists() else []


def fail_twice(log):
    return "third" if note(log, "try") % 3 == 0 else fail(OSError())


async def fail_twice_later(log):
    await asyncio.sleep(0)
    return fail_twice(log)


def hang(log):
    note(log, "begin")
    until(lambda: "go" in lines(log))
    note(log, "end")


@on_each(["thread", *PLACES, *COROUTINES])
def test_tries_make_one_run(placed, failures, tmp_path, request):
    fn = fail_twice_later if request.node.callspec.params["placed"] in COROUTINES else fail_twice
    options = {"retry": Retry(OSError, first=0.001), "timeout": PATIENCE}
    assert placed.schedule(0, fn, tmp_path / "log", **options).result(PATIENCE) == "third"
    job = placed.schedule_at_fixed_rate(0.001, fn, tmp_path / "log", times=2, **options)
    assert job.join(PATIENCE) and (job.runs, len(lines(tmp_path / "log"))) == (2, 9)
    assert failures == [] and placed.stats()[:3] == (0, 3, 0)


@on_each(PLACES)
def test_a_function_that_has_timed_out_is_never_overlapped(placed, failures, tmp_path):
    log, timed_out = tmp_path / "log", threading.Event()

    def again(error):
        timed_out.set()
        return True

    retry = Retry(again, attempts=1000, first=0)
    job = placed.schedule_at_fixed_rate(0.01, hang, log, times=1, timeout=0.2, retry=retry)
    until(lambda: lines(log) and timed_out.is_set())
    time.sleep(0.3)  # The next try would have begun by now.
    assert lines(log) == ["begin"]
    note(log, "go")
    assert job.join(PATIENCE) and (job.runs, failures) == (1, [])
    assert lines(log)[:5] == ["begin", "go", "end", "begin", "end"]


@on_each(PLACES)
def test_the_failure_comes_at_once_and_termination_waits(placed, failures, tmp_path):
    log = tmp_path / "log"
    placed.schedule_with_fixed_delay(0.001, hang, log, timeout=0.2)
    until(lambda: failures and lines(log))
    placed.shutdown(wait=False, cancel_futures=True)
    assert not placed.await_termination(0.05)
    note(log, "go")
    assert placed.await_termination(PATIENCE) and lines(log) == ["begin", "go", "end"]
    assert {type(run.error) for run in failures} == {TimeoutError}


@on_each(["thread", *THREADS])
@pytest.mark.parametrize("cause", ["timeout", "cancel", "shutdown"])
def test_a_function_sees_that_it_should_stop(placed, cause):
    began, stopped = threading.Event(), threading.Event()

    def work():
        began.set()
        until(lambda: tickwell.current_run().stop_requested)
        stopped.set()

    job = placed.schedule_at_fixed_rate(0.001, work, timeout=0.2 if cause == "timeout" else None)
    assert began.wait(PATIENCE)
    if cause != "timeout":
        assert not stopped.wait(0.02)
        job.cancel() if cause == "cancel" else placed.shutdown(wait=False, cancel_futures=True)
    assert stopped.wait(PATIENCE)


@on_each(["workers", "thread pool"])
def test_a_run_holds_no_thread_between_tries(placed):
    tried = threading.Semaphore(0)
    retry = Retry(OSError, wait=lambda *_: tried.release() or 3600)
    jobs = [placed.schedule(0, fail, OSError(), retry=retry) for _ in range(10)]
    assert all(tried.acquire(timeout=PATIENCE) for _ in jobs)
    until(lambda: all(job.cancel() for job in jobs))


@on_each(COROUTINES)
def test_a_coroutine_is_cancelled_and_may_clean_up_before_the_next_try(placed):
    events = []

    async def work():
        if events:
            return events.copy()
        try:
            events.append("began")
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(0.01)
            events.append(f"stop requested: {tickwell.current_run().stop_requested}")

    job = placed.schedule(0, work, timeout=0.1, retry=Retry(TimeoutError, attempts=100, first=0))
    assert job.result(PATIENCE) == ["began", "stop requested: True"]


@on_each(COROUTINES)
def test_a_coroutine_that_answers_cancel_with_an_error_is_not_tried_again(placed):
    began = threading.Semaphore(0)

    async def work():
        try:
            began.release()
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            raise OSError("connection closed") from None

    job = placed.schedule(0, work, retry=Retry(OSError, first=0))
    assert began.acquire(timeout=PATIENCE) and not job.cancel()
    assert type(job.exception(PATIENCE)) is OSError and not began.acquire(blocking=False)


@on_each(["thread", *THREADS, "asyncio"])
@frees_at_once
@frees_errors_at_once
def test_the_frames_of_failed_tries_go_without_the_cycle_collector(placed, failures):
    held = []

    def work():
        held.append(weakref.ref(local := Payload()))
        raise OSError(id(local))

    gc.disable()
    try:
        placed.schedule(0, work, retry=Retry(OSError, attempts=3, first=0), timeout=PATIENCE)
        until(lambda: failures)
        failures.clear()
        until(lambda: [ref() for ref in held] == [None] * 3)
    finally:
        gc.enable()


def test_shutdown_lets_a_one_shot_finish_its_tries(threaded, tmp_path):
    job = threaded.schedule(0.01, fail_twice, tmp_path / "log", retry=Retry(OSError, first=0.01))
    threaded.shutdown()
    assert job.result(0) == "third"


def test_exit_ends_a_run_between_tries_and_asks_a_function_to_stop():
    result = run_script("""
        import threading, tickwell
        from support import fail, until

        def work():
            ready.release()
            until(lambda: tickwell.current_run().stop_requested)
            print("stopped")

        ready, executor = threading.Semaphore(0), tickwell.ScheduledExecutor(workers=2)
        retry = tickwell.Retry(OSError, wait=lambda *_: ready.release() or 3600)
        executor.schedule(0, fail, OSError("the last"), retry=retry)
        executor.schedule(0, work)
        ready.acquire(), ready.acquire()
    """)
    assert result.stdout == "stopped\n" and result.stderr.count("OSError: the last") == 1
    assert "exiting without" not in result.stderr


@on_each(THREADS)
@pytest.mark.parametrize("rounds", [300, pytest.param(8000, marks=pytest.mark.stress)])
def test_cancels_race_with_timeouts_and_tries(placed, eager_switching, caplog, rounds):
    draw, observed, overlaps, futures = random.Random(0), [], [], []
    placed.add_observer(observed.append)

    def work(alone, pause):
        if not alone.acquire(blocking=False):
            overlaps.append(alone)
            return
        time.sleep(pause)
        alone.release()
        raise OSError

    options = {"timeout": 2e-4, "retry": Retry(OSError, attempts=3, first=1e-4)}
    for _ in range(rounds):
        schedule = draw.choice([placed.schedule, placed.schedule_with_fixed_delay])
        futures.append(schedule(1e-5, work, threading.Lock(), draw.random() * 3e-4, **options))
        if isinstance(futures[-1], tickwell.PeriodicFuture) and draw.random() < 0.3:
            futures[-1].run_now()
        time.sleep(draw.random() * 5e-4)
        futures[max(len(futures) - 4, 0)].cancel()
    placed.shutdown()
    assert overlaps == [] and caplog.messages == [] and placed.stats().pending == 0
    reports = Counter(run.future for run in observed)
    for job in futures:
        periodic = isinstance(job, tickwell.PeriodicFuture)
        assert job.done() and reports[job] == (job.runs if periodic else not job.cancelled())


@pytest.mark.parametrize("place", ["workers", "one of ours", "thread pool", "blocking"])
def test_the_wait_for_a_thread_counts_against_no_time_limit(place, threaded):
    release = threading.Event()
    with tickwell.ScheduledExecutor(workers=1) as ours, cf.ThreadPoolExecutor(1) as pool:
        target = {"one of ours": ours, "thread pool": pool, "blocking": tickwell.blocking()}
        on, job = (ours, {}) if place == "workers" else (threaded, {"run_on": target[place]})
        for _ in range(64 if place == "blocking" else 1):
            on.schedule(0, release.wait, PATIENCE, **job)
        queued = on.schedule(0, tickwell.current_run, timeout=1, **job)
        time.sleep(1.1)
        released_at = tickwell.now_ns()
        release.set()
        assert queued.result(PATIENCE).started_ns >= released_at
