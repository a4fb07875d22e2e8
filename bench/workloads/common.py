"""What the workloads share: the stopwatch, the rule about passes, and idle timers."""

import gc
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from subjects import Subject, job

OPERATIONS = 100_000
PER_PASS = 1000  # uvloop closes handles only between passes, so a longer one is unfair to it


def long_delay() -> float:
    return random.uniform(300, 330)


def long_delays(count: int) -> list[float]:
    return [long_delay() for _ in range(count)]


def timed(work: Callable[[], object], operations: int, settle: Callable[[], None] = job) -> float:
    gc.collect()
    start = time.perf_counter_ns()
    work()
    settle()
    return (time.perf_counter_ns() - start) / operations


def in_passes(
    subject: Subject, step: Callable[[Any], object], items: Sequence[Any], size: int = PER_PASS
) -> None:
    """Call `step` on the loop with `size` of the items at a time, with a pass after each call."""
    finished: Future[None] = Future()
    soon, count = subject.soon, len(items)

    def take(start: int) -> None:
        end = start + size
        try:
            step(items[start:end])
        except Exception as error:
            finished.set_exception(error)
        else:
            soon(take, end) if end < count else finished.set_result(None)

    subject.post(take, 0)
    finished.result()


def arm_idle(subject: Subject, count: int) -> None:
    def arm(batch: range) -> None:
        for _ in batch:
            subject.later(long_delay(), job)

    in_passes(subject, arm, range(count))
    subject.settle()


def arm_timeouts(subject: Subject, count: int) -> list[Any]:
    timeouts: list[Any] = []

    def arm(delays: list[float]) -> None:
        timeouts.extend(subject.later(delay, job) for delay in delays)

    in_passes(subject, arm, long_delays(count))
    return timeouts
