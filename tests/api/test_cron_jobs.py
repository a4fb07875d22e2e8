"""A cron job's way through its slots: bounds, jitter, slow runs and a wall clock that steps."""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import PATIENCE, SECOND, Clock, nothing, run_script

import tickwell
from tickwell.testing import VirtualExecutor

MINUTE, HOUR, DAY = 60, 3600, 86_400
START = datetime(2000, 1, 1, tzinfo=UTC)
hourly = pytest.mark.parametrize("expression", ["@hourly", "@every 1h"])


def at(hours):
    return START + timedelta(hours=hours)


def wall_hours(executor):
    return (executor.clock.wall_ns() - int(START.timestamp()) * SECOND) / (HOUR * SECOND)


class Job:
    """Records the slot and the start of each run, in hours. The first run calls `first`."""

    def __init__(self, executor, expression="@hourly", first=nothing, **options):
        self.slots, self.starts = [], []
        self._executor, self._first = executor, first
        self.future = executor.schedule_cron(expression, self._run, tz="UTC", name="job", **options)

    def _run(self):
        self.slots.append((tickwell.current_run().slot - START) / timedelta(hours=1))
        self.starts.append(wall_hours(self._executor))
        if len(self.slots) == 1:
            self._first()


def warnings(caplog):
    return [r.message for r in caplog.records if r.levelno == logging.WARNING and "silent" in r.msg]


@hourly
def test_a_job_runs_from_start_to_end(virtual, expression):
    job = Job(virtual, expression, start=at(3), end=at(5))
    assert job.future.next_time == at(3)
    assert job.future.result() is None and wall_hours(virtual) == 5
    assert job.slots == job.starts == [3, 4, 5] and job.future.next_time is None
    assert (job.future.skipped, virtual.stats().pending) == (0, 0)


@hourly
def test_a_job_with_no_slot_left_ends(virtual, expression):
    over, paused = Job(virtual, expression, end=at(0)), Job(virtual, expression, end=at(2))
    assert over.future.result(0) is None and paused.future.pause()
    virtual.advance(2 * HOUR)
    assert paused.future.resume() and paused.future.result(0) is None
    assert not over.slots and not paused.slots and virtual.stats().pending == 0


def test_the_last_slot_runs_late_rather_than_never(virtual):
    job = Job(virtual, end=at(3))
    virtual.step_wall(DAY)
    assert job.future.result(0) is None and (job.slots, job.future.skipped) == ([3], 2)


def test_processes_that_start_apart_agree_on_every(virtual):
    early = Job(virtual, "@every 90m")
    virtual.advance(100 * MINUTE)
    late = Job(virtual, "@every 90m")
    virtual.advance(3 * HOUR)
    assert early.slots == [1.5, 3, 4.5] and late.slots == [3, 4.5]


@pytest.mark.parametrize(
    ("expression", "tz", "text"),
    [
        (" 30\t2 * * * ", "europe/berlin", "30 2 * * * Europe/Berlin"),
        ("@every 90m", UTC, "@every 90m UTC"),
    ],
)
def test_schedule_shows_the_expression_and_zone(virtual, expression, tz, text):
    assert virtual.schedule_cron(expression, nothing, tz=tz).schedule == text


@hourly
@pytest.mark.parametrize(("jitter", "most"), [(15 * MINUTE, 0.25), (DAY, 1), (float("inf"), 1)])
def test_jitter_delays_each_run_and_keeps_its_slot(virtual, expression, jitter, most):
    job = Job(virtual, expression, jitter=jitter, end=at(200))
    planned = job.future.next_time
    job.future.result()
    delays = [start - slot for slot, start in zip(job.slots, job.starts, strict=True)]
    assert job.slots == list(range(1, 201)) and job.future.skipped == 0
    assert 0 <= min(delays) < most / 10 and most * 0.9 < max(delays) < most
    assert abs(planned - at(job.starts[0])) < timedelta(milliseconds=1)


def test_jitter_and_a_little_lateness_miss_no_slot(virtual):
    job = Job(virtual, jitter=HOUR, times=100)
    while not job.future.done():
        virtual.stall(10 * MINUTE)
        virtual.advance(0)
    assert job.slots == list(range(1, 101)) and job.future.skipped == 0


def test_a_job_with_jitter_makes_one_late_run(virtual):
    job = Job(virtual, jitter=HOUR)
    virtual.step_wall(5 * HOUR)
    virtual.advance(HOUR - 1)
    assert (job.slots, job.future.skipped) == ([5], 4)


