"""`timeout=` and `retry=`, in virtual time."""

import concurrent.futures as cf
import contextvars
import itertools
import math
from datetime import UTC, datetime, timedelta

import pytest
from support import SECOND, Clock, Polling, fail, nothing, seconds

import tickwell
from tickwell import Retry, Scope, current_run

STEADY = {"first": 1, "randomize": False}
SCHEDULES = {
    "schedule": lambda on, fn, **job: on.schedule(60, fn, **job),
    "at_ns": lambda on, fn, **job: on.schedule_at_ns(60 * SECOND, fn, **job),
    "at": lambda on, fn, **job: on.schedule_at(datetime(2000, 1, 1, 0, 1, tzinfo=UTC), fn, **job),
    "rate": lambda on, fn, **job: on.schedule_at_fixed_rate(60, fn, times=1, **job),
    "delay": lambda on, fn, **job: on.schedule_with_fixed_delay(60, fn, times=1, **job),
    "cron": lambda on, fn, **job: on.schedule_cron("* * * * *", fn, tz="UTC", times=1, **job),
}
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)


class Flaky:
    """Raises each of `errors` in turn, and then succeeds. It notes when each try began."""

    def __init__(self, executor, *errors):
        self.executor, self.errors, self.tries = executor, list(errors), []

    def __call__(self):
        self.tries.append((current_run().attempt, seconds(self.executor)))
        return fail(self.errors.pop(0)) if self.errors else "done"


class TestTimeout:
    @each_schedule
    def test_a_function_on_the_loop_fails_when_it_returns(self, tolerant, failures, schedule):
        job = schedule(tolerant, lambda: tolerant.stall(6), timeout=5, name="slow")
        tolerant.advance(100)
        (run,) = failures
        assert job.done() and (run.future, run.finished_ns) == (job, 66 * SECOND)
        assert repr(run.error) == "TimeoutError(\"job 'slow' timed out after 5 s\")"

    def test_it_counts_from_the_start_and_may_be_used_up(self, virtual):
        job = virtual.schedule(1, virtual.stall, 5, timeout=timedelta(seconds=5))
        virtual.stall(100)
        assert job.result() is None

    @pytest.mark.parametrize("late", [KeyError(), tickwell.StopRepeating()])
    def test_what_comes_late_is_dropped(self, tolerant, late):
        job = tolerant.schedule_at_fixed_rate(9, lambda: tolerant.stall(2) or fail(late), timeout=1)
        tolerant.advance(20)
        assert (job.failures, type(job.last_error), job.done()) == (2, TimeoutError, False)

    def test_on_a_pool_it_counts_from_when_the_future_is_seen_running(self, stepped, pool):
        job = stepped.schedule(0, nothing, run_on=pool, timeout=5)
        stepped.advance(100)
        call = pool.begin()
        stepped.advance(4.999)
        assert job.running()
        stepped.advance(0.501)
        assert type(job.exception(0)) is TimeoutError
        call.set_result(None)

    def test_the_next_run_waits_for_the_function(self, stepped, pool, failures):
        job = stepped.schedule_at_fixed_rate(10, nothing, run_on=pool, timeout=5)
        stepped.advance(10)
        call, extra = pool.begin(), job.run_now()
        stepped.advance(35)
        assert (job.runs, job.failures, job.skipped, len(pool.futures)) == (1, 1, 3, 1)
        assert [run.finished_ns - run.started_ns for run in failures] == [5 * SECOND]
        call.set_exception(KeyError())
        stepped.advance(0)
        pool.begin().set_result("extra")
        assert (extra.result(0), job.skipped, job.delay(), len(failures)) == ("extra", 3, 5, 1)

    def test_the_next_try_waits_for_the_function(self, stepped, pool):
        job = stepped.schedule(0, nothing, run_on=pool, timeout=5, retry=Retry(OSError, **STEADY))
        stepped.advance(0)
        call = pool.begin()
        stepped.advance(100)
        assert len(pool.futures) == 1
        call.set_result("late")
        stepped.advance(4)
        pool.begin().set_result("second")
        assert job.result(0) == "second"

    @pytest.mark.parametrize("schedule", ["schedule", "rate"])
    def test_join_close_and_termination_wait_for_the_function(self, stepped, pool, schedule):
        scope = Scope("jobs", parent=stepped, run_on=pool)
        job = SCHEDULES[schedule](scope, nothing, timeout=5)
        stepped.advance(60)
        call = pool.begin()
        stepped.advance(5.001)
        assert job.done() and not scope.close(0)
        assert schedule == "schedule" or not job.join(0)
        stepped.shutdown(cancel_futures=True)
        assert not stepped.is_terminated()
        call.set_result(None)
        stepped.run_due()
        assert stepped.is_terminated() and scope.close(0)
        assert schedule == "schedule" or job.join(0)

    def test_its_timer_is_not_the_users(self, stepped, pool):
        job = stepped.schedule(0, nothing, run_on=pool, timeout=5)
        stepped.advance(0)
        assert (stepped.timers(), stepped.jobs(), stepped.stats().pending) == ([], [job], 1)
        call = pool.begin()
        stepped.advance(1)
        call.set_result(None)
        stepped.advance(0)
        assert stepped.timeout() is None and stepped.stats() == (0, 1, 0, 0, 0)


