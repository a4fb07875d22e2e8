"""The waiters of `wait` and `as_completed`, made safe to tell from anywhere.

A standard waiter guards its results with a lock. A signal handler that ended a future could wait
for that lock forever, and Ctrl-C can leave it held. So we swap its workings for a `_Tally`.
"""

import weakref
from collections import deque
from contextlib import nullcontext
from threading import TIMEOUT_MAX
from typing import Any

from tickwell._watchers import new_bell, ring


class _Tally:
    """A waiter's `event` and `add_` methods. It has no lock, and being told twice is harmless."""

    def __init__(self, waiter: Any) -> None:
        self._waiter = weakref.proxy(waiter)  # a cycle would keep the results alive
        self._stop_on_exception = getattr(waiter, "stop_on_exception", False)
        self.needed = 1  # how many must end before the bell rings
        self._bell = new_bell()
        self._arrivals: deque[object] = deque()
        self._ended: set[int] = set()  # ids, so that a future may go once it has been yielded
        self._delivered: set[int] = set()  # only the waiting thread touches this

    def add(self, future: object) -> None:
        self._arrivals.append(future)
        self._ended.add(id(future))
        if len(self._ended) >= self.needed:
            self.set()

    def add_exception(self, future: object) -> None:
        self.add(future)
        if self._stop_on_exception:
            self.set()

    def set(self) -> None:
        ring(self._bell)

    def wait(self, timeout: float | None) -> None:
        self._bell.acquire(timeout=-1 if timeout is None else min(max(0, timeout), TIMEOUT_MAX))
        while self._arrivals:
            future = self._arrivals.popleft()
            if id(future) not in self._delivered:
                self._delivered.add(id(future))
                self._waiter.finished_futures.append(future)

    def clear(self) -> None:
        """Waking has reset the bell already, and doing so again could lose a ring."""


def unlock(waiter: Any) -> None:
    """No other thread can reach `waiter` yet: it is installed with all its futures locked."""
    if type(waiter).__module__ == "concurrent.futures._base" and not _has_tally(waiter):
        event, tally = waiter.event, _Tally(waiter)
        tally.needed = getattr(waiter, "num_pending_calls", 1)
        vars(waiter).update(
            event=tally,
            lock=nullcontext(),
            add_result=tally.add,
            add_cancelled=tally.add,
            add_exception=tally.add_exception,
        )
        # Until that line, a signal handler could tell the old workings of a standard future's end.
        tally.needed = getattr(waiter, "num_pending_calls", 1)
        if event.is_set():
            tally.set()


def _has_tally(waiter: Any) -> bool:
    return isinstance(getattr(waiter, "event", None), _Tally)


def tell(waiter: Any, future: Any) -> None:
    """A tally stays on the list, to be told again after Ctrl-C. Any other waiter is told once."""
    if not (_has_tally(waiter) or future._watchers().waiters.pop(waiter, None)):
        return
    if future.cancelled():
        waiter.add_cancelled(future)
    elif future._error() is not None:
        waiter.add_exception(future)
    else:
        waiter.add_result(future)
