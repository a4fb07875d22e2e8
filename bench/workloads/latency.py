"""How far from their deadlines timers run."""

import gc
import random
import statistics
import threading
import time
from collections import deque

from subjects import Subject, job

from workloads.common import long_delay


def lateness(subject: Subject) -> dict[str, float]:
    """Microseconds, for 500 timers that each arm the next on an idle loop."""
    errors: list[int] = []
    finished = threading.Event()
    deadline, origin = 0, subject.clock_origin()

    def arm() -> None:
        nonlocal deadline
        delay = random.uniform(0.001, 0.003)
        deadline = time.monotonic_ns() + round(delay * 1e9)
        timer = subject.later(delay, fired)
        if hasattr(timer, "deadline_ns"):  # it tells us the deadline that it fixed
            deadline = timer.deadline_ns + origin

    def fired() -> None:
        errors.append(time.monotonic_ns() - deadline)
        arm() if len(errors) < 500 else finished.set()

    subject.on_loop(arm)
    finished.wait()
    distances = sorted(abs(error) / 1000 for error in errors)
    early = sum(error < 0 for error in errors)
    return {"value": statistics.median(distances), "p99": distances[494], "early": early}


def pause(subject: Subject, collector: str = "on") -> float:
    """The worst lateness, in ms, of a 1 ms heartbeat as a thread arms and cancels a million."""
    import tickwell

    worst = 0

    def beat() -> None:
        nonlocal worst
        run = tickwell.current_run()
        assert run is not None and run.deadline_ns is not None
        worst = max(worst, tickwell.now_ns() - run.deadline_ns)

    if collector == "off":
        gc.disable()
    subject.every(0.001, beat)
    timers = deque(subject.later(long_delay(), job) for _ in range(1_000_000))
    while timers:
        timers.popleft().cancel()
    subject.settle()
    time.sleep(0.01)
    return worst / 1e6