class TestRetry:
    @each_schedule
    def test_everybody_sees_one_run_with_the_last_outcome(self, tolerant, failures, schedule):
        observed, last = [], OSError("last")
        tolerant.add_observer(observed.append)
        flaky = Flaky(tolerant, OSError(), OSError(), OSError(), last)
        job = schedule(tolerant, flaky, retry=Retry(OSError, attempts=4, cap=3, **STEADY))
        tolerant.advance(100)
        assert flaky.tries == [(1, 60), (2, 61), (3, 63), (4, 66)]
        (run,) = observed
        assert (run.error, run.attempt, run.future) == (last, 4, job)
        assert (run.deadline_ns, run.started_ns) == (60 * SECOND, 60 * SECOND)
        assert failures == [run] and tolerant.stats() == (0, 0, 1, 0, 0)

    def test_a_run_that_recovers_has_not_failed(self, virtual):
        flaky = Flaky(virtual, OSError(), OSError())
        job = virtual.schedule_at_fixed_rate(2, flaky, times=2, retry=Retry(OSError, **STEADY))
        job.result()
        assert flaky.tries == [(1, 2), (2, 3), (3, 5), (1, 6)]
        assert (job.runs, job.failures, job.skipped) == (2, 0, 1)

    @pytest.mark.parametrize(
        ("on", "error", "tries"),
        [
            ((KeyError, OSError), OSError(), 2),
            (OSError, KeyError(), 1),
            (lambda error: error.errno == 5, OSError(5, ""), 2),
            (lambda error: error.errno == 5, OSError(6, ""), 1),
            (BaseException, tickwell.StopRepeating(), 1),
            (BaseException, cf.CancelledError(), 1),
        ],
    )
    def test_which_errors_are_tried_again(self, tolerant, on, error, tries):
        flaky = Flaky(tolerant, error)
        tolerant.schedule_at_fixed_rate(10, flaky, times=1, retry=Retry(on)).result()
        assert len(flaky.tries) == tries

    @pytest.mark.parametrize(("on", "tries"), [(TimeoutError, 3), (KeyError, 1)])
    def test_each_try_has_the_whole_timeout(self, tolerant, on, tries):
        retry = Retry(on, attempts=3, first=0)
        job = tolerant.schedule(0, tolerant.stall, 2, timeout=1, retry=retry)
        assert type(job.exception()) is TimeoutError and seconds(tolerant) == 2 * tries

    def test_a_cancel_by_the_other_executor_is_not_tried_again(self, stepped, pool):
        job = stepped.schedule(0, nothing, run_on=pool, retry=Retry(Exception))
        stepped.advance(0)
        pool.futures[0].cancel()
        assert type(job.exception(0)) is tickwell.RejectedError

    @pytest.mark.parametrize("helper", [False, True])
    def test_wait_is_not_capped_and_none_means_the_backoff(self, virtual, helper):
        flaky = Flaky(virtual, OSError(120), OSError(None), OSError(timedelta(minutes=1)))
        asked = []
        policy = {"on": lambda _: True, "wait": lambda e, n: asked.append(n) or e.args[0], **STEADY}
        if helper:
            tickwell.retry(virtual, flaky, **policy).result()
        else:
            virtual.schedule(0, flaky, retry=Retry(**policy)).result()
        assert [at for _, at in flaky.tries] == [0, 120, 122, 182] and asked == [1, 2, 3]

    def test_an_endless_wait_ends_the_run(self, tolerant):
        job = tolerant.schedule(0, fail, OSError(), retry=Retry(OSError, wait=lambda *_: math.inf))
        assert type(job.exception()) is OSError

    def test_randomized_waits_lie_under_the_backoff(self, tolerant):
        flaky = Flaky(tolerant, *[OSError()] * 50)
        tolerant.schedule(0, flaky, retry=Retry(OSError, attempts=51, first=1, factor=1)).result()
        waits = {b - a for (_, a), (_, b) in zip(flaky.tries, flaky.tries[1:], strict=False)}
        assert len(waits) == 50 and 0 <= min(waits) < 0.2 and 0.8 < max(waits) <= 1

    @pytest.mark.parametrize(
        ("retry", "kind"),
        [
            (Retry(lambda _: 1 / 0), ZeroDivisionError),
            (Retry(OSError, wait=lambda *_: 1 / 0), ZeroDivisionError),
            (Retry(OSError, wait=lambda *_: "120"), TypeError),
        ],
    )
    def test_a_broken_policy_is_the_runs_failure(self, tolerant, failures, retry, kind):
        job = tolerant.schedule_at_fixed_rate(1, fail, error := OSError(), retry=retry, times=2)
        job.result()
        assert [(type(r.error), r.error.__context__) for r in failures] == [(kind, error)] * 2

    def test_each_try_has_a_fresh_context(self, tolerant):
        who, seen = contextvars.ContextVar("who"), []
        who.set("caller")

        def job():
            seen.append(who.get())
            who.set("spoiled")
            raise OSError

        tolerant.schedule(0, job, retry=Retry(OSError, attempts=2)).exception()
        assert seen == ["caller"] * 2

    def test_on_a_subclass_with_its_own_loop(self):
        executor = Polling(clock := Clock())
        job = executor.schedule(0, Flaky(executor, OSError()), retry=Retry(OSError), timeout=1)
        for clock.now in (0, SECOND, SECOND):
            executor.turn()
        assert job.result(0) == "done"


