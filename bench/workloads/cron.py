"""Calendar jobs, on a ManualExecutor whose clock the workload moves."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from subjects import Subject, job

import tickwell
from workloads import stores
from workloads.common import timed

MINUTE_NS = 60 * 10**9
START_NS = int(datetime(2030, 1, 14, 23, 59, 30, tzinfo=UTC).timestamp()) * 10**9


class Clock:
    elapsed_ns = 0

    def now_ns(self) -> int:
        return self.elapsed_ns

    def wall_ns(self) -> int:
        return START_NS + self.elapsed_ns


class Driver:
    def __init__(self) -> None:
        self.clock, self.woken = Clock(), threading.Event()
        self.executor = tickwell.ManualExecutor(
            clock=self.clock, wakeup=self.woken.set, slow_job=None
        )
        self.advance(0)

    def advance(self, minutes: int, done: Callable[[], bool] = lambda: True) -> None:
        """Move the clock, and make passes until nothing is due and `done()`."""
        self.clock.elapsed_ns += minutes * MINUTE_NS
        while True:
            self.woken.clear()
            self.executor.run_due()
            if self.executor.timeout() != 0:
                if done():
                    return
                if not self.woken.wait(10):  # for store calls that are made off the loop
                    raise TimeoutError("a run did not end")


def same_minute(_: Subject) -> float:
    """Microseconds to run and re-arm each of 100,000 nightly jobs."""
    driver = Driver()
    schedule = driver.executor.schedule_cron
    jobs = [schedule("0 1 * * *", job, tz="Europe/Berlin") for _ in range(100_000)]
    driver.advance(0)
    cost = timed(lambda: driver.advance(1), len(jobs))
    assert all(each.runs == 1 for each in jobs), "not every job ran once"
    return cost / 1000


def claimed(_: Subject, store_name: str, lease: int = 0) -> float:
    """Microseconds from a slot until its run is reported, for one job at a time."""
    count, warm_up = 210, 10
    options: dict[str, Any] = {"lease": lease} if lease else {}
    driver = Driver()
    runs: list[tickwell.Run] = []
    driver.executor.add_observer(runs.append)

    def run_next(slots: int) -> None:
        for _ in range(slots):
            driver.advance(1, lambda: len(runs) == driver.clock.elapsed_ns // MINUTE_NS)

    with getattr(stores, store_name)() as store:
        for i in range(count):
            expression = f"{i % 60} {i // 60} * * *"
            driver.executor.schedule_cron(
                expression, job, tz="UTC", name=f"job {i}", claims=store, **options
            )
        run_next(warm_up)
        cost = timed(lambda: run_next(count - warm_up), count - warm_up)
        assert all(run.error is None for run in runs), "some runs failed"
        assert all(store.last(f"job {i}") for i in range(count)), "some slots were not claimed"
    return cost / 1000


def missed_slots(_: Subject, n: int) -> float:
    driver = Driver()
    every_minute = driver.executor.schedule_cron("* * * * *", job, tz="Europe/Berlin")

    def work() -> None:
        driver.advance(n)
        assert every_minute.skipped == n - 1  # timed, as the counting may be left to the reader

    return timed(work, n)
