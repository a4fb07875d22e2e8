"""`blocking()`: a pool of our own workers, of which each scope has a share."""

import concurrent.futures as cf
import contextlib
import threading

import pytest
from support import PATIENCE, fail, late_threads, nothing, on_loop, run_script, running, until

import tickwell
from tickwell import Retry, Scope


@contextlib.contextmanager
def all_workers_held(scheduler):
    """Fill the share of `scheduler`'s jobs for the length of the block."""
    entered, leave = threading.Barrier(65), threading.Event()

    def hold():
        entered.wait(PATIENCE)
        leave.wait(PATIENCE)

    holders = [scheduler.schedule(0, hold, run_on=tickwell.blocking()) for _ in range(64)]
    entered.wait(PATIENCE)
    try:
        yield
    finally:
        leave.set()
        cf.wait(holders, PATIENCE)


@pytest.fixture
def scope(threaded):
    return Scope("library", parent=threaded, run_on=tickwell.blocking())


def test_a_job_that_waits_for_a_worker_can_be_cancelled_whatever_its_options(threaded, scope):
    ran, options = [], [{}, {"timeout": 60}, {"retry": Retry(OSError)}]
    with all_workers_held(scope):
        jobs = [scope.submit(ran.append, "task")]
        jobs += [scope.schedule(0, ran.append, "timer", **job) for job in options]
        jobs += [
            scope.schedule_at_fixed_rate(1, ran.append, "beat", initial_delay=0, **job)
            for job in options
        ]
        on_loop(threaded, nothing)
        assert not any(job.running() for job in jobs) and all(job.cancel() for job in jobs)
    assert scope.close(PATIENCE) and ran == []


def test_shutdown_does_not_wait_for_a_cancelled_job_to_reach_a_worker(threaded):
    with all_workers_held(tickwell.shared()):
        job = threaded.schedule_at_fixed_rate(1, fail, initial_delay=0, run_on=tickwell.blocking())
        on_loop(threaded, nothing)
        threaded.shutdown(wait=False)
        assert threaded.await_termination(PATIENCE) and job.runs == 0


@pytest.mark.parametrize("stuck", ["a scope", "no scope"])
def test_a_full_share_holds_up_no_other_scope(threaded, scope, stuck):
    other = Scope("stuck", parent=threaded) if stuck == "a scope" else threaded
    with all_workers_held(other):
        behind = other.schedule(0, nothing, run_on=tickwell.blocking())
        flusher = scope.schedule_with_fixed_delay(60, nothing, final_run=True)
        assert scope.submit(abs, -1).result(PATIENCE) == 1
        assert scope.close(PATIENCE) and flusher.runs == 1 and not behind.done()
    assert behind.result(PATIENCE) is None


def test_a_scope_has_its_own_share_when_the_run_on_is_its_parents():
    with running("thread", run_on=tickwell.blocking()) as parent, all_workers_held(parent):
        assert Scope("library", parent=parent).submit(abs, -1).result(PATIENCE) == 1
    assert tickwell.blocking().submit(abs, -1).result(PATIENCE) == 1


def test_a_scope_whose_own_share_is_stuck_still_makes_its_final_run(scope):
    flusher = scope.schedule_with_fixed_delay(60, nothing, final_run=True)
    with all_workers_held(scope):
        assert not scope.close(0.02)
        assert flusher.join(PATIENCE) and flusher.runs == 1


@pytest.mark.parametrize("requested", [0, 1])
def test_a_job_that_holds_the_loop_costs_another_scope_no_final_run(threaded, scope, requested):
    release, entered = threading.Event(), threading.Event()
    flusher = scope.schedule_with_fixed_delay(60, nothing, final_run=True)
    threaded.schedule(0, lambda: (entered.set(), release.wait()), run_on="loop")
    try:
        assert entered.wait(PATIENCE)
        if requested:
            flusher.run_now()
        scope.close(0.02)
        assert flusher.join(PATIENCE) and flusher.runs == 1 + requested
    finally:
        release.set()


