"""Leases. Each virtual executor stands for a process, and the store keeps real time."""

import asyncio
import itertools
import sqlite3
import threading
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
from support import PATIENCE, fail, nothing, running, stuck, until
from support.stores import DAY, SLOT, nightly, set_expiry

import tickwell
from tickwell.claims import RedisClaims, SQLiteClaims
from tickwell.testing import VirtualExecutor

HOUR = timedelta(hours=1)
LEASED = {"lease": 300, "catch_up": HOUR}


def slot():
    return tickwell.current_run().slot


@contextmanager
def holding(store, then=nothing, **options):
    """Another process is in its run for SLOT for the length of the block."""
    entered, leave = threading.Event(), threading.Event()

    def job():
        entered.set()
        assert leave.wait(PATIENCE)
        then()

    thread = threading.Thread(target=lambda: nightly(store, job, SLOT, **options)[0].advance(0))
    thread.start()
    try:
        assert entered.wait(PATIENCE)
        yield
    finally:
        leave.set()
        thread.join()


def test_no_slot_starts_anywhere_while_a_lease_is_held(store):
    ran = []
    leased, other = nightly(store, lambda: ran.append(slot()), **LEASED)
    plain, unleased = nightly(store, nothing)

    def slow():
        ran.append(slot())
        if len(ran) == 1:
            for executor in (leased, plain):
                executor.stall(DAY / 2)
                for _ in range(3):
                    executor.advance(0)
                    executor.stall(DAY)
            holder.stall(2.5 * DAY)
            assert job.skipped == 2

    holder, job = nightly(store, slow, **LEASED)
    holder.advance(DAY / 2)
    assert (job.runs, job.failures, job.skipped, job.next_time) == (1, 0, 2, SLOT + 3 * DAY)
    assert (other.runs, other.skipped, unleased.runs, unleased.skipped) == (0, 3, 0, 3)
    leased.advance(0)
    assert ran == [SLOT, SLOT + 3 * DAY] and other.skipped == 3


