import concurrent.futures as cf
import contextvars
import multiprocessing
import os
import threading

import pytest
from support import PATIENCE, SECOND, Clock, Crank, fail, nothing, on_loop, running, stuck, until

import tickwell

who = contextvars.ContextVar("who", default=None)


def look():
    return os.getpid(), threading.get_ident(), who.get(), tickwell.current_run()


async def coroutine():
    pass


def task_key():
    import distributed

    return distributed.get_worker().get_current_task()


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return "alive"


@pytest.fixture
def processes():
    with cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_context_and_current_run_reach_other_threads(executor):
    def call():
        who.set("caller")
        return [executor.schedule(0, look, run_on=target) for target in (pool, tickwell.blocking())]

    with cf.ThreadPoolExecutor(1) as pool:
        for job in contextvars.Context().run(call):
            _, thread, value, run = job.result(PATIENCE)
            assert thread != on_loop(executor, threading.get_ident)
            assert (value, run.future) == ("caller", job)
        assert pool.submit(tickwell.current_run).result() is None


def test_the_executors_default_and_its_override():
    with cf.ThreadPoolExecutor(1) as pool:
        with tickwell.ScheduledExecutor(run_on=pool) as executor:
            assert not executor.submit(executor.in_event_loop).result(PATIENCE)
            assert not executor.schedule(0, executor.in_event_loop).result(PATIENCE)
            assert executor.schedule(0, executor.in_event_loop, run_on=" Loop").result(PATIENCE)
        assert pool.submit(abs, -1).result() == 1  # not ours to shut down


def test_a_fixed_delay_counts_from_the_remote_end():
    crank, executor = Crank(), tickwell.ManualExecutor(clock=(clock := Clock()))
    job = executor.schedule_with_fixed_delay(10, nothing, run_on=crank)
    for clock.now in (10 * SECOND, 35 * SECOND):
        executor.run_due()
    assert len(crank.calls) == 1 and executor.timeout() is None
    crank.turn()
    assert executor.timeout() == job.delay() == 10


def test_a_job_has_started_once_it_is_handed_over():
    crank, executor = Crank(), tickwell.ManualExecutor()
    job = executor.schedule(0, abs, -1, run_on=crank)
    assert executor.run_due() == 1
    assert job.running() and not job.cancel()
    executor.run_due()
    crank.turn()
    assert job.result(0) == 1


def test_a_refusal_or_a_cancel_fails_the_run_and_the_job_goes_on(failures):
    crank, closed = Crank(), cf.ThreadPoolExecutor(1)
    closed.shutdown()
    executor = tickwell.ManualExecutor(clock=(clock := Clock()), error_handler=failures.append)
    jobs = [executor.schedule_at_fixed_rate(1, nothing, run_on=on) for on in (closed, crank)]
    for clock.now in (SECOND, 2 * SECOND):
        executor.run_due()
        crank.calls.pop()[0].cancel()
    assert [type(run.error) for run in failures] == [RuntimeError, tickwell.RejectedError] * 2
    assert [(job.failures, job.done()) for job in jobs] == [(2, False)] * 2


def test_a_callback_on_the_other_executor_may_shut_down(threaded):
    go = threading.Event()
    with cf.ThreadPoolExecutor(1) as pool:
        job = threaded.schedule(0, go.wait, PATIENCE, run_on=pool)
        job.add_done_callback(lambda _: threaded.shutdown())
        on_loop(threaded, go.set)
        assert threaded.await_termination(PATIENCE)


def test_only_the_call_goes_to_another_process(threaded, processes):
    def call():
        who.set(threading.Lock())  # which cannot be pickled
        return threaded.schedule(0, look, run_on=processes)

    pid, _, value, run = contextvars.Context().run(call).result(PATIENCE)
    assert pid != os.getpid() and value is run is None


def test_a_coroutine_is_an_error_wherever_nothing_awaits_it(threaded, processes):
    for target in (tickwell.blocking(), processes):
        with pytest.raises(
            TypeError, match=r"job 'coroutine' returned .* tickwell\.aio\.AsyncioExecutor"
        ):
            threaded.schedule(0, coroutine, run_on=target).result(PATIENCE)


