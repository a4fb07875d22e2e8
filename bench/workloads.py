"""One measurement of one subject, in this process: `workloads.py SUBJECT WORKLOAD [N]`.

It prints a JSON object whose "value" is the cost. The collector stays on, jobs are empty, and
the clock stops only when the loop has dealt with everything.
"""

import gc
import json
import os
import random
import resource
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from subjects import Subject, job, make

OPERATIONS = 100_000
Result = dict[str, float]


def timed(subject: Subject, work: Callable[[], object], operations: int) -> Result:
    gc.collect()
    start = time.perf_counter_ns()
    work()
    subject.settle()
    return {"value": (time.perf_counter_ns() - start) / operations}


def arm_idle(subject: Subject, count: int) -> None:
    def arm() -> None:
        for _ in range(count):
            subject.later(random.uniform(300, 330), job)

    subject.on_loop(arm)
    subject.settle()


def churn_with(later: Callable[..., Any], timeouts: deque[Any], operations: int) -> None:
    for _ in range(operations):
        timeouts.popleft().cancel()
        timeouts.append(later(30, job))


def churn(subject: Subject, idle: int = 100_000) -> Result:
    arm_idle(subject, idle)
    timeouts = subject.on_loop(lambda: deque(subject.later(30, job) for _ in range(1000)))
    work = partial(churn_with, subject.later, timeouts, OPERATIONS)
    return timed(subject, lambda: subject.on_loop(work), OPERATIONS)


def churn_thread(subject: Subject) -> Result:
    idle, operations = (1000, 2000) if subject.slow else (100_000, OPERATIONS)
    arm_idle(subject, idle)
    timeouts = deque(subject.later_from_thread(30, job) for _ in range(1000))
    work = partial(churn_with, subject.later_from_thread, timeouts, operations)
    return timed(subject, work, operations)


def churn_in_passes(subject: Subject) -> Result:
    """As `churn`, but the loop makes a pass after every ten operations, as a server's would."""
    arm_idle(subject, 100_000)
    timeouts = subject.on_loop(lambda: deque(subject.later(30, job) for _ in range(1000)))
    finished: Future[None] = Future()

    def step(left: int) -> None:
        churn_with(subject.later, timeouts, 10)
        subject.soon(step, left - 10) if left > 10 else finished.set_result(None)

    return timed(
        subject, lambda: (subject.on_loop(step, OPERATIONS), finished.result()), OPERATIONS
    )


def fire(subject: Subject, idle: int = 0) -> Result:
    arm_idle(subject, idle)
    delays = [random.uniform(0, 0.003) for _ in range(OPERATIONS)]
    finished = threading.Event()

    def arm() -> None:
        later = subject.later
        for delay in delays:
            later(delay, job)
        later(0.004, finished.set)

    return timed(subject, lambda: (subject.on_loop(arm), finished.wait()), OPERATIONS)


def reset(subject: Subject) -> Result:
    timeouts = subject.on_loop(lambda: [subject.later(30, job) for _ in range(10_000)])
    picks = [random.randrange(10_000) for _ in range(OPERATIONS)]

    def move() -> None:
        for i in picks:
            timeouts[i].reschedule(30)

    def rearm() -> None:
        later = subject.later
        for i in picks:
            timeouts[i].cancel()
            timeouts[i] = later(30, job)

    work = move if hasattr(timeouts[0], "reschedule") else rearm
    return timed(subject, lambda: subject.on_loop(work), OPERATIONS)


def submit(subject: Subject) -> Result:
    futures: list[Any] = []

    def work() -> None:
        send = subject.executor.submit
        futures.extend([send(job) for _ in range(OPERATIONS)])
        futures[-1].result()
        wait(futures[-8:])  # with several workers, the last need not end last

    result = timed(subject, work, OPERATIONS)
    assert all(future.exception() is None for future in futures)
    return result


def resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def memory(subject: Subject) -> Result:
    arm_idle(subject, 1000)
    before = resident_bytes()
    arm_idle(subject, 1_000_000)
    return {"value": (resident_bytes() - before) / 1_000_000}


def lateness(subject: Subject) -> Result:
    errors: list[int] = []
    finished = threading.Event()

    def arm() -> None:
        delay = random.uniform(0.001, 0.003)
        deadline[0] = time.monotonic_ns() + round(delay * 1e9)
        timer = subject.later(delay, fired)
        if hasattr(timer, "deadline_ns"):  # it tells us the deadline that it fixed
            deadline[0] = timer.deadline_ns + origin

    def fired() -> None:
        errors.append(time.monotonic_ns() - deadline[0])
        arm() if len(errors) < 500 else finished.set()

    deadline, origin = [0], subject.clock_origin()
    subject.on_loop(arm)
    finished.wait()
    distances = sorted(abs(error) / 1000 for error in errors)
    early = sum(error < 0 for error in errors)
    return {"value": statistics.median(distances), "p99": distances[494], "early": early}


def calendar_idle(subject: Subject, jobs: int) -> Result:
    """CPU microseconds that the loop thread uses in 21 s, which is two checks of the wall clock."""
    for i in range(jobs):
        subject.executor.schedule_cron(f"{i % 60} {i % 24} 29 2 *", job, tz="UTC")
    subject.settle()
    before = subject.on_loop(time.thread_time_ns)
    time.sleep(21)
    return {"value": (subject.on_loop(time.thread_time_ns) - before) / 1000}


def pause(subject: Subject, collector: int) -> Result:
    """The worst lateness, in ms, of a 1 ms heartbeat as a thread arms and cancels a million."""
    import tickwell

    worst = 0

    def beat() -> None:
        nonlocal worst
        run = tickwell.current_run()
        assert run is not None and run.deadline_ns is not None
        worst = max(worst, tickwell.now_ns() - run.deadline_ns)

    if not collector:
        gc.disable()
    subject.executor.schedule_at_fixed_rate(0.001, beat)
    timers = deque(subject.later(random.uniform(300, 330), job) for _ in range(1_000_000))
    while timers:
        timers.popleft().cancel()
    subject.settle()
    time.sleep(0.01)
    return {"value": worst / 1e6}


if __name__ == "__main__":
    random.seed(1)
    name, workload, *numbers = sys.argv[1:]
    print(json.dumps(globals()[workload](make(name), *map(int, numbers))), flush=True)
    os._exit(0)  # tearing down a million timers is not part of the work