@pytest.mark.parametrize("started_later", [False, True])
def test_one_process_runs_an_abandoned_slot_again(store, address, started_later):
    ran, start = [], SLOT + HOUR / 2 if started_later else SLOT - HOUR
    with holding(store, **LEASED):
        fleet = [nightly(store, lambda: ran.append(slot()), start, **LEASED) for _ in range(3)]
        for executor, job in fleet:
            executor.advance(600 if started_later else 1.5 * HOUR)
            assert (job.runs, job.skipped, job.next_time) == (0, 1, SLOT + DAY)
            assert not job.running()
        set_expiry(address, 1)
        for executor, _ in fleet:
            executor.advance(300)
        assert ran == [SLOT] and store.last("n") == (SLOT, True)
    assert [(job.runs, job.skipped) for _, job in fleet] == [(1, 1), (0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("catch_up", "start", "lapses_after"),
    [
        (0, SLOT - HOUR, 1.1 * HOUR),
        (HOUR, SLOT - HOUR, 2.1 * HOUR),
        (HOUR, SLOT + 2 * HOUR, 0),
        (HOUR, SLOT + 2 * HOUR, 60),
    ],
)
def test_an_abandoned_slot_that_is_too_old_is_logged(
    store, address, caplog, catch_up, start, lapses_after
):
    with holding(store, **LEASED):
        executor, job = nightly(store, nothing, start, lease=300, catch_up=catch_up)
        assert job.next_time == SLOT + DAY * (start > SLOT)
        if lapses_after:
            executor.advance(lapses_after)
        assert not caplog.messages
        set_expiry(address, 1)
        executor.advance(300)
        assert job.runs == 0 and "did not finish its run for 2026-01-01 02:30" in caplog.text
        executor.advance(DAY)
        assert job.runs == 1 and len(caplog.messages) == 1


def test_a_slot_that_is_no_longer_the_latest_is_not_run_again(store, address, caplog):
    ran = []
    with holding(store, **LEASED):
        options = {"lease": 300, "catch_up": 7 * DAY}
        executor, job = nightly(store, lambda: ran.append(slot()), SLOT, **options)
        executor.advance(0)
        executor.stall(DAY)
        executor.advance(0)
        set_expiry(address, 1)
        executor.advance(DAY)
        assert ran == [SLOT + 2 * DAY] and job.skipped == 2 and "too old" in caplog.text


def test_a_slot_that_grows_too_old_while_the_store_is_locked_is_not_run_again(
    path, monkeypatch, caplog
):
    store, connect = SQLiteClaims(path), sqlite3.connect
    with holding(store, **LEASED):
        set_expiry(str(path), 1)
        executor, job = nightly(store, nothing, SLOT + HOUR, **LEASED)
        with monkeypatch.context() as patch:
            slow = lambda *args, **kw: executor.stall(1) or connect(*args, **kw)  # noqa: E731
            patch.setattr(sqlite3, "connect", slow)
            executor.advance(0)
        assert (job.runs, job.skipped) == (0, 1) and "too old" in caplog.text


def test_a_failed_run_is_not_repeated(store, caplog):
    with holding(store, lambda: fail(KeyError()), **LEASED):
        executor, job = nightly(store, nothing, SLOT, **LEASED)
        executor.advance(0)
    executor.advance(HOUR)
    assert (job.runs, job.skipped, store.last("n"), caplog.text) == (0, 1, (SLOT, False), "")
    assert executor.timeout() == 10 and job.deadline_ns == DAY.total_seconds() * 10**9


def test_a_holder_that_lost_its_lease_cannot_overwrite_the_outcome(store, address, caplog):
    with holding(store, **LEASED):
        set_expiry(address, 1)
        nightly(store, lambda: fail(KeyError()), SLOT, **LEASED)[0].advance(0)
    assert store.last("n") == (SLOT, False) and "lost its lease" in caplog.text


def test_the_last_slot_of_a_job_is_run_again_too(store, address):
    with holding(store, **LEASED):
        executor, job = nightly(store, nothing, end=SLOT, **LEASED)
        executor.advance(DAY / 2)
        set_expiry(address, 1)
        assert job.result() is None and job.runs == 1


def test_a_paused_or_cancelled_job_repeats_nothing(store, address):
    with holding(store, **LEASED):
        fleet = [nightly(store, nothing, SLOT, **LEASED) for _ in range(2)]
        for (executor, job), stop in zip(fleet, ["pause", "cancel"], strict=True):
            executor.advance(0)
            assert getattr(job, stop)()
        set_expiry(address, 1)
        for executor, job in fleet:
            executor.advance(HOUR)
            assert job.runs == 0


def test_a_lease_is_held_between_tries_and_the_claim_sees_one_run(store):
    attempts = []
    retry = tickwell.Retry(OSError, attempts=3, wait=lambda *_: 60)

    def flaky():
        attempts.append(tickwell.current_run().attempt)
        raise OSError

    executor, job = nightly(store, flaky, SLOT, retry=retry, **LEASED)
    executor.advance(90)
    assert store.last("n") == (SLOT, None) and not store.claim("n", SLOT + DAY)
    executor.advance(30)
    assert (attempts, job.runs, job.failures, store.last("n")) == ([1, 2, 3], 1, 1, (SLOT, False))


def test_extra_runs_take_no_lease(store):
    with holding(store, **LEASED):
        executor, job = nightly(store, slot, SLOT, final_run=True, **LEASED)
        assert job.run_now().result() is None
        executor.shutdown()
        assert (job.runs, job.failures, store.last("n")) == (2, 0, (SLOT, None))


def test_a_leased_job_follows_a_clock_that_is_corrected(store):
    executor = VirtualExecutor(start=SLOT + DAY + timedelta(seconds=1))
    job = executor.schedule_cron("* * * * *", nothing, tz="UTC", claims=store, name="n", lease=30)
    executor.step_wall(-DAY)
    executor.advance(60)
    assert job.runs == 1


def test_jitter_leaves_the_slot_of_a_repeated_run_alone(store, address):
    ran = []
    with holding(store, **LEASED):
        executor, _ = nightly(store, lambda: ran.append(slot()), jitter=600, **LEASED)
        executor.advance(DAY / 2 + HOUR / 2)
        set_expiry(address, 1)
        executor.advance(DAY)
    assert ran == [SLOT, SLOT + DAY]


def test_bad_leases(path):
    class Own:
        claim = finish = last = nothing

    class Prefixed(SQLiteClaims):
        def claim(self, name, slot):
            return super().claim("app:" + name, slot)

    for claims, lease, error, message in [
        (None, 30, TypeError, "lease needs a store"),
        (Own(), 30, TypeError, "SQLiteClaims or RedisClaims.* not Own"),
        (Prefixed(path), 30, TypeError, "their own claim"),
        (SQLiteClaims(path), 0, ValueError, "lease"),
        (SQLiteClaims(path), float("nan"), ValueError, "lease"),
        (SQLiteClaims(path), True, TypeError, "lease"),
        (SQLiteClaims(path), "30s", TypeError, "lease"),
    ]:
        with pytest.raises(error, match=message):
            nightly(claims, nothing, lease=lease)


def test_an_endless_lease_and_catch_up(store):
    with holding(store, lease=float("inf"), catch_up=float("inf")):
        executor, job = nightly(store, nothing, SLOT, lease=float("inf"), catch_up=float("inf"))
        executor.advance(DAY)
        assert (job.runs, job.skipped) == (0, 2)
    assert store.last("n") == (SLOT, True)


# In real time.

LEASE = 2


def due_now(executor, store, fn, name="n", **options):
    """A job whose only slot for a long time has just passed."""
    options = {"lease": LEASE, "catch_up": 5000 * DAY} | options
    return executor.schedule_cron("@every 4000d", fn, tz="UTC", claims=store, name=name, **options)


def is_held(store):
    return not store.claim("n", store.last("n")[0] + DAY)


def test_renewal_waits_for_neither_the_loop_nor_blocking(store, threaded):
    leave = threading.Event()

    def job():
        waiting = [tickwell.blocking().submit(leave.wait, PATIENCE) for _ in range(64)]
        time.sleep(1.25 * LEASE)
        assert is_held(store) and not tickwell.current_run().stop_requested
        assert not any(future.done() for future in waiting)

    try:
        due_now(threaded, store, job, times=1, stop_on_error=True).result(PATIENCE)
    finally:
        leave.set()
    assert store.last("n")[1] is True


def test_a_lease_is_held_until_a_timed_out_function_returns(store, threaded):
    leave = threading.Event()
    options = {"timeout": 0.2, "run_on": tickwell.blocking(), "times": 1}
    job = due_now(threaded, store, lambda: leave.wait(PATIENCE), lease=30, **options)
    job.result(PATIENCE)
    assert isinstance(job.last_error, TimeoutError) and store.last("n")[1] is None
    assert is_held(store)
    leave.set()
    assert job.join(PATIENCE) and store.last("n")[1] is False and not is_held(store)


def test_a_coroutine_that_shutdown_cancels_has_abandoned_its_run(store):
    with running("asyncio") as executor:
        entered = threading.Event()
        due_now(executor, store, lambda: (entered.set(), asyncio.sleep(PATIENCE))[1], lease=300)
        assert entered.wait(PATIENCE)
    assert store.last("n")[1] is None
    with running("asyncio") as executor:
        due_now(executor, store, lambda: asyncio.sleep(0), times=1).result(PATIENCE)
    assert store.last("n")[1] is True


def test_a_run_that_is_cut_off_from_the_store_is_told_to_stop_and_is_repeated(proxy, caplog):
    store, calls = RedisClaims(proxy.url), itertools.count()

    def job():
        if next(calls) == 0:
            with proxy.outage():
                until(lambda: tickwell.current_run().stop_requested)

    with running("thread", slow_job=None) as executor:
        due_now(executor, store, job, times=2).result(PATIENCE)
    assert store.last("n")[1] is True and "lost its lease" in caplog.text


def test_a_run_whose_lease_is_lost_while_it_waits_for_a_worker_does_not_start(proxy, redis_url):
    ran, store = [], RedisClaims(redis_url)
    with tickwell.ScheduledExecutor(workers=1) as executor, running("thread") as other:
        with stuck(executor):
            late = due_now(executor, RedisClaims(proxy.url), lambda: ran.append("late"))
            until(lambda: store.last("n"))
            with proxy.outage():
                due_now(other, store, lambda: ran.append("other"), times=1).result(PATIENCE)
        until(lambda: not late.running())
        assert ran == ["other"]


def test_a_leased_run_on_each_executor(executor, path):
    job = due_now(executor, SQLiteClaims(path), nothing, times=1)
    done = threading.Event()
    job.add_done_callback(lambda _: (executor.shutdown(), done.set()))
    assert done.wait(PATIENCE) and (job.runs, job.failures) == (1, 0)
    until(lambda: not any(t.name.startswith("tickwell-claim") for t in threading.enumerate()))
