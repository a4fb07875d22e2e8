"""Claimed cron jobs in real time: the poller's thread, workers, closes and forks."""

import asyncio
import concurrent.futures as cf
import multiprocessing
import os
import threading
import time
from datetime import UTC, datetime

import pytest
from support import PATIENCE, fail, nothing, posix_only, run_script, running, stuck, until
from support.stores import insert
from support.virtual_fleet import DAY, Flaky, due_now, only

import tickwell
from tickwell._stored.format1 import migrated


@pytest.fixture
def memory():
    yield Flaky(poll=0.05)
    until(lambda: not pollers())


def pollers():
    return [thread for thread in threading.enumerate() if thread.name == "tickwell-claims"]


def wait_for_stop():
    until(lambda: tickwell.current_run().stop_requested)
    raise InterruptedError


def test_a_run_on_each_executor(memory, executor):
    threads = set()
    memory.before = lambda _: threads.add(threading.current_thread().name)
    job = due_now(executor, memory, nothing, times=1)
    assert job.result(PATIENCE) is None and (job.runs, job.failures) == (1, 0)
    assert threads == {"tickwell-claims"} and memory.last("n")[1] is True


def test_a_job_may_shut_its_executor_down(memory, executor):
    job = due_now(executor, memory, lambda: executor.shutdown(wait=False))
    assert executor.await_termination(PATIENCE)
    assert job.runs == 1 and memory.last("n")[1] is True


def test_a_run_in_another_process(memory, threaded):
    with cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = due_now(threaded, memory, fail, KeyError("far"), run_on=pool, times=1)
        job.result(PATIENCE)
    assert "in fail" in only(memory).history[0].error and job.failures == 1


@pytest.mark.parametrize("skew", [DAY, -DAY])
def test_the_stores_clock_decides(memory, threaded, skew):
    memory.skew, runs = skew, []

    def job():
        runs.append(datetime.now(UTC) + skew - tickwell.current_run().slot)

    options = {"tz": "UTC", "claims": memory, "name": "n", "times": 1}
    threaded.schedule_cron("@every 1s", job, **options).result(PATIENCE)
    assert 0 <= runs[0].total_seconds() < PATIENCE


def test_renewal_waits_for_neither_the_loop_nor_the_workers(memory, threaded):
    def job():
        commits = memory.commits
        until(lambda: memory.commits > commits + 4)

    due_now(threaded, memory, job, lease=0.3, times=1, stop_on_error=True).result(PATIENCE)


def test_a_lease_is_held_until_a_timed_out_function_returns(memory, failures):
    leave = threading.Event()
    with running("workers", error_handler=failures.append) as executor:
        job = due_now(executor, memory, leave.wait, PATIENCE, timeout=0.05, times=1)
        job.result(PATIENCE)
        assert isinstance(job.last_error, TimeoutError) and only(memory).state == "running"
        leave.set()
        assert job.join(PATIENCE) and memory.last("n")[1] is False


def test_a_run_that_is_cut_off_from_the_store_is_asked_to_stop_and_is_repeated(memory):
    def job():
        if not cut_off:
            cut_off.append(True)
            try:
                memory.down = True
                wait_for_stop()
            finally:
                memory.down = False

    cut_off = []
    with running("workers", error_handler=nothing) as executor:
        due_now(executor, memory, job, lease=0.3, times=1, stop_on_error=True).result(PATIENCE)
    assert cut_off and memory.last("n")[1] is True


def test_a_run_whose_lease_is_lost_while_it_waits_for_a_worker_never_starts(memory):
    ran, cut_off = [], memory.elsewhere()
    with cf.ThreadPoolExecutor(1) as pool, running("thread", error_handler=nothing) as executor:
        leave = threading.Event()
        pool.submit(leave.wait, PATIENCE)
        late = due_now(executor, cut_off, ran.append, "late", run_on=pool, lease=0.3)
        until(late.running)
        with cut_off.outage():
            due_now(executor, memory, ran.append, "other", times=1).result(PATIENCE)
            leave.set()
            until(lambda: not late.running())
    assert ran == ["other"]


@pytest.mark.parametrize("stuck_on", ["a pool", "a loop"])
def test_a_run_that_cannot_start_is_given_back_for_another_process(memory, failures, stuck_on):
    ran, leave = [], threading.Event()
    undriven = tickwell.ManualExecutor(error_handler=failures.append)
    with cf.ThreadPoolExecutor(1) as pool, running("thread") as host, running("thread") as peer:
        pool.submit(leave.wait, PATIENCE)
        scheduler, options = (host, {"run_on": pool}) if stuck_on == "a pool" else (undriven, {})
        due_now(scheduler, memory, ran.append, "stuck", reruns=0, **options)
        until(lambda: memory.last("n"))
        due_now(peer, memory.elsewhere(), ran.append, "peer", times=1).result(PATIENCE)
        leave.set()
        undriven.run_due()
        undriven.shutdown()
    assert ran == ["peer"] and not failures and len(only(memory).history) == 1