class TestBetweenTries:
    @pytest.fixture
    def flaky(self, tolerant):
        return Flaky(tolerant, *map(OSError, range(3)))

    @each_schedule
    def test_cancel_ends_the_run_quietly(self, tolerant, failures, flaky, schedule):
        job = schedule(tolerant, flaky, retry=Retry(OSError, **STEADY))
        tolerant.advance(60.5)
        assert job.running() and job.cancel() and job.cancelled()
        tolerant.advance(0)
        assert tolerant.timeout() is None and tolerant.stats() == (0, 0, 0, 1, 0)
        assert len(flaky.tries) == 1 and failures == []

    @each_schedule
    @pytest.mark.parametrize("how", ["cancel_futures", "gracefully", "close"])
    def test_shutdown_reports_the_last_error(self, tolerant, failures, flaky, schedule, how):
        scope = Scope("jobs", parent=tolerant)
        job = schedule(scope, flaky, retry=Retry(OSError, **STEADY))
        tolerant.advance(62)
        if how == "cancel_futures":
            tolerant.shutdown(cancel_futures=True)
        elif how == "gracefully":
            tolerant.shutdown_gracefully().result()
        else:
            assert scope.close()
        assert job.cancelled() and seconds(tolerant) == 62
        assert [(run.error.args, run.attempt) for run in failures] == [((1,), 2)]

    def test_cancelling_a_job_ends_its_extra_run(self, tolerant, flaky):
        job = tolerant.schedule_at_fixed_rate(60, flaky, retry=Retry(OSError, **STEADY))
        extra = job.run_now()
        tolerant.advance(0.5)
        assert job.cancel() and job.join(0) and extra.cancelled()

    def test_pause_lets_the_run_finish(self, tolerant, flaky):
        job = tolerant.schedule_at_fixed_rate(60, flaky, retry=Retry(OSError, **STEADY))
        tolerant.advance(60)
        assert job.pause()
        tolerant.advance(600)
        assert (len(flaky.tries), job.runs, job.failures) == (4, 1, 0)

    def test_a_job_cancelled_in_a_try_gets_no_other(self, tolerant, failures):
        job = tolerant.schedule_at_fixed_rate(
            1, lambda: job.cancel() and fail(OSError()), retry=Retry(OSError)
        )
        assert job.join() and [run.attempt for run in failures] == [1]


