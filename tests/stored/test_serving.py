"""`store.serve`: where tasks run, how many at once, and how it ends."""

import asyncio
import concurrent.futures as cf
import contextlib
import contextvars
import itertools
import threading
from datetime import UTC, datetime

import pytest
from support import PATIENCE, fail, nothing, running, stuck, until
from support.stores import insert
from support.virtual_fleet import DAY, HOUR, App, Flaky

import tickwell
from tickwell._stored.job import Job, Owed, to_row
from tickwell.aio import AsyncioExecutor


@pytest.fixture
def memory():
    return Flaky(poll=0.05)


def is_done(task, key):
    return lambda: task.get(key).state == "done"


def test_a_job_is_a_job_of_the_scheduler(memory, virtual):
    @contextlib.contextmanager
    def around():
        events.append("around")
        yield

    tenant, events, errors, seen = contextvars.ContextVar("tenant"), [], [], []
    task = memory.task("t")(lambda: (events.append(tenant.get(None)), fail(KeyError())))
    scope = tickwell.Scope("app", parent=virtual, around=around, error_handler=errors.append)
    scope.add_observer(seen.append)
    tenant.set("a request's")
    serving = memory.serve(scope)
    task.schedule(5, key="k")
    virtual.advance(5)
    assert events == ["around", None] and seen == errors
    assert [(run.name, run.key, run.deadline_ns) for run in seen] == [("t", "k", 5 * 10**9)]
    assert scope.close() and serving.cancelled() and virtual.stats().failed == 1


def test_where_a_task_runs(memory):
    def where(scheduler, **options):
        store, threads = memory.elsewhere(), []
        task = store.task("t", **options)(lambda: threads.append(threading.current_thread().name))
        serving = store.serve(scheduler)
        until(is_done(task, task.schedule(0)))
        serving.cancel()
        return threads[0]

    with (
        cf.ThreadPoolExecutor(1, "own") as own,
        tickwell.ScheduledExecutor(name="plain") as plain,
        tickwell.ScheduledExecutor(name="pooled", workers=1) as pooled,
    ):
        assert where(plain).startswith("tickwell-blocking")
        assert where(pooled) == "pooled-worker-1"
        assert where(pooled, run_on=own) == where(tickwell.Scope("s", run_on=own)) == "own_0"
        assert where(plain, run_on="loop") == "plain"
        assert where(tickwell.Scope("s", parent=plain, run_on="loop")) == "plain"


def test_a_task_on_each_executor(memory, executor):
    task = memory.task("t")(nothing)
    memory.serve(executor)
    until(is_done(task, task.schedule(0.01)))


def test_an_async_task_needs_asyncio(memory, tolerant, failures):
    async def job():
        await asyncio.sleep(0)

    memory.serve(tolerant).cancel()
    late = memory.elsewhere()
    late.serve(tolerant)
    late.task("t")(job)
    assert "AsyncioExecutor" in str(failures[0].error)
    tolerant.shutdown()
    task = memory.task("t")(job)
    with pytest.raises(TypeError, match=r"'t' is an `async def`.*AsyncioExecutor"):
        memory.serve(tickwell.shared())
    with running("asyncio") as host:
        memory.serve(tickwell.Scope("app", parent=host, run_on=tickwell.blocking()))
        until(is_done(task, task.schedule(0)))


def test_bad_calls_of_serve(memory, virtual):
    with cf.ThreadPoolExecutor(1) as pool, pytest.raises(TypeError, match="needs a Scope"):
        memory.serve(pool)
    with pytest.raises(ValueError, match="concurrency"):
        memory.serve(virtual, concurrency=0)
    virtual.shutdown()
    with pytest.raises(tickwell.ShutdownError):
        memory.serve(virtual)


