"""Checked by mypy, never run. Strict mode fails on an ignore that has no error to hide."""

import concurrent.futures
import signal
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, assert_type

import tickwell
from tickwell import Future, PeriodicFuture, Retry, ScheduledFuture, Scope
from tickwell.aio import AsyncioExecutor
from tickwell.claims import MemoryClaims, SQLiteClaims, StoredJob
from tickwell.testing import LoopClock, VirtualExecutor, virtual_time


def greet(name: str, times: int = 1) -> str:
    return name * times


async def fetch(page: int) -> bytes:
    return bytes(page)


def use(scheduler: tickwell.Scheduler) -> None:
    timer = scheduler.schedule(timedelta(seconds=1), greet, "you", name="greeting")
    assert_type(timer, ScheduledFuture[str])
    assert_type(timer.result(), str)
    timer.add_listener(lambda done: done.delay())
    assert_type(scheduler.submit(greet, "you", times=2), Future[str])
    assert_type(scheduler.schedule_at(datetime.now(UTC), partial(greet, "you")).result(), str)
    assert_type(
        scheduler.schedule_cron("@daily", greet, "you", tz="UTC", claims=SQLiteClaims("f")),
        PeriodicFuture,
    )
    assert_type(tickwell.with_timeout(scheduler, timer, 1), Future[str])
    assert_type(tickwell.retry(scheduler, greet, "you", on=OSError), Future[str])
    concurrent.futures.wait([timer])

    scheduler.schedule(1, greet, 5)  # type: ignore[arg-type]
    scheduler.schedule(1, greet)  # type: ignore[arg-type]
    scheduler.schedule("1", greet, "you")  # type: ignore[arg-type]
    scheduler.schedule_at_fixed_rate(1, greet, "you", missed="never")  # type: ignore[arg-type]
    tickwell.Debouncer(scheduler, 1, greet)(5)  # type: ignore[arg-type]
    scheduler.schedule(1, greet, "you", timeout=5)


def is_missing(error: OSError) -> bool:
    return error.errno == 2


def use_our_options(
    jobs: Scope | tickwell.AbstractScheduledEventExecutor | tickwell.ScheduledExecutorGroup,
) -> None:
    retry = Retry(is_missing, first=timedelta(seconds=1), wait=lambda error, attempt: 2.0 * attempt)
    assert_type(jobs.schedule(1, greet, "you", timeout=5, retry=retry), ScheduledFuture[str])
    job = jobs.schedule_at_fixed_rate(1, greet, "you", final_run=True, retry=Retry(OSError))
    assert_type((job.paused, job.running_since_ns, job.schedule), tuple[bool, int | None, str])
    jobs.schedule_cron(
        "@every 90m", greet, "you", tz="local", start=datetime.now(UTC), jitter=5, lease=60
    )
    if run := tickwell.current_run():
        assert_type((run.attempt, run.stop_requested), tuple[int, bool])
    use(jobs)

    jobs.schedule(1, greet, 5, timeout=5)  # type: ignore[arg-type]
    jobs.schedule(1, greet, "you", retry=3)  # type: ignore[arg-type]
    jobs.schedule(1, greet, "you", final_run=True)  # type: ignore[call-arg]
    Retry("OSError")  # type: ignore[arg-type]


def script() -> None:
    with virtual_time() as time, Scope("script", run_on=tickwell.blocking()) as scope:
        assert_type(time, VirtualExecutor)
        assert_type(scope.jobs(), list[ScheduledFuture[Any]])
        assert_type(scope.close(timeout=5), bool)
        use_our_options(scope)
        tickwell.prometheus.instrument(tickwell.shared())
        assert_type(tickwell.wait_for_signal(), signal.Signals)


async def main() -> None:
    async with AsyncioExecutor(name="api", clock=LoopClock()) as on_asyncio:
        assert_type(await on_asyncio.schedule(1, fetch, 1), bytes)
        assert_type(await on_asyncio.submit(greet, "you"), str)
        assert_type(await tickwell.retry(on_asyncio, fetch, 1, on=OSError), bytes)
        assert_type(await on_asyncio.schedule(1, fetch, 1, timeout=5, retry=Retry(OSError)), bytes)
        use_our_options(on_asyncio)
        async with Scope("jobs", parent=on_asyncio) as scope:
            assert_type(await scope.aclose(), bool)
    with tickwell.ScheduledExecutor() as executor, tickwell.ScheduledExecutorGroup(2) as group:
        assert_type(executor.schedule(1, greet, "you"), ScheduledFuture[str])
        assert_type(group.schedule(1, greet, "you"), ScheduledFuture[str])
        executor.schedule(1, greet, 5)  # type: ignore[arg-type]
        executor.schedule_at_fixed_rate(1, greet, "you").period = timedelta(minutes=1)
        use_our_options(executor)
        use_our_options(group)
    use_our_options(tickwell.shared())
    use(VirtualExecutor())


async def use_stored_tasks() -> None:
    store = MemoryClaims()
    greeting = store.task("greet", retry=Retry(OSError))(greet)
    assert_type(greeting("you", times=2), str)
    greeting(5)  # type: ignore[arg-type]
    assert_type(greeting.schedule(timedelta(days=3), "you", 2, key=7), str)
    greeting.schedule(60, 2, 2)  # type: ignore[arg-type]
    greeting.schedule_cron("@daily", "you", "twice", tz="UTC", key="k")  # type: ignore[arg-type]
    assert_type(await store.task("fetch")(fetch).aschedule_at(datetime.now(UTC), 1), str)
    assert_type(await greeting.aget(7), StoredJob | None)
    assert_type(store.serve(Scope("app")), Future[None])
