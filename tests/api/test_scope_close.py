"""What a close does with the work that a scope had accepted."""

import asyncio
import gc
import threading
import time
import weakref

import pytest
from support import PATIENCE, Payload, fail, frees_at_once, nothing, seconds, stuck, until

import tickwell
from tickwell import Debouncer, Scope


@pytest.fixture
def scope(virtual):
    return Scope("library", parent=virtual)


@pytest.mark.parametrize("run_on", [None, tickwell.blocking()], ids=["parent", "blocking"])
def test_tasks_and_due_timers_run_and_the_final_run_follows(executor, run_on):
    scope, buffer, sent = Scope("library", parent=executor, run_on=run_on), [], []

    def add(item):
        time.sleep(0.002)
        buffer.append(item)

    scope.schedule_at_fixed_rate(60, lambda: sent.extend(buffer), final_run=True)
    later = scope.schedule(60, add, "later")
    scope.submit(add, "task")
    scope.execute(add, "call")
    scope.schedule(0, add, "due")
    assert scope.close(PATIENCE) and later.cancelled()
    assert sorted(sent) == ["call", "due", "task"]


def test_aclose_does_the_same(threaded):
    scope, ran = Scope("library", parent=threaded), []
    scope.schedule_at_fixed_rate(60, ran.append, "final", final_run=True)
    scope.submit(lambda: (time.sleep(0.01), ran.append("task")))
    assert asyncio.run(scope.aclose(PATIENCE)) and ran == ["task", "final"]


def test_a_due_timer_cannot_be_put_off_once_its_scope_has_closed(threaded):
    scope = Scope("library", parent=threaded)
    with stuck(threaded):
        due = scope.schedule(0, abs, -1)
        closer = threading.Thread(target=scope.close, args=[PATIENCE])
        closer.start()
        until(lambda: repr(scope).endswith("closed>"))
        assert not due.reschedule(60)
    closer.join()
    assert due.result(0) == 1


@pytest.mark.parametrize("place", ["loop", "workers", "blocking"])
def test_behind_a_backlog_the_final_run_is_made_and_the_rest_is_logged(place, caplog):
    where = {"workers": {"workers": 2}, "blocking": {"run_on": tickwell.blocking()}}.get(place, {})
    with tickwell.ScheduledExecutor(**where) as parent:
        scope, seen = Scope("library", parent=parent), []
        jobs = [scope.submit(time.sleep, 0.05) for _ in range(3000)]
        flusher = scope.schedule_at_fixed_rate(
            60,
            lambda: seen.append(sum(job.done() and not job.cancelled() for job in jobs)),
            final_run=True,
        )
        assert not scope.close(0.4) and flusher.join(PATIENCE)
    dropped = sum(job.cancelled() for job in jobs)
    assert dropped and flusher.runs == 1 and seen[0] <= 3000 - dropped
    assert f"'library' ran out of time as it closed, and dropped {dropped} job(s)" in caplog.text


def test_a_final_run_waits_for_half_the_timeout_at_most(stepped, pool):
    scope, started = Scope("library", parent=stepped), []
    scope.schedule(0, nothing, run_on=pool)
    scope.schedule_at_fixed_rate(60, lambda: started.append(seconds(stepped)), final_run=True)
    stepped.advance(0)
    assert not scope.close(10)  # This is the parent's loop, so it cannot wait.
    stepped.advance(20)
    assert started == [5]
    pool.begin().set_result(None)


def test_a_close_with_no_time_still_says_what_it_drops(threaded, caplog):
    scope = Scope("library", parent=threaded)
    with stuck(threaded):
        job = scope.schedule(0, nothing, name="save")
        assert not scope.close(0) and job.cancelled()
    assert "dropped 1 job(s) that had not started: 'save'" in caplog.text


class TestDebouncer:
    @pytest.mark.parametrize("flush", [False, True])
    @pytest.mark.parametrize("how", ["close", "shutdown", "graceful"])
    def test_a_waiting_call_runs_at_once(self, executor, how, flush):
        scope, saved = Scope("editor", parent=executor), []
        save = Debouncer(scope, 3600, saved.append)
        save("old"), save("new")
        if flush:
            save.flush()
        if how == "close":
            assert scope.close(PATIENCE)
        else:
            executor.shutdown(wait=False) if how == "shutdown" else executor.shutdown_gracefully()
            assert executor.await_termination(PATIENCE)
        assert saved == ["new"]

    @pytest.mark.parametrize("how", ["close", "shutdown"])
    def test_so_does_one_that_was_made_during_a_run(self, threaded, how):
        scope, saved = Scope("editor", parent=threaded, run_on=tickwell.blocking()), []
        entered, ending = threading.Event(), threading.Event()

        def write(text):
            entered.set()
            ending.wait(PATIENCE)
            saved.append(text)

        save = Debouncer(scope, 3600, write)
        save("first"), save.flush()
        assert entered.wait(PATIENCE)
        save("second")
        threaded.submit(scope.close).result() if how == "close" else threaded.shutdown(wait=False)
        ending.set()
        until(lambda: saved == ["first", "second"])

    def test_no_virtual_time_passes_and_cancel_still_drops_it(self, virtual, scope):
        saved = []
        kept, dropped = Debouncer(scope, 60, saved.append), Debouncer(scope, 60, saved.append)
        kept("kept"), dropped("dropped"), dropped.cancel()
        assert scope.close() and saved == ["kept"] and seconds(virtual) == 0


@frees_at_once
def test_a_closed_scope_keeps_nothing_of_its_owner(virtual):
    gc.disable()
    try:
        owner = Payload()
        owner.scope = Scope("a", parent=virtual, error_handler=owner.method, around=owner.method)
        owner.scope.add_observer(owner.method)
        owner.scope.close()
        ref = weakref.ref(owner)
        del owner
        assert ref() is None
    finally:
        gc.enable()


def test_the_last_failure_still_reaches_its_handler_and_observer(executor):
    handled, observed = [], []
    scope = Scope("library", parent=executor, error_handler=handled.append)
    scope.add_observer(observed.append)
    scope.schedule_at_fixed_rate(60, fail, KeyError(), final_run=True, run_on=tickwell.blocking())
    assert scope.close(PATIENCE)
    until(lambda: len(handled) == len(observed) == 1)


@pytest.mark.parametrize("how", ["close", "graceful"])
def test_a_time_limit_does_not_cost_the_task_that_it_guards(virtual, scope, how):
    kept = tickwell.with_timeout(scope, scope.submit(abs, -1), 30)
    dropped = tickwell.with_timeout(scope, scope.schedule(5, nothing), 30)
    assert scope.close() if how == "close" else virtual.shutdown_gracefully().result() is None
    assert kept.result(0) == 1 and dropped.cancelled() and seconds(virtual) == 0


@pytest.mark.parametrize("how", ["close", "shutdown"])
def test_a_final_run_follows_a_debounced_call_which_is_not_told_to_stop(virtual, scope, how):
    order = []
    scope.schedule_at_fixed_rate(60, order.append, "final", final_run=True)
    Debouncer(scope, 60, lambda: order.append(tickwell.current_run().stop_requested))()
    scope.close() if how == "close" else virtual.shutdown()
    assert order == [False, "final"]


def test_a_graceful_shutdown_makes_thousands_of_final_runs_inside_a_long_pass(virtual):
    flushers = [virtual.schedule_at_fixed_rate(60, nothing, final_run=True) for _ in range(2000)]
    for _ in range(100):
        virtual.submit(virtual.stall, 0.5)
    virtual.shutdown_gracefully(timeout=10).result()
    assert {flusher.runs for flusher in flushers} == {1}