def test_a_new_process_gives_the_holder_of_a_lapsed_lease_a_moment(memory, failures):
    with running("thread", error_handler=failures.append) as executor:
        insert(memory, migrated("n", 10**6, None, 2 * 10**6))
        began = time.monotonic()
        due_now(executor, memory, nothing, times=1).run_now().result(PATIENCE)
    assert time.monotonic() - began > 1.4 and "lapsed" in str(failures[0].error)


def test_a_loop_that_is_seldom_driven_still_gets_its_run(memory):
    with tickwell.ManualExecutor() as executor:
        job = due_now(executor, memory, nothing, times=1)
        for _ in range(20):
            time.sleep(1.2)
            executor.run_due()
            if job.runs:
                break
        assert job.runs == 1


@pytest.mark.parametrize("ending", [{"times": 1}, {"end": datetime.now(UTC)}])
def test_callbacks_do_not_run_on_the_pollers_thread(memory, threaded, ending):
    added, threads = threading.Event(), []
    memory.before = lambda _: added.wait(PATIENCE)
    job = due_now(threaded, memory, nothing, **ending)
    job.add_done_callback(lambda _: threads.append(threading.current_thread().name))
    added.set()
    until(lambda: threads)
    assert threads != ["tickwell-claims"] and job.runs == 1


@pytest.mark.parametrize("kind", ["workers", "loop", "run_on"])
def test_a_process_that_is_full_takes_nothing(memory, threaded, kind):
    with tickwell.ScheduledExecutor(workers=int(kind != "loop"), slow_job=None) as full:
        with stuck(full), running("thread") as other:
            time.sleep(0.11)
            scheduler, options = (other, {"run_on": full}) if kind == "run_on" else (full, {})
            job = due_now(scheduler, memory, nothing, **options)
            until(lambda: memory.calls > 5)
            assert only(memory).state == "waiting"
            due_now(threaded, memory.elsewhere(), nothing, times=1).result(PATIENCE)
        assert job.runs == 0


def test_a_process_takes_no_more_than_its_workers_can_start(memory):
    leave = threading.Event()
    with running("workers") as executor:
        jobs = [due_now(executor, memory, leave.wait, name=str(n), times=1) for n in range(10)]
        until(lambda: sum(job.running() for job in jobs) == 2)
        calls = memory.calls
        until(lambda: memory.calls > calls + 3)
        taken = len(list(memory.jobs(state="running")))
        leave.set()
        assert not cf.wait(jobs, PATIENCE).not_done and taken == 2


def test_a_run_that_is_refused_is_reported_and_left_to_a_healthy_process(memory, failures):
    broken = cf.ThreadPoolExecutor(1)
    broken.shutdown()
    with running("thread", error_handler=failures.append) as sick, running("thread") as healthy:
        job = due_now(sick, memory, nothing, run_on=broken, reruns=0, times=1)
        until(lambda: failures)
        due_now(healthy, memory.elsewhere(), nothing, times=1).result(PATIENCE)
        assert (job.runs, job.done()) == (0, False) and "shutdown" in str(failures[0].error)
    assert [(each.attempt, each.error) for each in only(memory).history] == [(1, None)]


@pytest.mark.parametrize("run_on", [tickwell.blocking(), "loop"])
def test_close_waits_until_a_run_is_given_back_and_leaves_no_thread(memory, failures, run_on):
    scope = tickwell.Scope("app", run_on=run_on, error_handler=failures.append)
    until(due_now(scope, memory, wait_for_stop).running)
    memory.before = lambda swaps: time.sleep(0.1 * bool(swaps))
    assert scope.close(PATIENCE)
    assert (only(memory).state, only(memory).history, failures) == ("waiting", (), [])


def test_closing_the_last_scope_ends_the_poller():
    run_script("""
        import threading, time, tickwell
        store = tickwell.claims.MemoryClaims()
        store.disconnect = lambda: time.sleep(0.05)
        assert threading.active_count() == 1
        with tickwell.Scope("app") as app:
            app.schedule_cron("@yearly", int, tz="UTC", claims=store, name="n").run_now().result()
        assert threading.active_count() == 1, threading.enumerate()
    """)


@pytest.mark.parametrize(("reruns", "outcome"), [(3, None), (0, False)])
def test_a_coroutine_that_shutdown_cancels_is_given_back(memory, failures, reruns, outcome):
    async def endless():
        entered.set()
        await asyncio.sleep(PATIENCE)

    entered = threading.Event()
    with running("asyncio", error_handler=failures.append) as executor:
        due_now(executor, memory, endless, reruns=reruns)
        assert entered.wait(PATIENCE)
    assert (only(memory).state, memory.last("n")[1]) == ("waiting", outcome)
    assert len(failures) == (outcome is False)


