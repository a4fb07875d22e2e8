"""The private protocol by which the standard library talks to a future.

`wait` and `as_completed` lock `_condition`, read `_state` (twice, and expect one answer), and
append to `_waiters`; a waiter must be told once if it saw the future unfinished, and otherwise
never. A real lock would let `wait` block a `cancel`. So "locking" only freezes the state that
this thread sees, and the waiter is kept only if that frozen state is unfinished.
"""

import concurrent.futures
from collections.abc import Callable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING, _Waiter
from functools import partial
from threading import Event, RLock, get_ident
from typing import Any

from tickwell._watchers import new_bell, ring


class View:
    """One future's `_condition`, `_state` and `_waiters`."""

    __slots__ = ("_future", "_watchers")

    def __init__(self, future: Any) -> None:
        self._future = future
        self._watchers = future._watchers()

    def acquire(self) -> None:
        self._watchers.views.setdefault(get_ident(), []).append(self._live_state())

    def release(self, *exc_info: object) -> None:
        frozen = self._watchers.views[get_ident()]  # a stack: a signal handler may wait too
        frozen.pop()
        if not frozen:
            self._watchers.views.pop(get_ident(), None)

    __enter__ = acquire
    __exit__ = release

    def state(self) -> str:
        frozen: list[str] | None = self._watchers.views.get(get_ident())
        return frozen[-1] if frozen else self._live_state()

    def _live_state(self) -> str:
        if self._future.done():
            return CANCELLED_AND_NOTIFIED if self._future.cancelled() else FINISHED
        return RUNNING if self._future.running() else PENDING

    def append(self, waiter: Any) -> None:
        if self.state() in (PENDING, RUNNING):
            _make_reentrant(waiter)
            waiters = self._watchers.waiters
            waiters[waiter] = partial(_tell, waiter)
            if self._future.done() and waiters.pop(waiter, None):
                _tell(waiter, self._future)

    def remove(self, waiter: Any) -> None:
        self._watchers.waiters.pop(waiter, None)


class _Bell:
    """In place of a waiter's `Event`. Waking resets it, so that `clear` cannot lose a ring."""

    def __init__(self) -> None:
        self._bell = new_bell()

    def set(self) -> None:
        ring(self._bell)

    def wait(self, timeout: float | None) -> bool:
        return self._bell.acquire(timeout=-1 if timeout is None else max(0, timeout))

    def clear(self) -> None:
        pass


def _make_reentrant(waiter: Any) -> None:
    """Let a signal handler or finalizer tell `waiter`, even if it interrupted the waiter's thread.

    No other thread can reach the waiter yet: it is installed with all its futures locked.
    """
    if isinstance(waiter, _Waiter) and isinstance(event := waiter.event, Event):
        vars(waiter).update(event=_Bell(), lock=RLock())
        if event.is_set():
            waiter.event.set()


def _tell(waiter: Any, future: Any) -> None:
    if future.cancelled():
        waiter.add_cancelled(future)
    elif future._error() is not None:
        waiter.add_exception(future)
    else:
        waiter.add_result(future)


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