@pytest.mark.parametrize(("jitter", "error"), [(-1, ValueError), ("5m", TypeError)])
def test_bad_jitter(virtual, jitter, error):
    with pytest.raises(error, match="jitter must be"):
        Job(virtual, jitter=jitter)


@hourly
def test_skipped_rises_during_a_slow_run(virtual, expression):
    seen = []

    def slow():
        for _ in range(4):
            virtual.stall(HOUR)
            seen.append((job.future.skipped, job.future.next_time.hour))

    job = Job(virtual, expression, slow)
    virtual.advance(6 * HOUR)
    assert seen == [(0, 2), (1, 3), (2, 4), (3, 5)]
    assert (job.slots, job.future.skipped) == ([1, 5, 6], 3)


@pytest.mark.parametrize("stop", ["cancel", "pause"])
def test_skipped_stays_when_a_slow_job_is_stopped(virtual, stop):
    def slow():
        virtual.stall(3.5 * HOUR)
        getattr(job.future, stop)()
        virtual.stall(5 * HOUR)

    job = Job(virtual, first=slow)
    virtual.advance(DAY)
    assert (job.slots, job.future.skipped) == ([1], 2)


def test_skipped_does_not_fall_when_the_clock_steps_back(virtual):
    seen = []

    def across_two_steps():
        for step in 4 * HOUR, -4 * HOUR:
            virtual.step_wall(step)
            seen.append(job.future.skipped)

    job = Job(virtual, first=across_two_steps)
    virtual.advance(2 * HOUR)
    assert [*seen, job.future.skipped] == [3, 3, 3] and job.slots == [1, 2]


def test_skipped_read_just_as_a_run_begins():
    seen = []

    class Reading(Clock):
        job = None

        def wall_ns(self):
            job, self.job = self.job, None
            if job is not None:
                seen.append(job.skipped)
                self.job = job
            return super().wall_ns()

    clock = Reading()
    executor = tickwell.ManualExecutor(clock=clock)
    clock.job = job = executor.schedule_cron("@hourly", nothing, tz="UTC")
    for _ in range(3):
        clock.wall += 3 * HOUR * SECOND
        executor.run_due()
        job.pause()
        clock.wall += DAY * SECOND
        job.resume()
    assert seen == sorted(seen) and seen[-1] == job.skipped == 6
    executor.shutdown()


def test_a_stuck_run_is_counted_and_named(caplog):
    clock, started, release = Clock(), threading.Event(), threading.Event()
    executor = tickwell.ManualExecutor(clock=clock)
    job = executor.schedule_cron(
        "@hourly",
        lambda: (started.set(), release.wait(PATIENCE)),
        tz="UTC",
        name="stuck",
        run_on=tickwell.blocking(),
    )
    named = []
    for _ in range(4):
        clock.now += HOUR * SECOND
        while executor.run_due() or executor.timeout() == 0:
            pass
        assert started.wait(PATIENCE)
        named.append((job.skipped, "'stuck' (@hourly UTC) has been running" in caplog.text))
    executor.shutdown()
    release.set()
    assert named == [(0, False), (0, False), (1, True), (2, True)]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "local"])
def test_a_step_of_three_days_is_counted_exactly(virtual, zone):
    jobs = [virtual.schedule_cron("* * * * * *", nothing, tz=zone) for _ in range(100)]
    virtual.step_wall(3 * DAY)
    before = time.process_time()
    virtual.advance(0)
    assert time.process_time() - before < 2  # Visiting each slot would take minutes.
    assert {(job.runs, job.skipped) for job in jobs} == {(1, 3 * DAY - 1)}


@hourly
@pytest.mark.parametrize("jitter", [0, MINUTE])
def test_a_job_that_was_aimed_by_a_fast_clock(virtual, caplog, expression, jitter):
    virtual.step_wall(DAY)
    job = Job(virtual, expression, jitter=jitter)
    virtual.step_wall(-DAY)
    virtual.advance(2.5 * HOUR)
    assert job.slots == [1, 2] and job.future.skipped == 0 and not warnings(caplog)


def test_a_job_that_resumed_by_a_fast_clock(virtual):
    job = Job(virtual)
    job.future.pause()
    virtual.step_wall(DAY)
    job.future.resume()
    virtual.step_wall(-DAY)
    virtual.advance(HOUR)
    assert job.slots == [1]


