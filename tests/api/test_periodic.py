import threading
import weakref
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from support import PATIENCE, SECOND, Clock, Crank, Payload, fail, nothing, seconds, until

import tickwell
from tickwell.testing import VirtualExecutor


class Recorder:
    """A job that notes when it starts, and takes the given times."""

    def __init__(self, executor, *takes):
        self.executor, self.takes, self.starts = executor, list(takes), []

    def __call__(self):
        self.starts.append(seconds(self.executor))
        self.executor.stall(self.takes.pop(0) if self.takes else 0)
        return len(self.starts)


def test_a_rate_does_not_drift_and_a_delay_does(virtual):
    rate = Recorder(virtual, 3, 3, 3)
    virtual.schedule_at_fixed_rate(10, rate, times=3).result()
    delay = Recorder(virtual, 3, 3, 3)
    virtual.schedule_with_fixed_delay(10, delay, initial_delay=7, times=3).result()
    assert (rate.starts, delay.starts) == ([10, 20, 30], [40, 53, 66])


@pytest.mark.parametrize(
    ("missed", "takes", "starts", "skipped"),
    [
        ("skip", 250, [100, 400, 500], 2),
        ("burst", 250, [100, 350, 350, 400, 500], 0),
        ("delay", 250, [100, 450, 550], 0),
        (" Skip ", 200, [100, 300, 400, 500], 1),
        ("skip", 100, [100, 200, 300, 400, 500], 0),
        ("delay", 100, [100, 200, 300, 400, 500], 0),
    ],
)
def test_missed_ticks(virtual, missed, takes, starts, skipped):
    job = Recorder(virtual, takes)
    future = virtual.schedule_at_fixed_rate(100, job, missed=missed)
    virtual.advance(550)
    assert (job.starts, future.skipped) == (starts, skipped)


def test_a_stalled_process_makes_one_late_run(virtual):
    job = Recorder(virtual)
    virtual.schedule_at_fixed_rate(1, job)
    virtual.stall(100.5)
    virtual.advance(2)
    assert job.starts == [100.5, 101, 102]


