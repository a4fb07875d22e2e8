"""What a job does when its store fails, or its executor repeats it."""

import asyncio
import concurrent.futures as cf
import gc
import multiprocessing
import os
import pickle
import threading
import time
import traceback
import weakref
from datetime import timedelta

import pytest
from support import PATIENCE, Payload, fail, nothing, running, until
from support.stores import DAY, SLOT, locked, nightly

import tickwell
from tickwell.claims import RedisClaims, SQLiteClaims

either_claimer = pytest.mark.parametrize(
    "options", [{}, {"timeout": 60}, {"lease": 60}], ids=["plain", "timeout", "lease"]
)


def due_now(executor, store, fn, *args, name="n", **options):
    options = {"claims": store, "name": name, "catch_up": 5000 * DAY} | options
    return executor.schedule_cron("@every 4000d", fn, *args, tz="UTC", **options)


@either_claimer
@pytest.mark.parametrize("down_for", [2, 3599])
def test_a_claim_is_tried_again_until_the_store_is_back(proxy, failures, options, down_for):
    ran, seen, store = [], [], RedisClaims(proxy.url)
    options = {"catch_up": 3600, "times": 1, "stop_on_error": True, **options}
    job = lambda: ran.append(tickwell.current_run().slot)  # noqa: E731
    executor, job = nightly(store, job, error_handler=failures.append, **options)
    executor.add_observer(seen.append)
    with proxy.outage():
        executor.advance(DAY / 2 + timedelta(seconds=down_for))
    assert not ran and 2 < len(failures) < 150
    assert {(type(run.error).__name__, run.slot) for run in failures} == {("ConnectionError", SLOT)}
    assert job.result(2) is None and ran == [SLOT] and store.last("n") == (SLOT, True)
    assert (job.runs, job.failures, job.skipped, len(seen)) == (1, 0, 0, 1)


@either_claimer
@pytest.mark.parametrize("catch_up", [0, 5, 120])
def test_a_store_that_stays_down_fails_the_run(proxy, failures, options, catch_up):
    ran, store = [], RedisClaims(proxy.url)
    executor = tickwell.testing.VirtualExecutor(start=SLOT, error_handler=failures.append)
    options = {"claims": store, "name": "n", "catch_up": catch_up, **options}
    first = SLOT + timedelta(minutes=1)
    job = executor.schedule_cron("* * * * *", ran.append, 1, tz="UTC", start=first, **options)
    with proxy.outage():
        executor.advance(60 + min(catch_up, 59.99))
    assert (job.runs, job.failures, job.skipped) == (1, 1, 0)
    assert (len(failures) > 1) == bool(catch_up)
    executor.advance(121 - executor.clock.now_ns() / 1e9)
    assert ran == [1] and store.last("n") == (first + timedelta(minutes=1), True)


@either_claimer
def test_a_claim_is_not_tried_again_after_a_suspend_has_made_it_too_old(proxy, options):
    executor, job = nightly(RedisClaims(proxy.url), nothing, SLOT, catch_up=60, **options)
    with proxy.outage():
        executor.advance(1)
    executor.stall(60)
    executor.advance(60)
    assert (job.runs, job.skipped, job.next_time) == (0, 1, SLOT + DAY)


@either_claimer
def test_a_claim_that_is_tried_again_after_a_lost_reply_wins(proxy, redis_url, options):
    executor, job = nightly(RedisClaims(proxy.url), nothing, SLOT, catch_up=60, **options)
    rival, loser = nightly(RedisClaims(redis_url), nothing, SLOT, catch_up=60, **options)
    proxy.writes_unanswered, proxy.down_after_write = 1, True
    executor.advance(5)
    rival.advance(0)
    assert proxy.down and (job.runs, loser.runs, loser.skipped) == (0, 0, 1)
    proxy.down = False
    executor.advance(5)
    assert (job.runs, job.failures, job.skipped) == (1, 0, 0)


@either_claimer
@pytest.mark.parametrize("raised", [None, KeyError(), tickwell.StopRepeating()], ids=repr)
def test_a_failed_finish_is_reported_and_replaces_no_outcome(proxy, failures, options, raised):
    def job():
        proxy.down = True
        if raised:
            raise raised

    seen, store = [], RedisClaims(proxy.url)
    executor, job = nightly(store, job, error_handler=failures.append, **options)
    executor.add_observer(seen.append)
    executor.advance(DAY)
    proxy.down = False
    own = [raised] if isinstance(raised, KeyError) else []
    assert [run.error for run in seen] == [job.last_error] == (own or [None])
    assert {type(run.error).__name__ for run in failures} == {"ConnectionError"} | {
        type(error).__name__ for error in own
    }
    assert (job.runs, job.failures, len(failures)) == (1, len(own), 1 + len(own))
    assert job.done() == isinstance(raised, tickwell.StopRepeating)
    if "lease" in options:  # It is recorded after all, so that nobody repeats the run.
        until(lambda: store.last("n") == (SLOT, not own))