def test_a_step_back_keeps_a_slot_that_is_still_overdue(virtual):
    virtual.step_wall(0.5 * HOUR)
    job = Job(virtual, jitter=MINUTE)
    virtual.stall(HOUR)
    virtual.step_wall(-10 * MINUTE)
    virtual.advance(0)
    assert job.slots == [1]


@pytest.mark.parametrize("state", ["waiting", "running", "paused"])
def test_a_job_that_ran_by_a_fast_clock_says_until_when_it_is_silent(virtual, caplog, state):
    virtual.step_wall(5 * HOUR)
    job = Job(virtual, first=lambda: state == "running" and virtual.step_wall(-4 * HOUR))
    virtual.advance(HOUR)
    if state == "paused":
        job.future.pause()
    if state != "running":
        virtual.step_wall(-4 * HOUR)
    job.future.resume()
    virtual.advance(HOUR)
    virtual.step_wall(-HOUR)
    virtual.advance(5 * HOUR)
    [message] = warnings(caplog)
    assert "'job'" in message and message.endswith("silent until 2000-01-01 07:00:00+00:00")
    assert job.slots == job.starts == [6, 7] and job.future.skipped == 0


def test_a_step_back_that_leaves_out_no_slot_is_quiet(virtual, caplog):
    job = Job(virtual)
    virtual.advance(1.75 * HOUR)
    virtual.step_wall(-0.5 * HOUR)
    virtual.advance(HOUR)
    assert job.slots == job.starts == [1, 2] and not warnings(caplog)


@seed(0)
@settings(max_examples=100, deadline=None, database=None)
@given(
    st.sampled_from([0, 20 * MINUTE, DAY]),
    st.lists(st.tuples(st.sampled_from(["advance", "stall", "on", "back"]), st.integers(1, 300))),
)
def test_each_slot_is_run_or_skipped_once_whatever_the_clock_does(jitter, moves):
    with VirtualExecutor() as virtual:
        job = Job(virtual, start=at(1), jitter=jitter)
        steps = {"on": virtual.step_wall, "back": lambda length: virtual.step_wall(-length)}
        for move, minutes in moves:
            (steps.get(move) or getattr(virtual, move))(minutes * MINUTE)
        virtual.advance(0)
        job.future.cancel()
    assert job.slots == sorted(set(job.slots))
    assert all(0 <= start - slot < 2 for slot, start in zip(job.slots, job.starts, strict=True))
    assert job.future.runs + job.future.skipped == max(job.slots, default=0)


@pytest.mark.parametrize(
    ("package", "travel"),
    [
        ("freezegun", "freezegun.freeze_time('2024-02-05')"),
        ("freezegun", "freezegun.freeze_time('2094-02-05', tick=True)"),
        ("time_machine", "time_machine.travel(1_707_091_200, tick=False)"),
        ("time_machine", "time_machine.travel(3_916_166_400, tick=True)"),
    ],
)
def test_a_patched_clock_makes_no_burst_and_does_no_lasting_harm(package, travel):
    pytest.importorskip(package)
    script = f"""
        import {package}, datetime, pickle, threading

        with {travel}:
            import tickwell

            executor, beat = tickwell.ScheduledExecutor(), threading.Event()
            daily = executor.schedule_cron("@daily", int, tz="Europe/Berlin")
            executor.schedule_cron("* * * * * *", beat.set, tz="local")
            executor.schedule(0.05, int).result()
        beat.clear()
        executor.schedule(0.05, int).result()
        assert beat.wait(30) and daily.runs <= 1
        ahead = daily.next_time - datetime.datetime.now(datetime.UTC)
        assert ahead < datetime.timedelta(hours=25)
        assert type(pickle.loads(pickle.dumps(daily.next_time))) is datetime.datetime
    """
    run_script(script)


def test_a_resume_that_finds_no_slot_left_lets_the_last_run_try_again(virtual):
    errors = [OSError()]

    def flaky():
        if errors:
            raise errors.pop()

    retry = tickwell.Retry(OSError, first=10, randomize=False)
    job = virtual.schedule_cron("@hourly", flaky, tz="UTC", end=at(1), retry=retry)
    virtual.advance(HOUR + 1)
    assert job.pause() and job.resume() and job.done()
    assert job.join(MINUTE) and (job.runs, job.failures) == (1, 0)