@pytest.mark.parametrize(
    "options", [{"missed": "catch-up"}, {"missed": None}, {"times": 0}, {"jitter": -1}]
)
def test_bad_options_are_named(virtual, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        virtual.schedule_at_fixed_rate(1, nothing, **options)
    assert virtual.timers() == []


@pytest.mark.parametrize("jitter", [3, 25])
def test_jitter_is_seeded_and_leaves_the_grid_alone(jitter):
    def starts():
        virtual = VirtualExecutor()
        job = Recorder(virtual)
        future = virtual.schedule_at_fixed_rate(10, job, jitter=jitter, times=50)
        future.result()
        assert future.skipped == 0
        return job.starts

    offsets = [start - 10 * k for k, start in enumerate(starts(), 1)]
    assert starts() == starts()
    assert len(set(offsets)) > 40 and min(offsets) >= 0
    assert max(offsets) <= jitter


def test_a_failed_run_is_reported_and_the_job_goes_on(tolerant, failures):
    error = ValueError()
    outcomes = iter([lambda: fail(error), nothing, lambda: fail(error)])
    job = tolerant.schedule_at_fixed_rate(1, lambda: next(outcomes)(), times=3)
    tolerant.advance(1)
    assert (job.runs, job.failures, job.last_error, job.last_success_ns) == (1, 1, error, None)
    tolerant.advance(1)
    assert (job.runs, job.failures, job.last_error, job.last_success_ns) == (2, 1, None, 2 * SECOND)
    assert job.result() is None
    assert [(run.future, run.deadline_ns) for run in failures] == [(job, SECOND), (job, 3 * SECOND)]
    assert tolerant.stats() == (0, 1, 2, 0, 0)


def test_stop_on_error(tolerant, failures):
    job = tolerant.schedule_at_fixed_rate(1, fail, KeyError(), stop_on_error=True)
    tolerant.advance(10)
    assert isinstance(job.exception(), KeyError)
    assert (job.runs, len(failures), job.cancel()) == (1, 1, False)


def test_stop_repeating_is_no_failure(virtual):
    job = virtual.schedule_with_fixed_delay(1, fail, tickwell.StopRepeating())
    virtual.advance(10)
    assert (job.result(), job.runs, job.failures, job.next_time) == (None, 1, 0, None)


def test_a_job_can_cancel_itself(virtual):
    seen = []
    job = virtual.schedule_at_fixed_rate(1, lambda: seen.append((job.cancel(), job.join(0))))
    virtual.advance(10)
    assert seen == [(True, False)]
    assert job.cancelled() and job.join(0)


def test_join_waits_for_the_run_in_progress():
    crank, executor = Crank(), tickwell.ManualExecutor(clock=Clock())
    job = executor.schedule_at_fixed_rate(1, nothing, initial_delay=0, run_on=crank)
    executor.run_due()
    assert job.running() and job.cancel() and not job.join(0)
    crank.turn()
    assert job.join(0) and job.runs == 1


def test_a_cancel_during_the_last_run_keeps_its_callbacks_in_order(threaded):
    started, release, told = threading.Event(), threading.Event(), []

    def run():
        started.set()
        release.wait(PATIENCE)

    def flush(_):
        release.set()
        threaded.submit(nothing).result(PATIENCE)  # so the run has ended
        told.append("flush")

    job = threaded.schedule_at_fixed_rate(1, run, initial_delay=0, times=1)
    job.add_done_callback(flush)
    job.add_done_callback(lambda _: told.append("close"))
    assert started.wait(PATIENCE) and job.cancel()
    assert told == ["flush", "close"]


def test_a_new_period_counts_from_the_next_run(virtual):
    job = Recorder(virtual)
    future = virtual.schedule_at_fixed_rate(10, job)
    future.period = timedelta(seconds=2)
    assert (future.period, future.next_time) == (2, datetime(2000, 1, 1, 0, 0, 10, tzinfo=UTC))
    virtual.advance(14)
    assert job.starts == [10, 12, 14]
    with pytest.raises(ValueError, match="more than 0"):
        future.period = 0


def test_pause_and_resume(virtual):
    job = Recorder(virtual)
    future = virtual.schedule_at_fixed_rate(10, job)
    virtual.advance(15)
    assert [future.resume(), future.pause(), future.pause()] == [False, True, False]
    assert (future.next_time, future.reschedule(1), virtual.timers()) == (None, False, [])
    virtual.advance(102)
    assert future.resume()
    virtual.advance(20)
    assert (job.starts, future.skipped) == ([10, 127, 137], 0)
    future.cancel()
    assert not (future.pause() or future.resume() or future.reschedule(1))


def test_reschedule_moves_the_grid_even_during_a_run(virtual):
    starts = []

    def job():
        starts.append(seconds(virtual))
        if len(starts) == 2:
            assert future.reschedule(1)

    future = virtual.schedule_at_fixed_rate(10, job)
    assert future.reschedule(3)
    virtual.advance(30)
    assert starts == [3, 13, 14, 24]


def test_run_now_is_shared_and_leaves_the_schedule_alone(virtual):
    job = Recorder(virtual)
    future = virtual.schedule_at_fixed_rate(10, job, times=2)
    virtual.advance(4)
    extra = future.run_now()
    assert future.run_now() is extra and job.starts == []
    assert extra.result() == 1
    future.result()
    assert (job.starts, future.runs) == ([4, 10, 20], 3)
    with pytest.raises(tickwell.RejectedError, match="has ended"):
        future.run_now()


def test_run_now_happens_though_the_job_is_paused_and_then_cancelled(virtual):
    future = virtual.schedule_at_fixed_rate(10, abs, -1)
    future.pause()
    extra = future.run_now()
    future.cancel()
    assert not extra.done()
    assert future.join()
    assert extra.result(0) == 1


def test_run_now_is_refused_once_an_ending_job_has_let_go_of_its_call(virtual):
    answers, argument = [], Payload()

    def ask():
        try:
            answers.append(job.run_now())
        except tickwell.RejectedError:
            answers.append("refused")

    weakref.finalize(argument, ask)
    job = virtual.schedule_at_fixed_rate(1, nothing, argument, times=1)
    del argument
    virtual.advance(2)
    assert answers == ["refused"] and job.runs == 1


def test_a_tick_during_an_extra_run_waits_for_it(virtual):
    job = Recorder(virtual, 12)
    virtual.schedule_at_fixed_rate(10, job).run_now()
    virtual.advance(20)
    assert job.starts == [0, 12, 20]


def test_a_cancelled_request_does_not_block_the_next(virtual):
    future = virtual.schedule_at_fixed_rate(10, abs, -1)
    assert future.run_now().cancel()
    assert future.run_now().result() == 1
    assert future.runs == 1


def test_runs_never_overlap(executor, eager_switching):
    inside, overlaps = [], []

    def job():
        inside.append(1)
        overlaps.append(len(inside) > 1)
        tickwell.blocking().submit(nothing).result(PATIENCE)
        inside.pop()

    future = executor.schedule_at_fixed_rate(1e-4, job, missed="burst")
    until(lambda: future.run_now() and future.reschedule(0) and future.runs > 100)
    assert future.cancel() and future.join(PATIENCE)
    assert len(overlaps) == future.runs and not any(overlaps)


def test_a_generator_function_is_refused_since_it_would_never_run(virtual):
    def plain():
        yield

    async def asynchronous():
        yield

    for fn in (plain, asynchronous):
        with pytest.raises(TypeError, match="yield"):
            virtual.schedule_at_fixed_rate(1, fn)
    assert virtual.stats().pending == 0


@pytest.mark.parametrize("make", [mock.Mock, mock.MagicMock, mock.create_autospec])
def test_a_mock_serves_as_a_job_or_an_observer(virtual, make):
    job, observer = make(spec=lambda: None), make(spec=lambda run: None)
    virtual.add_observer(observer)
    virtual.schedule_with_fixed_delay(1, job, times=2)
    virtual.advance(5)
    assert job.call_count == observer.call_count == 2
