"""The private protocol by which the standard library talks to a future.

`wait` and `as_completed` lock `_condition`, read `_state` (twice, and expect one answer), and
append to `_waiters`; a waiter must be told once if it saw the future unfinished, and otherwise
never. A real lock would let `wait` block a `cancel`. So "locking" only freezes the state that
this thread sees, and the waiter is kept only if that frozen state is unfinished.
"""

import concurrent.futures
from collections.abc import Callable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from threading import get_ident
from typing import Any

from tickwell._waiters import tell, unlock


class View:
    """One future's `_condition`, `_state` and `_waiters`."""

    __slots__ = ("_future", "_watchers")

    def __init__(self, future: Any) -> None:
        self._future = future
        self._watchers = future._watchers()

    def acquire(self) -> None:
        views, me = self._watchers.views, get_ident()
        views[me] = (*views.get(me, ()), self._live_state())  # a signal handler may wait too

    def release(self, *exc_info: object) -> None:
        views, me = self._watchers.views, get_ident()
        if outer := views[me][:-1]:
            views[me] = outer
        else:
            del views[me]

    __enter__ = acquire
    __exit__ = release

    def state(self) -> str:
        frozen: tuple[str, ...] | None = self._watchers.views.get(get_ident())
        return frozen[-1] if frozen else self._live_state()

    def _live_state(self) -> str:
        if self._future.done():
            return CANCELLED_AND_NOTIFIED if self._future.cancelled() else FINISHED
        return RUNNING if self._future.running() else PENDING

    def append(self, waiter: Any) -> None:
        if self.state() in (PENDING, RUNNING):
            unlock(waiter)
            self._watchers.waiters[waiter] = tell
            if self._future.done():
                tell(waiter, self._future)

    def remove(self, waiter: Any) -> None:
        self._watchers.waiters.pop(waiter, None)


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
        error = self._error()
        return True, self.cancelled(), self._value if error is None else None, error


def safe_for_asyncio(callback: Callable[[Any], object]) -> Callable[[Any], object]:
    """Before Python 3.13, `wrap_future` hangs on a StopIteration: show it a RuntimeError."""
    if getattr(callback, "__module__", None) != "asyncio.futures":
        return callback

    def relay(future: Any) -> None:
        if isinstance(future._error(), StopIteration):
            error = RuntimeError("the job raised StopIteration, which cannot cross an await")
            error.__cause__ = future._error()
            future = concurrent.futures.Future()
            future.set_exception(error)
        callback(future)

    return relay