def test_a_store_that_hangs_holds_up_nothing_else(memory, executor):
    hung, leave = Flaky(), threading.Event()
    hung.before = lambda _: leave.wait(PATIENCE)
    jobs = [due_now(executor, hung, nothing, name=str(n), times=1) for n in range(70)]
    due_now(executor, memory, nothing, times=1).result(PATIENCE)
    assert not any(job.done() for job in jobs) and jobs.pop().cancel()
    leave.set()
    assert [(job.result(PATIENCE), job.runs) for job in jobs] == [(None, 1)] * 69


def test_threads_and_commits_do_not_grow_with_runs(memory):
    async def wait():
        await leave.wait()

    leave = asyncio.Event()
    with running("asyncio") as executor:
        threads = threading.active_count()
        jobs = [due_now(executor, memory, wait, name=str(n), lease=6, times=1) for n in range(300)]
        until(lambda: all(job.running() for job in jobs))
        batches = []
        memory.before = lambda swaps: batches.append(len(swaps))
        until(lambda: any(batches))
        assert max(batches) == 300 and threading.active_count() <= threads + 1
        executor.execute(leave.set)
        assert not cf.wait(jobs, PATIENCE).not_done


def test_an_idle_look_is_one_small_round_trip(memory, threaded):
    for number in range(200):
        threaded.schedule_cron("@every 96000h", int, tz="UTC", claims=memory, name=str(number))
    until(lambda: len(list(memory.jobs())) == 200)
    calls, rows, commits, began = memory.calls, memory.rows_read, memory.commits, time.monotonic()
    until(lambda: memory.calls > calls + 5)
    calls, rows = memory.calls - calls, memory.rows_read - rows
    assert calls <= (time.monotonic() - began) / 0.05 + 3
    assert rows <= 16 * (calls + 1) and memory.commits <= commits + 1


def test_a_run_that_holds_up_its_next_slots_is_warned_of(memory, caplog):
    with running("workers", slow_job=0.1) as executor:
        overrun = lambda: until(lambda: "next runs are waiting" in caplog.text)  # noqa: E731
        options = {"claims": memory, "name": "n", "times": 1, "stop_on_error": True}
        executor.schedule_cron("@every 1s", overrun, tz="UTC", catch_up=5, **options).result()


def test_exit_gives_a_run_back(tmp_path):
    script = """
        import sys, time, tickwell
        store = tickwell.claims.SQLiteClaims(sys.argv[1])
        def job():
            while not tickwell.current_run().stop_requested:
                time.sleep(0.01)
            raise InterruptedError
        future = tickwell.shared().schedule_cron(
            "@daily", job, tz="UTC", claims=store, name="n", catch_up=86400,
            run_on=tickwell.blocking(),
        )
        while not future.running():
            time.sleep(0.01)
    """
    assert run_script(script, os.fspath(tmp_path / "jobs.db")).stderr == ""
    assert only(tickwell.claims.SQLiteClaims(tmp_path / "jobs.db")).state == "waiting"


@pytest.mark.parametrize("ending", ["await app.aclose(0.01); os._exit(0)", "pass"])
def test_an_ending_on_asyncio_gives_a_coroutine_back(tmp_path, ending):
    script = f"""
        import asyncio, os, sys, time, tickwell
        from tickwell._executors import scope_close
        store, began = tickwell.claims.SQLiteClaims(sys.argv[1]), asyncio.Event()
        exchange = store.exchange
        store.exchange = lambda *request: time.sleep(0.03) or exchange(*request)

        @store.task("t")
        async def task():
            began.set()
            await asyncio.sleep(60)

        async def main():
            app = tickwell.Scope("app", parent=tickwell.aio.AsyncioExecutor())
            store.serve(app)
            await task.aschedule(0)
            await began.wait()
            {ending}

        scope_close._GIVE_BACK_NS *= 30  # The machine may be slow.
        asyncio.run(main())
    """
    assert "exiting" not in run_script(script, tmp_path / "jobs.db").stderr
    assert only(tickwell.claims.SQLiteClaims(tmp_path / "jobs.db"), "t").state == "waiting"


@posix_only
def test_a_forked_child_holds_nothing_and_a_survivor_joins_as_new(tmp_path):
    script = """
        import os, sys, threading, time, tickwell
        store = tickwell.claims.SQLiteClaims(sys.argv[1], poll=0.05)
        app, forked = tickwell.Scope("app", run_on=tickwell.blocking()), threading.Event()

        @store.task("t")
        def task():
            assert forked.wait(30)

        options = {"tz": "UTC", "claims": store}
        serving = store.serve(app)
        plain = app.schedule_cron("@yearly", int, name="plain", **options)
        survivor = app.schedule_cron("@yearly", os.getpid, name="s", survive_fork=True, **options)
        key = task.schedule(0)
        while task.get(key).state != "running":
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            assert serving.cancelled() and plain.cancelled()
            assert survivor.run_now().result(30) == os.getpid()
            assert app.close() and task.get(key).state == "running"
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert next(store.jobs("s")).history[0].holder.endswith(f":{child}")
        forked.set()
        assert app.close() and task.get(key).state == "done"
    """
    assert run_script(script, os.fspath(tmp_path / "jobs.db")).stderr == ""
