"""The private protocol by which the standard library talks to a future.

`wait` and `as_completed` lock `_condition`, read `_state` (twice, and expect one answer), and
append to `_waiters`; a waiter must be told once if it saw the future unfinished, and otherwise
never. A real lock would let `wait` block a `cancel`. So "locking" only freezes the state that
this thread sees, and the waiter is kept only if that frozen state is unfinished.

A standard waiter also guards its results with a lock. A signal handler that ended a future could
wait for that forever, and Ctrl-C can leave it held. So we swap its workings for lock-free ones.
"""

import concurrent.futures
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from contextlib import nullcontext
from functools import partial
from typing import Any

from tickwell._util.states import CALLBACK, NEVER, WAITER
from tickwell._util.threads import Wakeup


class View:
    """One future's `_condition`, `_state` and `_waiters`."""

    __slots__ = ("_future", "_views")

    def __init__(self, future: Any) -> None:
        self._future = future
        self._views: dict[int, tuple[str, ...]] = future._views()

    def acquire(self) -> None:
        views, me = self._views, threading.get_ident()
        views[me] = (*views.get(me, ()), self._live_state())  # A signal handler may wait too.

    def release(self, *exc_info: object) -> None:
        views, me = self._views, threading.get_ident()
        if outer := views[me][:-1]:
            views[me] = outer
        else:
            del views[me]

    __enter__ = acquire
    __exit__ = release

    def state(self) -> str:
        frozen = self._views.get(threading.get_ident())
        return frozen[-1] if frozen else self._live_state()

    def _live_state(self) -> str:
        if self._future.done():
            return CANCELLED_AND_NOTIFIED if self._future.cancelled() else FINISHED
        return RUNNING if self._future.running() else PENDING

    def append(self, waiter: Any) -> None:
        if self.state() in (PENDING, RUNNING):
            future, tell = self._future, partial(_tell, waiter)
            kind = WAITER if _unlock(waiter) else CALLBACK  # Any other is told only once.
            callback = future._watch(kind, tell)
            vars(waiter).setdefault("tickwell", {})[id(future)] = callback
            if future.done() and (kind == WAITER or future._unwatch(callback)):
                tell(future)

    def remove(self, waiter: Any) -> None:
        if callback := vars(waiter).get("tickwell", {}).pop(id(self._future), None):
            self._future._unwatch(callback)


class Standard:
    """The private attributes of `concurrent.futures.Future`."""

    __slots__ = ()

    _condition: Any = property(View)
    _waiters: Any = property(View)
    _state: Any = property(lambda future: View(future).state())

    def _get_snapshot(self: Any) -> tuple[bool, bool, Any, BaseException | None]:
        """How asyncio reads a future, from Python 3.15."""
        if not self.done():
            return False, False, None, None
        if self.cancelled():
            return True, True, None, None
        error = self._error()
        return True, False, self.result() if error is None else None, error


class LockFreeWaiter:
    """A waiter's `event` and `add_` methods. Being told twice is harmless."""

    def __init__(self, waiter: Any) -> None:
        self._waiter = weakref.proxy(waiter)  # A cycle would keep the results alive.
        self._stop_on_exception = getattr(waiter, "stop_on_exception", False)
        self.needed = getattr(waiter, "num_pending_calls", 1)
        self._wakeup = Wakeup()
        self._arrivals: deque[object] = deque()
        self._ended: set[int] = set()  # Ids, so that a future may go once it has been yielded.
        self._delivered: set[int] = set()  # Only the waiting thread touches this.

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
        self._wakeup.set()

    def wait(self, timeout: float | None) -> None:
        self._wakeup.wait(NEVER if timeout is None else int(min(max(timeout, 0), 1e9) * 1e9))
        while self._arrivals:
            future = self._arrivals.popleft()
            if id(future) not in self._delivered:
                self._delivered.add(id(future))
                self._waiter.finished_futures.append(future)

    def clear(self) -> None:
        """Waking has cleared it already, and doing so again could lose a wake-up."""


def _unlock(waiter: Any) -> bool:
    """No other thread can reach `waiter` yet: it is installed with all its futures locked."""
    if type(waiter).__module__ != "concurrent.futures._base":
        return False
    if not isinstance(event := waiter.event, LockFreeWaiter):
        ours = LockFreeWaiter(waiter)
        vars(waiter).update(
            event=ours,
            lock=nullcontext(),
            add_result=ours.add,
            add_cancelled=ours.add,
            add_exception=ours.add_exception,
        )
        # Until that line, a signal handler could tell the old workings of a standard future's end.
        ours.needed = getattr(waiter, "num_pending_calls", 1)
        if event.is_set():
            ours.set()
    return True


def _tell(waiter: Any, future: Any) -> None:
    if future.cancelled():
        waiter.add_cancelled(future)
    elif future._error() is not None:
        waiter.add_exception(future)
    else:
        waiter.add_result(future)


def safe_for_asyncio(callback: Callable[[Any], object]) -> Callable[[Any], object]:
    """Before Python 3.13, `wrap_future` hangs on a StopIteration: show it a RuntimeError."""

    def relay(future: Any) -> None:
        if isinstance(future._error(), StopIteration):
            error = RuntimeError("the job raised StopIteration, which cannot cross an await")
            error.__cause__ = future._error()
            future = concurrent.futures.Future()
            future.set_exception(error)
        callback(future)

    return relay
