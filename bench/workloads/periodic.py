"""Fixed-rate jobs. They run for a set time and count their own runs, so the job stays empty."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from subjects import Subject, job

from workloads.common import in_passes


def cost_of_a_run(
    subject: Subject,
    start_job: Callable[[int], Any],
    count: int,
    clock: Callable[[], int],
    warm_up: float,
    seconds: float,
) -> float:
    """The loop times itself and stops the jobs: a busy one can keep the GIL for seconds."""
    jobs: list[Any] = []
    measured: Future[tuple[int, int]] = Future()

    def runs() -> int:
        return sum(each.runs for each in jobs)

    def start(batch: range) -> None:
        jobs.extend(map(start_job, batch))
        if len(jobs) == count:
            gc.collect()
            subject.later(warm_up, begin)

    def begin() -> None:
        subject.later(seconds, end, runs(), clock())

    def end(runs_before: int, started: int) -> None:
        measured.set_result((clock() - started, runs() - runs_before))
        for each in jobs:
            each.cancel()

    in_passes(subject, start, range(count))
    elapsed, total = measured.result()
    assert not any(getattr(each, "failures", 0) for each in jobs), "some runs failed"
    return elapsed / total


def always_due(subject: Subject) -> float:
    def start_job(_: int) -> Any:
        return subject.every(1e-6, job, initial_delay=0, missed="burst")

    return cost_of_a_run(subject, start_job, 1000, time.perf_counter_ns, 0.05, 0.4)


def heartbeats(subject: Subject) -> float:
    """The process's CPU time for each run."""
    count, period = 10_000, 0.5

    def start_job(i: int) -> Any:
        # Against one clock, so that the spread is even however long the arming takes.
        delay = (period * i / count - time.monotonic()) % period
        return subject.every(period, job, initial_delay=delay)

    return cost_of_a_run(subject, start_job, count, time.process_time_ns, period, 2 * period)