def test_an_unpicklable_job_and_a_killed_process_fail_visibly(processes, failures, tmp_path):
    with running("thread", run_on=processes, error_handler=failures.append) as executor:
        unpicklable = executor.schedule_at_fixed_rate(0.001, lambda: 1, times=2)
        unpicklable.result(PATIENCE)
        killed = executor.schedule_at_fixed_rate(0.001, die_once, tmp_path / "died", times=2)
        killed.result(PATIENCE)
    assert (unpicklable.failures, killed.failures, len(failures)) == (2, 2, 4)
    assert isinstance(killed.last_error, cf.BrokenExecutor)


@pytest.mark.one_form
@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_with_a_worker_killed_mid_run(failures, tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
        running("thread", run_on=client.get_executor(), error_handler=failures.append) as executor,
    ):
        assert executor.schedule(0.01, os.getpid).result(PATIENCE) != os.getpid()
        assert executor.submit(os.urandom, 8).result() != executor.submit(os.urandom, 8).result()
        alike = [executor.schedule(0, os.urandom, 8, name="draw") for _ in range(5)]
        assert len({job.result(PATIENCE) for job in alike}) == 5
        key = executor.schedule(0, task_key, name="nightly").result(PATIENCE)
        assert dask.utils.key_split(key) == "nightly"
        job = executor.schedule_with_fixed_delay(0.01, die_once, tmp_path / "died", times=3)
        job.result(PATIENCE * 3)
    assert (job.runs, job.failures) == (3, 1)
    assert [type(run.error) for run in failures] == [distributed.KilledWorker]


class TestWorkers:
    def test_up_to_n_run_at_once_and_the_loop_stays_free(self):
        barrier, threads = threading.Barrier(3, timeout=PATIENCE), set()

        def job():
            threads.add(threading.current_thread())
            barrier.wait()

        with tickwell.ScheduledExecutor(workers=3) as executor:
            jobs = [executor.submit(job), executor.schedule(0, job)]
            on_loop(executor, nothing)
            jobs += [executor.submit(job) for _ in range(10)]
        assert len(threads) == 3 and all(job.exception(0) is None for job in jobs)

    def test_a_job_that_waits_for_a_worker_can_be_cancelled_or_moved(self):
        ran = []
        with tickwell.ScheduledExecutor(workers=1) as executor, stuck(executor):
            task, timer = executor.submit(ran.append, 1), executor.schedule(0, ran.append, 2)
            periodic = executor.schedule_at_fixed_rate(1, ran.append, 3, initial_delay=0)
            paused, put_off = (
                executor.schedule_at_fixed_rate(1, ran.append, 4, initial_delay=0) for _ in range(2)
            )
            moved = executor.schedule(0, tickwell.now_ns)
            on_loop(executor, nothing)
            assert task.cancel() and timer.cancel() and periodic.cancel() and periodic.join(0)
            assert moved.reschedule(0.05) and paused.pause() and put_off.reschedule(3600)
            assert put_off in executor.timers()
        assert ran == [] and moved.result(0) >= moved.deadline_ns

    def test_when_no_more_can_start_the_first_does_the_work(self, monkeypatch, caplog):
        with tickwell.ScheduledExecutor(workers=4) as executor, stuck(executor):
            monkeypatch.setattr(
                threading.Thread, "start", lambda _: fail(RuntimeError("no thread"))
            )
            jobs = [executor.submit(abs, -i) for i in range(3)]
        assert [job.result(0) for job in jobs] == [0, 1, 2]
        assert caplog.text.count("has only 1 workers") == 1

    def test_execute_stays_on_the_loop(self):
        seen = []
        with tickwell.ScheduledExecutor(workers=1) as executor:
            executor.execute(lambda: seen.append(executor.in_event_loop()))
            until(lambda: seen)
        assert seen == [True]
