"""Calendar jobs, on a ManualExecutor whose clock the workload moves."""

from datetime import UTC, datetime

from subjects import Subject, job

import tickwell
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
        self.clock = Clock()
        self.executor = tickwell.ManualExecutor(clock=self.clock, slow_job=None)
        self.advance(0)

    def advance(self, minutes: int) -> None:
        """Move the clock, and make passes until nothing is due."""
        self.clock.elapsed_ns += minutes * MINUTE_NS
        self.executor.run_due()
        while self.executor.timeout() == 0:
            self.executor.run_due()


def same_minute(_: Subject) -> float:
    """Microseconds to run and re-arm each of 100,000 nightly jobs."""
    driver = Driver()
    schedule = driver.executor.schedule_cron
    jobs = [schedule("0 1 * * *", job, tz="Europe/Berlin") for _ in range(100_000)]
    driver.advance(0)
    cost = timed(lambda: driver.advance(1), len(jobs))
    assert all(each.runs == 1 for each in jobs), "not every job ran once"
    return cost / 1000


def missed_slots(_: Subject, n: int) -> float:
    driver = Driver()
    every_minute = driver.executor.schedule_cron("* * * * *", job, tz="Europe/Berlin")

    def work() -> None:
        driver.advance(n)
        assert every_minute.skipped == n - 1  # timed, as the counting may be left to the reader

    return timed(work, n)