class CannotFinish(SQLiteClaims):
    def finish(self, name, slot, ok):
        raise OSError("the store is gone")


def test_a_failed_finish_in_another_process(path, failures):
    with (
        cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        running("thread", error_handler=failures.append) as executor,
    ):
        job = due_now(executor, CannotFinish(path), fail, KeyError(), run_on=pool, times=1)
        job.result(PATIENCE)
    assert sorted(type(run.error).__name__ for run in failures) == ["KeyError", "OSError"]
    assert type(job.last_error) is KeyError
    assert "in fail" in "".join(traceback.format_exception(job.last_error))


def test_a_failed_finish_on_asyncio(path, failures, caplog):
    async def stop():
        raise tickwell.StopRepeating

    entered = threading.Event()
    with running("asyncio", error_handler=failures.append) as executor:
        assert due_now(executor, CannotFinish(path), stop).result(PATIENCE) is None
        endless = lambda: (entered.set(), asyncio.sleep(PATIENCE))[1]  # noqa: E731
        cancelled = due_now(executor, CannotFinish(path), endless, name="other")
        assert entered.wait(PATIENCE)
    assert [type(run.error) for run in failures] == [OSError] and cancelled.runs == 0
    assert "'other' could not be recorded" in caplog.text


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
def test_a_failed_run_is_freed_without_the_collector(path, options):
    def job():
        payload = Payload()
        refs.append(weakref.ref(payload))
        if len(refs) == 1:
            raise KeyError

    refs = []
    executor, _ = nightly(CannotFinish(path), job, **options)
    gc.disable()
    try:
        executor.advance(2 * DAY)
        until(lambda: refs[0]() is None)
    finally:
        gc.enable()


def test_the_claim_of_a_subclass_is_called(path):
    class Refusing(SQLiteClaims):
        def claim(self, name, slot):
            return False

    for options in ({}, {"timeout": 1}):
        executor, job = nightly(Refusing(path), nothing, **options)
        executor.advance(DAY)
        assert (job.runs, job.skipped) == (0, 1)


class Repeating(cf.Executor):
    """Sends each call twice, and gives the second outcome."""

    def submit(self, fn, /):
        sent = pickle.dumps(fn)
        with cf.ThreadPoolExecutor(1) as pool:
            return [pool.submit(pickle.loads(sent)) for _ in range(2)][1]


def note(file, die=False):
    with open(file, "a") as calls:
        print("ran", file=calls)
    if die:
        os._exit(1)


def test_a_run_that_its_executor_repeats_fails(store, threaded, tmp_path):
    job = due_now(threaded, store, note, tmp_path / "calls", run_on=Repeating(), times=1)
    job.result(PATIENCE)
    assert (job.failures, job.skipped, (tmp_path / "calls").read_text()) == (1, 0, "ran\n")
    assert "executor repeated it" in str(job.last_error)


@pytest.mark.stress
@pytest.mark.one_form
def test_a_dask_worker_dies_in_a_claimed_run(path, threaded, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        options = {"run_on": client.get_executor(pure=False), "times": 1}
        job = due_now(threaded, SQLiteClaims(path), note, tmp_path / "calls", True, **options)
        job.result(2 * PATIENCE)
    assert (job.failures, job.skipped, (tmp_path / "calls").read_text()) == (1, 0, "ran\n")
    assert "executor repeated it" in str(job.last_error)


@pytest.mark.parametrize(("kind", "options"), [("asyncio", {}), ("thread", {"lease": 60})])
def test_a_locked_store_holds_up_no_other_job(path, kind, options):
    stuck, other = SQLiteClaims(path), SQLiteClaims(path.with_name("other.db"))
    with running(kind) as executor:
        with locked(path):
            options = {"times": 1, **options}
            jobs = [due_now(executor, stuck, nothing, name=str(n), **options) for n in range(70)]
            until(lambda: all(job.running() for job in jobs))
            due_now(executor, other, time.time, **options).result(PATIENCE)
            assert tickwell.blocking().submit(int).result(PATIENCE) == 0
            assert not any(job.done() for job in jobs)
        assert [(job.result(PATIENCE), job.failures) for job in jobs] == [(None, 0)] * 70