def test_at_most_concurrency_run_at_once(memory, threaded):
    leave = threading.Event()
    task = memory.task("t")(leave.wait)
    keys = [task.schedule(0, PATIENCE) for _ in range(30)]
    memory.serve(threaded, concurrency=3)
    until(lambda: memory.calls > 36)
    taken = len(list(memory.jobs(state="running")))
    leave.set()
    until(lambda: all(is_done(task, key)() for key in keys))
    assert taken == 3


def test_a_task_that_is_unknown_waits_and_slows_nothing(memory):
    insert(memory, *(to_row(Job("new", str(n), owed=Owed(1, 1))) for n in range(500)))
    app = App(memory)
    app.task.schedule(0)
    assert len(app.advance(DAY).runs) == 1 and memory.rows_read < 10
    memory.task("new")(app.record)
    assert len(app.advance().runs) == 501


def test_a_backlog_is_read_a_little_at_a_time_and_written_in_batches(memory):
    insert(memory, *(to_row(Job("t", str(n), owed=Owed(1, 1))) for n in range(1000)))
    read = []
    memory.before = lambda _: read.append(memory.rows_read)
    assert len(App(memory).advance().runs) == 1000 and memory.commits < 120
    assert max(after - before for before, after in itertools.pairwise(read)) <= 40


def test_cancelling_the_future_stops_the_taking_of_jobs(memory):
    app = App(memory, lambda: app.serving.cancel(), concurrency=5)
    for _ in range(20):
        app.task.schedule(0)
    assert len(app.advance(HOUR).runs) == 1
    assert sorted(job.state for job in memory.jobs()) == ["done"] + ["waiting"] * 19


