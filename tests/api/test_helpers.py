import asyncio
import concurrent.futures as cf
import contextvars
import math
import multiprocessing
import pickle
import threading

import pytest
from support import (
    PATIENCE,
    SECOND,
    Clock,
    Crank,
    Polling,
    fail,
    nothing,
    on_threads,
    running,
    seconds,
    stuck,
    until,
)

import tickwell
from tickwell import Debouncer, retry, with_timeout


class Flaky:
    def __init__(self, executor, failures):
        self.executor, self.failures, self.tries = executor, failures, []

    def __call__(self):
        self.tries.append(seconds(self.executor))
        if len(self.tries) <= self.failures:
            raise OSError(len(self.tries))
        return "ok"


def append_line(path, text, succeed_at=1):
    with open(path, "a") as file:
        print(text, file=file)
    if len(path.read_text().split()) < succeed_at:
        raise OSError
    return text


@pytest.fixture(params=["thread", "workers", "manual", "asyncio", "group", "shared"])
def scheduler(request):
    if request.param == "shared":
        yield tickwell.shared()
    else:
        is_group = request.param == "group"
        with tickwell.ScheduledExecutorGroup(2) if is_group else running(request.param) as executor:
            yield executor


def test_the_helpers_work_on_every_scheduler(scheduler):
    assert retry(scheduler, Flaky(scheduler, 2), on=OSError, first=0.001).result(PATIENCE) == "ok"
    with pytest.raises(TimeoutError, match=r"after 0\.001 s"):
        with_timeout(scheduler, cf.Future(), 0.001).result(PATIENCE)
    debouncer = Debouncer(scheduler, 3600, abs)
    debouncer(-1)
    debouncer(-2)
    assert debouncer.flush().result(PATIENCE) == 2


def test_the_helpers_work_on_a_subclass():
    executor, ran = Polling(Clock()), []
    result = with_timeout(executor, retry(executor, Flaky(executor, 1), on=OSError, first=0), 1)
    Debouncer(executor, 0, ran.append)(1)
    executor.turn()
    assert (result.result(0), ran) == ("ok", [1])


def test_the_helpers_work_in_another_process(threaded, tmp_path):
    with cf.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        tried = retry(
            threaded, append_line, tmp_path / "f", "a", 3, on=OSError, first=0, run_on=pool
        )
        assert tried.result(PATIENCE) == "a"
        debouncer = Debouncer(threaded, 3600, append_line, run_on=pool)
        debouncer(tmp_path / "f", text="b")
        debouncer(tmp_path / "f", text="c")
        assert debouncer.flush().result(PATIENCE) == "c"
    assert (tmp_path / "f").read_text().split() == list("aaac")


def test_the_helpers_work_with_coroutines():
    async def main():
        async with tickwell.aio.AsyncioExecutor() as executor:
            flaky = Flaky(executor, 2)

            async def job():
                await asyncio.sleep(0)
                return flaky()

            assert await retry(executor, job, on=OSError, first=0.001) == "ok"
            with pytest.raises(TimeoutError):
                await with_timeout(
                    executor, retry(executor, asyncio.sleep, 3600, on=BaseException), 0.01
                )
            debouncer = Debouncer(executor, 3600, job)
            debouncer()
            assert await debouncer.flush() == "ok"

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


