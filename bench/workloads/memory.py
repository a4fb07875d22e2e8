"""Resident bytes for each pending thing."""

import resource
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from subjects import Subject, callback, job

from workloads.common import arm_idle, in_passes, long_delay


def resident_bytes() -> int:
    if sys.platform == "linux":  # where the peak is inherited from the parent process
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def bytes_each(add: Callable[[int], None], count: int) -> float:
    add(1000)  # what is made on first use does not count
    before = resident_bytes()
    add(count)
    return (resident_bytes() - before) / count


def timers(subject: Subject) -> float:
    return bytes_each(partial(arm_idle, subject), 1_000_000)


def periodic(subject: Subject) -> float:
    def start(batch: range) -> None:
        for _ in batch:
            subject.every(300, job, initial_delay=long_delay())

    def add(count: int) -> None:
        in_passes(subject, start, range(count))
        subject.settle()

    return bytes_each(add, 200_000)


def watched(subject: Subject) -> float:
    count = 200_000
    kept: list[Any] = [None] * (count + 1000)  # made first, so that it does not count
    places = iter(range(len(kept)))

    def add(count: int) -> None:
        for _ in range(count):
            kept[next(places)] = answer = subject.new_promise()
            answer.add_done_callback(callback)

    return bytes_each(add, count)
