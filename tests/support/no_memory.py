"""Makes each allocation of a loop's work fail in turn. It needs a process to itself."""

import _testcapi
import concurrent.futures as cf
import faulthandler
import itertools
import logging
import sys
import time
from contextvars import Context

from support.faults import TICK, ByHand, Faults, accepted, every_kind_of_job


class Inline(cf.Executor):
    """Its futures need no memory of their own, so that what fails is always our code."""

    def submit(self, fn):
        return Finished(fn)


class Finished:
    def __init__(self, fn):
        self.value = self.error = None
        try:
            self.value = fn()
        except Exception as error:
            self.error = error

    def add_done_callback(self, fn):
        fn(self)

    def cancelled(self):
        return False

    def exception(self):
        return self.error

    def result(self):
        return self.value


def attempt(kind, first, count):
    """Fail `count` allocations from number `first`. Returns whether there were that many."""
    host = ByHand(Faults())
    executor, clock = host.executor, host.clock
    beat = executor.schedule_at_fixed_rate(TICK, int)
    futures = accepted([list(every_kind_of_job(executor, host.faults, Inline()))[kind]])
    instants = iter([step * 10**6 for step in range(1, 6)])
    reached = False
    _testcapi.set_nomemory(first, first + count)
    try:
        for clock.now in instants:
            try:
                executor.run_due()
                executor.timeout()
            except MemoryError:  # The call itself needs memory.
                pass
        for _ in itertools.repeat(None, first + count):
            bytes(64)  # This fails if the work was over before the last of the failures.
        reached = True
    except MemoryError:
        pass
    finally:
        _testcapi.remove_mem_hooks()
    host.recover(beat, futures)
    return reached


def main():
    step, count = map(int, sys.argv[1:])
    faulthandler.enable()
    logging.disable()
    sys.unraisablehook = time.sleep = type  # Memory comes back by count, and not with time.
    kinds = len(list(every_kind_of_job(None, Faults(), None)))
    points = 0
    for kind in range(kinds):
        for first in itertools.count(kind % step, step):
            try:  # Python 3.11 itself crashes if it has no memory to set a context variable.
                if not Context().run(attempt, kind, first, count):
                    break
            except AssertionError as error:
                raise AssertionError(f"job {kind}, allocation {first}") from error
            points += 1
    print(points)
