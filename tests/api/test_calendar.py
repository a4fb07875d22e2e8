import glob
import os
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from support import PATIENCE, SECOND, Clock, Polling, nothing, run_script, seconds

import tickwell
from tickwell.testing import VirtualExecutor

HOUR, DAY = 3600, 86_400
START = datetime(2000, 1, 1, tzinfo=UTC)


def wall(executor):
    return datetime.fromtimestamp(executor.clock.wall_ns() // SECOND, UTC)


def record(executor, expression, tz="UTC", **options):
    runs = []

    def job():
        runs.append((tickwell.current_run().slot, wall(executor)))

    return executor.schedule_cron(expression, job, tz=tz, **options), runs


def test_schedule_at(virtual):
    when = datetime(2000, 1, 1, 10, tzinfo=timezone(timedelta(hours=1)))
    job = virtual.schedule_at(when, tickwell.current_run)
    assert job.delay("h") == 9
    assert (job.result().slot, job.result().deadline_ns, wall(virtual)) == (
        when,
        9 * HOUR * SECOND,
        when,
    )
    assert virtual.schedule_at(datetime(1900, 1, 1, tzinfo=UTC), abs, -1).result(0) == 1
    assert virtual.schedule_at(datetime(9999, 1, 1, tzinfo=UTC), nothing).cancel()
    with pytest.raises(ValueError, match="naive"):
        virtual.schedule_at(datetime(2030, 1, 1), nothing)
    with pytest.raises(TypeError, match="aware datetime"):
        virtual.schedule_at(date(2030, 1, 1), nothing)


def test_calendar_jobs_on_every_executor(executor):
    when = datetime.now(UTC) + timedelta(seconds=0.03)
    assert executor.schedule_at(when, datetime.now, UTC).result(PATIENCE) >= when
    job, runs = record(executor, "* * * * * *", times=1)
    job.result(PATIENCE)
    assert runs[0][1] >= runs[0][0]


def test_both_clocks_share_one_order(virtual):
    ran = []
    virtual.schedule(3, ran.append, "c")
    virtual.schedule_at(START + timedelta(seconds=2), ran.append, "b")
    virtual.schedule(1, ran.append, "a")
    virtual.schedule_at(START + timedelta(seconds=3), ran.append, "d")
    virtual.stall(5)
    virtual.run_due()
    assert ran == list("abcd")


@pytest.mark.parametrize(
    ("step", "runs_after"), [(-HOUR, 2 * HOUR), (HOUR / 2, HOUR / 2), (2 * HOUR, 0)]
)
def test_a_step_or_a_suspend(virtual, step, runs_after):
    virtual.advance(8 * HOUR)
    once = virtual.schedule_at(START.replace(hour=9), seconds, virtual)
    daily, runs = record(virtual, "0 9 * * *")
    virtual.step_wall(step)
    virtual.advance(3 * HOUR)
    assert once.result(0) == 8 * HOUR + runs_after
    assert [slot.hour for slot, _ in runs] == [9] and daily.skipped == 0


def test_a_step_back_within_a_pass_starts_nothing_early(virtual):
    virtual.schedule_at(START, virtual.step_wall, -5)
    assert virtual.schedule_at(START, seconds, virtual).result() == 5


def test_a_step_back_does_not_repeat_a_slot(virtual):
    job, runs = record(virtual, "@hourly")
    virtual.advance(2.5 * HOUR)
    virtual.step_wall(-2 * HOUR)
    assert job.pause() and job.resume()
    virtual.advance(3 * HOUR)
    assert [slot.hour for slot, _ in runs] == [1, 2, 3]


@pytest.mark.parametrize(
    ("expression", "away", "skipped"),
    [("@hourly", 5.5 * HOUR, 4), ("* * * * * *", 400 * DAY, 400 * DAY - 1)],
)
def test_missed_slots_make_one_late_run(virtual, expression, away, skipped):
    job, runs = record(virtual, expression)
    virtual.step_wall(away)
    virtual.advance(0)
    assert [slot for slot, _ in runs] == [
        wall(virtual).replace(minute=0)
    ] and job.skipped == skipped


def test_the_wall_clock_is_checked_only_while_it_matters():
    for executor in (tickwell.ManualExecutor(clock=Clock()), Polling(Clock())):
        getattr(executor, "timeout", nothing)()
        executor.schedule(HOUR, nothing)
        job = executor.schedule_cron("@yearly", nothing, tz="UTC")
        assert executor.next_scheduled_task_ns() == 10 * SECOND
        assert executor.poll_scheduled_task() is None
        executor.clock.wall += 400 * DAY * SECOND
        executor.poll_scheduled_task().run()
        assert job.runs == 1 and job.cancel()
        assert executor.next_scheduled_task_ns() == HOUR * SECOND


@pytest.mark.parametrize(
    "time", ["30 1", "30 2", "0 0", "30 23", "45 1", "15 2", "10 30 1", "10 30 2"]
)
@pytest.mark.parametrize("zone", ["America/New_York", "America/Santiago", "Australia/Lord_Howe"])
def test_a_daily_job_runs_once_per_local_day_for_a_year(zone, time):
    virtual = VirtualExecutor(start=datetime(2025, 12, 31, 23, 59, 59, tzinfo=ZoneInfo(zone)))
    _, runs = record(virtual, f"{time} * * *", tz=zone)
    virtual.advance(365 * DAY)
    assert [slot.date() for slot, _ in runs] == [
        date(2026, 1, 1) + timedelta(n) for n in range(365)
    ]
    assert all(slot.astimezone(UTC) == at for slot, at in runs)
    wanted = [int(field) for field in time.split()[-2:]]
    assert sum([slot.minute, slot.hour] != wanted for slot, _ in runs) <= 1  # the day of the gap


def test_pause_and_the_like_on_a_cron_job(virtual):
    job, runs = record(virtual, "0 12 * * *", tz="Europe/Berlin")
    assert job.next_time.isoformat() == "2000-01-01T12:00:00+01:00"
    assert job.period is None and not job.reschedule(1) and job.pause()
    with pytest.raises(AttributeError, match="no period"):
        job.period = 5
    virtual.advance(3 * DAY)
    job.run_now().result()
    assert job.resume() and job.next_time.day == 4
    assert (runs[0][0], job.skipped) == (None, 0)


def test_a_real_step_of_the_wall_clock(tmp_path):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("libfaketime is not installed")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    faketime = {
        "LD_PRELOAD": libraries[0],
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    script = """
        import os, sys, tickwell
        from datetime import UTC, datetime, timedelta
        from pathlib import Path

        executor = tickwell.ScheduledExecutor()
        when = datetime.now(UTC) + timedelta(hours=1)
        job, duration = executor.schedule_at(when, datetime.now, UTC), executor.schedule(3600, int)
        executor.schedule(0.2, int).result()
        Path(sys.argv[1] + ".new").write_text("+2h")
        os.replace(sys.argv[1] + ".new", sys.argv[1])
        assert job.result(60) >= when and not duration.done()
    """
    run_script(script, str(offset), env=os.environ | faketime)


@pytest.mark.parametrize("step", [0, HOUR, -HOUR])
def test_a_timer_at_a_date_moves_by_a_delay_like_any_other(virtual, step):
    job = virtual.schedule_at(START + timedelta(days=1), tickwell.current_run)
    assert job.reschedule(60) and job.delay() == 60
    virtual.advance(1)
    virtual.step_wall(step)
    run = job.result()
    assert run.started_ns == run.deadline_ns == 60 * SECOND and not job.reschedule(1)