class TestRetry:
    def test_it_backs_off_and_reports_only_the_last_error(self, tolerant, failures):
        flaky = Flaky(tolerant, 99)
        future = retry(
            tolerant, flaky, on=(KeyError, OSError), first=1, factor=3, cap=5, randomize=False
        )
        assert future.exception().args == (5,)
        assert flaky.tries == [0, 1, 4, 9, 14]
        assert [(run.name, run.error) for run in failures] == [("Flaky", future.exception())]

    def test_waits_are_drawn_up_to_the_backoff(self, virtual):
        flaky = Flaky(virtual, 1500)
        assert retry(virtual, flaky, on=OSError, attempts=2000, first=1, cap=2).result() == "ok"
        waits = [b - a for a, b in zip(flaky.tries, flaky.tries[1:], strict=False)]
        assert 0 <= min(waits) < 0.5 and 1.5 < max(waits) <= 2

    def test_other_errors_are_not_retried(self, tolerant, failures):
        assert isinstance(retry(tolerant, fail, KeyError(), on=OSError).exception(), KeyError)
        assert (len(failures), seconds(tolerant)) == (1, 0)

    def test_cancelling_it_cancels_its_timer(self, virtual):
        future = retry(virtual, Flaky(virtual, 99), on=OSError, randomize=False)
        virtual.advance(0)
        assert future.cancel() and virtual.stats().pending == 0

    def test_it_is_one_job_which_shutdown_lets_finish(self, virtual):
        future = retry(virtual, Flaky(virtual, 2), on=OSError)
        assert virtual.jobs() == [future] and future.result() == "ok"
        assert virtual.stats() == (0, 1, 0, 0, 0)
        with tickwell.ScheduledExecutor() as executor:
            future = retry(executor, Flaky(executor, 2), on=OSError, first=0.001)
        assert future.result(0) == "ok"
        with pytest.raises(tickwell.ShutdownError):
            retry(executor, nothing, on=OSError)

    def test_a_shutdown_that_cancels_it_reports_its_last_error(self, tolerant, failures):
        waiting = retry(tolerant, Flaky(tolerant, 99), on=OSError, randomize=False)
        tolerant.advance(0)
        tolerant.shutdown(cancel_futures=True)
        assert waiting.cancelled() and [run.error.args for run in failures] == [(1,)]

    @pytest.mark.parametrize(
        "options",
        [
            {"on": OSError()},
            {"on": ()},
            {"attempts": 0},
            {"first": -1},
            {"factor": 0.5},
            {"factor": math.nan},
            {"factor": "2"},
            {"cap": -1},
            {"run_on": "pool"},
        ],
    )
    def test_nonsense_is_refused(self, virtual, options):
        with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} must"):
            retry(virtual, nothing, **{"on": OSError, **options})


class TestWithTimeout:
    @pytest.mark.parametrize(
        "end", [lambda f: f.set_result(1), lambda f: f.set_exception(KeyError()), cf.Future.cancel]
    )
    def test_it_mirrors_and_cancels_its_timer(self, virtual, end):
        inner = cf.Future()
        outer = with_timeout(virtual, inner, 5)
        end(inner)
        assert outer.cancelled() == inner.cancelled() and virtual.timers() == []
        assert outer.cancelled() or outer.exception(0) is inner.exception()

    def test_it_fails_and_cancels(self, virtual):
        inner = virtual.schedule(10, nothing)
        assert isinstance(with_timeout(virtual, inner, 5).exception(), TimeoutError)
        assert inner.cancelled() and seconds(virtual) == 5

    def test_it_fires_though_every_worker_is_busy(self):
        with tickwell.ScheduledExecutor(workers=1) as executor:
            release = threading.Event()
            limited = with_timeout(executor, executor.submit(release.wait, PATIENCE), 0.01)
            assert isinstance(limited.exception(PATIENCE), TimeoutError)
            release.set()

    @pytest.mark.parametrize("end", [lambda outer, _: outer.cancel(), lambda _, e: e.shutdown()])
    def test_cancel_and_shutdown_end_both(self, virtual, end):
        inner = cf.Future()
        outer = with_timeout(virtual, inner, 5)
        end(outer, virtual)
        assert outer.cancelled() and inner.cancelled() and virtual.timers() == []

    def test_swapped_arguments(self, virtual):
        for args in [(virtual, 5, cf.Future()), (cf.Future(), virtual, 5)]:
            with pytest.raises(TypeError, match=r"with_timeout\(executor, future, delay\)"):
                with_timeout(*args)


