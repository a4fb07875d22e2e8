"""`async def` jobs on looptime's loop, where time passes without waiting."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from support import on_thread, seconds

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.testing import LoopClock

looptime = pytest.importorskip("looptime")

DAY = 86_400


def run(main, start=None):
    with contextlib.closing(looptime.patch_event_loop(asyncio.new_event_loop())) as loop:
        loop.setup_looptime(start=start, noop_cycles=0)
        return loop.run_until_complete(main())


@pytest.mark.parametrize("loop_start", [None, 1_234_567.891])
def test_jobs_run_at_their_deadlines(loop_start):
    async def main():
        async def now():
            await asyncio.sleep(5)
            return seconds(executor)

        async with AsyncioExecutor(clock=LoopClock()) as executor:
            return [await executor.schedule(delay, now) for delay in (0.1, 3600, 3 * DAY)]

    assert run(main, loop_start) == [5.1, 3610.1, 3615.1 + 3 * DAY]


def test_cron_crosses_a_change_of_the_clocks():
    slots = []

    async def nightly():
        slots.append(tickwell.current_run().slot.isoformat())

    async def main():
        async with AsyncioExecutor(clock=LoopClock(datetime(2027, 3, 27, tzinfo=UTC))) as executor:
            await executor.schedule_cron("30 2 * * *", nightly, tz="Europe/Berlin", times=2)
            return seconds(executor)

    assert run(main) == timedelta(days=1, hours=1).total_seconds()
    assert slots == ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00"]


def test_virtual_months_take_few_turns_of_the_loop():
    async def main():
        loop, sleeps = asyncio.get_running_loop(), []
        call_at = loop.call_at
        loop.call_at = lambda *args, **options: sleeps.append(1) or call_at(*args, **options)
        async with AsyncioExecutor(clock=LoopClock()) as executor:
            await executor.schedule_cron("@monthly", int, tz="UTC", times=6)
        return seconds(executor) / DAY, len(sleeps)

    days, sleeps = run(main)
    assert days == 182 and sleeps < 1000


def test_a_periodic_coroutine_that_hangs_is_listed_counted_and_named(caplog):
    async def main():
        executor = AsyncioExecutor(clock=LoopClock())
        job = executor.schedule_at_fixed_rate(30, asyncio.Event().wait, name="poll")
        await asyncio.sleep(89)
        assert caplog.messages == []
        await asyncio.sleep(70)
        assert (executor.jobs(), job.skipped, job.running_since_ns) == ([job], 4, 30 * 10**9)
        executor.shutdown(cancel_futures=True)
        await executor.termination_future

    run(main)
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "job 'poll' (every 30 s) has been running for 60 s",
        "job 'poll' (every 30 s) has been running for 120 s",
    ]


def test_with_a_timeout_it_fails_and_goes_on(failures):
    async def main():
        async with AsyncioExecutor(clock=LoopClock(), error_handler=failures.append) as executor:
            await executor.schedule_at_fixed_rate(30, asyncio.Event().wait, timeout=10, times=2)

    run(main)
    assert [(type(r.error), r.finished_ns / 1e9) for r in failures] == [
        (TimeoutError, 40),
        (TimeoutError, 70),
    ]


def test_shutdown_during_a_later_try_reports_the_error_before(failures):
    async def work():
        if tickwell.current_run().attempt == 1:
            raise OSError("first")
        await asyncio.sleep(DAY)

    async def main():
        executor = AsyncioExecutor(clock=LoopClock(), error_handler=failures.append)
        job = executor.schedule(0, work, retry=tickwell.Retry(OSError))
        await asyncio.sleep(60)
        executor.shutdown(cancel_futures=True)
        await executor.termination_future
        assert job.cancelled()

    run(main)
    assert [run.error.args for run in failures] == [("first",)]


def test_a_service_that_stops_before_its_first_night_gets_no_advice(caplog):
    async def main():
        async with AsyncioExecutor(clock=LoopClock()) as executor:
            executor.schedule_cron("30 2 * * *", int, tz="UTC")

    run(main)
    assert caplog.messages == []


def test_it_follows_the_loop_that_first_read_it():
    clock = LoopClock()
    with pytest.raises(RuntimeError, match="no event loop is running"):
        clock.now_ns()

    async def main():
        clock.now_ns()
        await asyncio.sleep(90)
        return on_thread(clock.wall_ns)

    assert run(main) == datetime(2000, 1, 1, 0, 1, 30, tzinfo=UTC).timestamp() * 10**9


def test_the_executors_name_labels_its_metrics():
    registry = pytest.importorskip("prometheus_client").CollectorRegistry()

    async def main():
        async with AsyncioExecutor(name="api", clock=LoopClock()) as executor:
            tickwell.prometheus.instrument(executor, registry)
            executor.schedule(60, int)
            return registry.get_sample_value("tickwell_pending", {"executor": "api"})

    assert run(main) == 1
