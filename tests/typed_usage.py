"""Checked by mypy, never run. Strict mode fails on an ignore that has no error to hide."""

import concurrent.futures
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import assert_type

import tickwell
from tickwell import Future, PeriodicFuture, ScheduledFuture
from tickwell.aio import AsyncioExecutor
from tickwell.claims import SQLiteClaims
from tickwell.testing import VirtualExecutor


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


async def main() -> None:
    async with AsyncioExecutor() as on_asyncio:
        assert_type(await on_asyncio.schedule(1, fetch, 1), bytes)
        assert_type(await on_asyncio.submit(greet, "you"), str)
        assert_type(await tickwell.retry(on_asyncio, fetch, 1, on=OSError), bytes)
        use(on_asyncio)
    with tickwell.ScheduledExecutor() as executor, tickwell.ScheduledExecutorGroup(2) as group:
        assert_type(executor.schedule(1, greet, "you"), ScheduledFuture[str])
        assert_type(group.schedule(1, greet, "you"), ScheduledFuture[str])
        executor.schedule(1, greet, 5)  # type: ignore[arg-type]
        executor.schedule_at_fixed_rate(1, greet, "you").period = timedelta(minutes=1)
        use(executor)
        use(group)
    use(tickwell.shared())
    use(VirtualExecutor())
