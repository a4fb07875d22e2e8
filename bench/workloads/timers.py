"""One-shot timers: armed, cancelled, moved and fired."""

import random
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from subjects import Subject, Tickwell, job

from workloads.common import (
    OPERATIONS,
    PER_PASS,
    arm_idle,
    arm_timeouts,
    in_passes,
    long_delays,
    timed,
)

IDLE = 100_000
TIMEOUTS = 1000


def replace_oldest(later: Callable[..., Any], timeouts: deque[Any], delays: list[float]) -> None:
    for delay in delays:
        timeouts.popleft().cancel()
        timeouts.append(later(delay, job))


def churn(subject: Subject, idle: int = IDLE, per_pass: int = PER_PASS) -> float:
    arm_idle(subject, idle)
    step = partial(replace_oldest, subject.later, deque(arm_timeouts(subject, TIMEOUTS)))
    work = partial(in_passes, subject, step, long_delays(OPERATIONS), per_pass)
    return timed(work, OPERATIONS, subject.settle)


def churn_in_passes(subject: Subject) -> float:
    return churn(subject, per_pass=10)


def churn_from_threads(subject: Subject, threads: int = 1) -> float:
    """The threads share the work, so perfect scaling halves the cost with two."""
    arm_idle(subject, IDLE)
    later = subject.later_from_thread
    timeouts = [
        deque(later(delay, job) for delay in long_delays(TIMEOUTS // threads))
        for _ in range(threads)
    ]
    delays = [long_delays(OPERATIONS // threads) for _ in range(threads)]
    subject.settle()

    def work() -> None:
        with ThreadPoolExecutor(threads) as callers:
            list(callers.map(partial(replace_oldest, later), timeouts, delays))

    return timed(work, OPERATIONS, subject.settle)


def fire(subject: Subject, idle: int = 0) -> float:
    arm_idle(subject, idle)
    longest = 0.003
    delays = [random.uniform(0, longest) for _ in range(OPERATIONS)]
    later, finished = subject.later, threading.Event()

    def arm(batch: list[float]) -> None:
        for delay in batch:
            later(delay, job)

    def work() -> None:
        in_passes(subject, arm, delays)
        subject.post(later, longest, finished.set)
        finished.wait()

    return timed(work, OPERATIONS, subject.settle)


def reset(subject: Subject) -> float:
    later, timeouts = subject.later, arm_timeouts(subject, 10_000)
    picks = [(random.randrange(len(timeouts)), delay) for delay in long_delays(OPERATIONS)]

    def move(batch: list[tuple[int, float]]) -> None:
        for i, delay in batch:
            timeouts[i].reschedule(delay)

    def rearm(batch: list[tuple[int, float]]) -> None:
        for i, delay in batch:
            timeouts[i].cancel()
            timeouts[i] = later(delay, job)

    step = move if hasattr(timeouts[0], "reschedule") else rearm
    return timed(partial(in_passes, subject, step, picks), OPERATIONS, subject.settle)


def churn_on_members(subject: Subject) -> float:
    """Each member of a group churns its share, so perfect scaling halves the cost with two."""
    executors = list(subject.executor) if subject.variant == "group" else [subject.executor]
    shares = []
    for member in map(Tickwell, executors):
        step = partial(replace_oldest, member.later, deque(arm_timeouts(member, TIMEOUTS)))
        shares.append(
            partial(in_passes, member, step, long_delays(4 * OPERATIONS // len(executors)))
        )

    def work() -> None:
        with ThreadPoolExecutor(len(shares)) as callers:
            list(callers.map(lambda share: share(), shares))

    return timed(work, 4 * OPERATIONS)