@each_schedule
@pytest.mark.parametrize(
    ("option", "error", "advice"),
    [
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"timeout": math.nan}, ValueError, "timeout"),
        ({"timeout": "5"}, TypeError, "timeout"),
        ({"retry": 3}, TypeError, r"Retry\(OSError, attempts=3\)"),
        ({"retry": OSError}, TypeError, "tickwell.Retry"),
    ],
)
def test_a_bad_option_is_refused_at_the_call(virtual, schedule, option, error, advice):
    with pytest.raises(error, match=advice):
        schedule(virtual, nothing, **option)
    assert virtual.jobs() == []


@pytest.mark.parametrize(
    ("policy", "error", "advice"),
    [
        *(({"on": on}, TypeError, "exception class") for on in (3, int, (), [OSError], OSError())),
        ({"on": OSError, "attempts": 0}, ValueError, "attempts must be 1 or more"),
        ({"on": OSError, "factor": 0.5}, ValueError, "factor"),
        ({"on": OSError, "first": -1}, ValueError, "first"),
        ({"on": OSError, "first": 60, "cap": 30}, ValueError, "cap=30 is below first=60"),
        ({"on": OSError, "wait": 5}, TypeError, "for a fixed wait"),
    ],
)
def test_a_bad_policy_is_refused(policy, error, advice):
    with pytest.raises(error, match=advice):
        Retry(**policy)


@pytest.mark.parametrize(
    ("policy", "waits"),
    [
        ({"first": 600}, [600, 1200, 2400, 4800, 9600, 19200, 38400, 38400]),
        ({"first": 0.25, "factor": 4}, [0.25, 1, 4, 16, 30, 30, 30, 30]),
        ({"cap": 0.0625}, [0.0625] * 8),
    ],
)
def test_the_cap_follows_the_first_wait_unless_it_is_given(virtual, policy, waits):
    flaky = Flaky(virtual, *[OSError()] * 8)
    virtual.schedule(0, flaky, retry=Retry(OSError, attempts=9, randomize=False, **policy)).result()
    assert [b - a for (_, a), (_, b) in itertools.pairwise(flaky.tries)] == waits


@pytest.mark.parametrize("attempt", [1, 2])
def test_a_one_shot_that_is_cancelled_during_a_try_gets_no_other(tolerant, failures, attempt):
    answers = []

    def work():
        if current_run().attempt == attempt:
            answers.append(job.cancel())
        raise OSError

    job = tolerant.schedule(0, work, retry=Retry(OSError))
    assert type(job.exception()) is OSError
    assert answers == [False] and [run.attempt for run in failures] == [attempt]


def test_the_jobs_that_wait_in_a_pool_are_not_each_polled(stepped, pool):
    for _ in range(1000):
        stepped.schedule(0, nothing, run_on=pool, timeout=5)
    stepped.advance(0)
    looks = []
    for future in pool.futures:
        future.running = lambda: looks.append(None)
    stepped.advance(10)
    assert 0 < len(looks) < 1000
    for future in pool.futures:
        future.set_result(None)