def test_a_job_that_max_pending_refuses_is_given_back_after_a_growing_wait(memory):
    app = App(memory, max_pending=2, reruns=0)
    filler = app.executor.schedule(DAY, nothing)
    app.task.schedule(0, key="k")
    app.advance(100)
    assert [run.started_ns // 10**9 for run in app.errors] == [0, 1, 3, 7, 15, 31, 61, 91]
    assert {type(run.error) for run in app.errors} == {tickwell.QueueFullError}
    filler.cancel()
    assert [run.attempt for run in app.advance(30).runs] == [1]


def test_jobs_that_may_kill_their_process_run_one_at_a_time(memory, threaded):
    def job():
        active.add(tickwell.current_run().key)
        until(lambda: "safe" in active)
        peaks.append(len(active - {"safe"}))
        active.discard(tickwell.current_run().key.replace("safe", ""))

    active, peaks = set(), []
    runs = {"a": Owed(1, 1, reruns=2), "b": Owed(1, 1, reruns=3), "safe": Owed(2, 2, reruns=1)}
    insert(memory, *(to_row(Job("t", key, owed=run)) for key, run in runs.items()))
    memory.task("t")(job)
    memory.serve(threaded)
    until(lambda: len(peaks) == 3)
    assert max(peaks) == 1


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_run_that_is_cancelled_is_asked_to_stop(memory, failures, elsewhere):
    def job():
        began.set()
        until(lambda: tickwell.current_run().stop_requested)
        raise OSError

    began, lease = threading.Event(), 3 if elsewhere else HOUR
    task = memory.task("t", lease=lease, retry=tickwell.Retry(OSError))(job)
    with running("thread", error_handler=failures.append) as executor:
        memory.serve(executor)
        task.schedule(0, key="k")
        assert began.wait(PATIENCE) and (memory.elsewhere() if elsewhere else memory).cancel(
            "t", "k"
        )
        until(lambda: not memory.page(None, None, None, 1))
    assert [type(run.error) for run in failures] == [OSError]


def test_close_gives_back_what_it_interrupts_and_records_the_rest(memory, failures):
    def job(raises):
        began.release()
        until(lambda: tickwell.current_run().stop_requested)
        if raises:
            raise InterruptedError

    began, task = threading.Semaphore(0), memory.task("t")(job)
    with tickwell.Scope("app", error_handler=failures.append) as app:
        memory.serve(app)
        keys = [task.schedule(0, raises) for raises in (False, True)]
        assert began.acquire(timeout=PATIENCE) and began.acquire(timeout=PATIENCE)
    assert [task.get(key).state for key in keys] == ["done", "waiting"] and not failures


def test_a_timeout_fails_a_try_and_the_next_waits_for_its_function(memory, threaded):
    def job():
        events.append(tickwell.current_run().attempt)
        if len(events) == 1:
            until(lambda: tickwell.current_run().stop_requested)
            calls = memory.calls
            until(lambda: memory.calls > calls + 2)
            events.append("returned")

    events, retry = [], tickwell.Retry(TimeoutError, attempts=50, first=0)
    task = memory.task("t", timeout=0.05, retry=retry)(job)
    memory.serve(threaded)
    until(is_done(task, task.schedule(0, key="k")))
    assert events[:3] == [1, "returned", 2]


def test_a_job_of_another_process_is_known_before_it_is_due(memory, threaded):
    lateness = []
    task = memory.task("t")(
        lambda: lateness.append(datetime.now(UTC) - tickwell.current_run().slot)
    )
    memory.serve(threaded)
    until(is_done(task, memory.elsewhere().task("t")(nothing).schedule(0.2)))
    assert lateness[0].total_seconds() >= 0


def test_several_processes_run_each_job_once(memory):
    ran, fleet = [], [memory.elsewhere() for _ in range(3)]
    insert(memory, *(to_row(Job("t", str(n), f"[{n}]", owed=Owed(1, 1))) for n in range(600)))
    with tickwell.Scope("app") as app:
        for store in fleet:
            store.task("t")(ran.append)
            store.serve(app)
        until(lambda: len(ran) >= 600)
    assert sorted(ran) == list(range(600))


def test_a_pool_that_the_scope_has_filled_takes_nothing(memory):
    task = memory.task("t")(nothing)
    with cf.ThreadPoolExecutor(1) as pool, tickwell.Scope("app", run_on=pool) as app:
        with stuck(app):
            memory.serve(app)
            task.schedule(0, key="k")
            until(lambda: memory.calls > 6)
            assert memory.commits == 1
        until(is_done(task, "k"))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failure_is_logged_with_its_key_and_stored_without_our_frames(memory, caplog, is_async):
    def plain():
        raise KeyError

    async def coroutine():
        raise KeyError

    task = memory.task("t")(coroutine if is_async else plain)
    with running("asyncio") as host:
        memory.serve(tickwell.Scope("app", parent=host, around=contextlib.nullcontext))
        task.schedule(0, key="a\nb")
        until(lambda: caplog.messages)
    assert caplog.messages == ["scope 'app': job 't' failed for the key 'a\\nb'"]
    error = task.get("a\nb").history[0].error
    assert error.count('File "') == 1 and __file__ in error


def test_a_task_that_awaits_something_cancelled_has_failed(memory, failures):
    async def job():
        inner = asyncio.get_running_loop().create_future()
        inner.cancel()
        await inner

    task = memory.task("t")(job)
    with running("asyncio", error_handler=failures.append) as executor:
        memory.serve(executor)
        task.schedule(0, key="k")
        until(lambda: failures)
    assert task.get("k").state == "failed" and executor.stats().failed == 1
    assert "awaited something" in task.get("k").history[0].error


def test_a_job_that_holds_the_loop_does_not_hold_up_tasks_on_workers(memory, threaded):
    task = memory.task("t")(nothing)
    memory.serve(threaded)
    with stuck(threaded):
        until(is_done(task, task.schedule(0.15)))


def test_serving_ends_when_its_asyncio_loop_closes(memory):
    async def main():
        return memory.serve(AsyncioExecutor())

    task = memory.task("t", run_on="loop")(nothing)
    serving = asyncio.run(main())
    task.schedule(0, key="k")
    until(lambda: serving.done() and task.get("k").state == "waiting")