class TestDebouncer:
    def recording(self, virtual, delay, **options):
        runs = []
        return Debouncer(
            virtual, delay, lambda x: runs.append((x, seconds(virtual))), **options
        ), runs

    def test_the_latest_arguments_win_after_a_quiet_spell(self, virtual):
        debouncer, runs = self.recording(virtual, 2)
        for i in range(5):
            debouncer(i)
            virtual.advance(1)
        virtual.advance(10)
        debouncer(x="again")
        virtual.advance(10)
        assert runs == [(4, 6), ("again", 17)]

    def test_a_steady_stream_still_runs_every_max_wait(self, virtual):
        debouncer, runs = self.recording(virtual, 2, max_wait=5)
        for i in range(16):
            debouncer(i)
            virtual.advance(1)
        assert runs == [(4, 5), (9, 10), (14, 15)]

    def test_flush_and_cancel(self, virtual):
        debouncer, runs = self.recording(virtual, 2)
        assert debouncer.flush() is None
        debouncer("flushed")
        future = debouncer.flush()
        debouncer("dropped")
        assert runs == [] and future.result() is None
        debouncer.cancel()
        assert debouncer.flush() is None
        virtual.advance(10)
        assert runs == [("flushed", 0)] and virtual.stats().pending == 0

    def test_runs_never_overlap(self):
        crank, ran = Crank(), []
        executor = tickwell.ManualExecutor(clock=(clock := Clock()))

        def job(first):
            ran.append(first)
            if first:
                for _ in range(2000):
                    debouncer("dropped")
                    debouncer.cancel()
                debouncer(False)
                clock.now += 5 * SECOND
                executor.run_due()
                assert not crank.calls

        debouncer = Debouncer(executor, 1, job, run_on=crank)
        debouncer(True)
        future = debouncer.flush()
        for _ in range(3):
            executor.run_due()
            crank.turn()
        assert future.exception(0) is None and ran == [True, False]

    def test_cancel_drops_a_call_that_waits_in_another_executor(self):
        crank, ran, executor = Crank(), [], tickwell.ManualExecutor()
        debouncer = Debouncer(executor, 0, ran.append, run_on=crank)
        debouncer(1)
        executor.run_due()
        debouncer.cancel()
        assert crank.turn() and ran == []

    def test_a_job_may_be_pickled_twice(self):
        crank, executor = Crank(), tickwell.ManualExecutor()
        Debouncer(executor, 0, abs, run_on=crank)(-1)
        executor.run_due()
        assert [pickle.loads(pickle.dumps(crank.calls[0][1]))() for _ in range(2)] == [1, 1]

    def test_calls_made_during_a_run_keep_their_context_and_all_end(self, threaded):
        who, release = contextvars.ContextVar("who"), threading.Event()
        debouncer = Debouncer(threaded, 0, lambda: release.wait(PATIENCE) and who.get())

        def call(name):
            who.set(name)
            debouncer()
            return debouncer.flush()

        with stuck(threaded):
            first, second, *rest = (contextvars.Context().run(call, i) for i in range(500))
        second.add_done_callback(lambda _: threaded.shutdown())
        release.set()
        assert (first.result(PATIENCE), second.result(PATIENCE)) == (0, 1)
        assert not cf.wait(rest, PATIENCE).not_done

    def test_the_last_call_of_many_threads_is_never_lost(self, eager_switching):
        ran, inside = [], threading.Lock()

        def job(value):
            assert inside.acquire(blocking=False)
            ran.append(value)
            inside.release()

        with running("workers") as executor:
            debouncer = Debouncer(executor, 0.0001, job, max_wait=0.0005)
            on_threads(4, lambda me: [debouncer((me, i)) for i in range(5000)])
            debouncer("last")
            until(lambda: ran[-1:] == ["last"])
        assert len(set(ran)) == len(ran) and executor.stats().failed == 0

    def test_only_a_call_that_shutdown_drops_is_logged(self, virtual, caplog):
        debouncer, runs = self.recording(virtual, 2, name="save")
        debouncer("dropped on purpose")
        debouncer.cancel()
        debouncer("its future is cancelled")
        debouncer.flush().cancel()
        debouncer("runs")
        virtual.advance(2)
        assert not caplog.messages
        debouncer("too late")
        virtual.shutdown(cancel_futures=True)
        (warning,) = caplog.messages
        assert "'save'" in warning and "flush()" in warning and runs == [("runs", 2)]

    def test_shutdown_ends_a_flush_and_refuses_calls(self, virtual):
        debouncer, _ = self.recording(virtual, 2)
        debouncer(1)
        future = debouncer.flush()
        virtual.shutdown(cancel_futures=True)
        assert future.cancelled()
        with pytest.raises(tickwell.ShutdownError):
            debouncer(2)

    def test_nonsense_is_refused(self, virtual):
        with pytest.raises(TypeError, match="swapped"):
            Debouncer(virtual, print, 1)
        with pytest.raises(ValueError, match="max_wait"):
            Debouncer(virtual, 1, print, max_wait=0)


def test_ctrl_c_in_a_callback_of_the_source_does_not_cost_the_timeout(virtual):
    source = virtual.new_promise()
    source.add_done_callback(lambda _: fail(KeyboardInterrupt()))
    limited = tickwell.with_timeout(virtual, source, 1)
    with pytest.raises(KeyboardInterrupt):
        virtual.advance(1)
    assert isinstance(limited.exception(0), TimeoutError)