def test_a_close_that_runs_out_of_time_names_the_job_that_holds_the_loop(threaded, caplog):
    release, entered = threading.Event(), threading.Event()
    scope = Scope("mine", parent=threaded)
    scope.schedule_with_fixed_delay(60, nothing, final_run=True, run_on="loop")
    threaded.schedule(0, lambda: (entered.set(), release.wait()), name="hog", run_on="loop")
    try:
        assert entered.wait(PATIENCE) and not scope.close(0.02)
    finally:
        release.set()
    assert "job 'hog' holds the loop" in caplog.text


@late_threads
def test_a_job_that_holds_the_loop_at_exit_costs_no_final_run():
    result = run_script("""
        import threading, tickwell
        executor = tickwell.ScheduledExecutor(exit_timeout=4)
        scope = tickwell.Scope("mine", parent=executor, run_on=tickwell.blocking())
        scope.schedule_with_fixed_delay(60, lambda: print("sent", flush=True), final_run=True)
        executor.submit(threading.Event().wait)
    """)
    assert result.stdout == "sent\n"


@pytest.mark.one_form
def test_the_pool_has_1024_threads_at_most():
    script = """
        import logging, threading, time, tickwell
        from support import until
        logging.disable()
        threading.stack_size(256 * 1024)
        release, entered = threading.Event(), []
        scopes = [tickwell.Scope(str(n), run_on=tickwell.blocking()) for n in range(17)]
        hold = lambda: (entered.append(None), release.wait())
        jobs = [scope.submit(hold) for scope in scopes for _ in range(64)]
        for count in range(1025):  # A busy machine starts 15 a second on a free-threaded Python.
            until(lambda: len(entered) >= count)
        time.sleep(0.1)
        assert len(entered) == 1024 and threading.active_count() == 1026
        release.set()
        assert all(job.exception(60) is None for job in jobs)
    """
    run_script(script, timeout=280)


@pytest.mark.parametrize("place", ["blocking", "workers", "thread pool"])
def test_reports_that_wait_for_an_observer_count_against_max_pending(place):
    hurry = threading.Event()
    with cf.ThreadPoolExecutor(2) as pool:
        options = {"blocking": {"run_on": tickwell.blocking()}, "thread pool": {"run_on": pool}}
        with running(
            "thread" if place in options else place, max_pending=50, **options.get(place, {})
        ) as on:
            on.add_observer(lambda run: hurry.wait(PATIENCE))
            try:
                with pytest.raises(tickwell.QueueFullError, match="unreported"):
                    for _ in range(100):
                        cf.wait([on.submit(nothing)], 0.005)
            finally:
                hurry.set()
            until(lambda: not on.stats().pending)


def test_a_burst_of_short_jobs_starts_no_more_threads_than_the_standard_pool():
    def threads_used(executor):
        with executor:
            futures = [executor.submit(nothing) for _ in range(5000)]
            cf.wait(futures, PATIENCE)
            return sum(thread.name.startswith("burst") for thread in threading.enumerate())

    ours = threads_used(tickwell.ScheduledExecutor(name="burst", workers=1200))
    assert ours <= max(threads_used(cf.ThreadPoolExecutor(1200, "burst")), 200)


def test_an_error_handler_may_wait_for_it_during_a_burst_of_failures():
    handled = []

    def alert(run):
        handled.append(tickwell.blocking().submit(nothing).result(PATIENCE))

    with running("thread", run_on=tickwell.blocking(), error_handler=alert) as executor:
        for _ in range(1300):
            executor.schedule(0, fail, KeyError())
        until(lambda: len(handled) == 1300)


@pytest.mark.one_form
def test_a_function_that_has_timed_out_does_not_slow_another_scopes_close():
    run_script("""
        import threading, tickwell
        from unittest import mock
        stuck = tickwell.Scope("stuck", run_on=tickwell.blocking(), error_handler=id, daemon=True)
        stuck.schedule(0, threading.Event().wait, timeout=0.01).exception(30)
        with mock.patch.object(threading.Thread, "join") as join:
            assert tickwell.Scope("other").close(0) and not join.called
    """)
