"""Waiting for a future: by blocking a thread, or by suspending an asyncio task."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from tickwell._futures.callbacks import Callback
from tickwell._futures.state import FutureState
from tickwell._util import native
from tickwell._util.errors import DeadlockError
from tickwell._util.states import FAILED, RUNNING, WAITER
from tickwell._util.threads import Wakeup

_running_loop: list[Callable[[], Any]] = []  # asyncio's way to find it, from the first `await`.
_GONE: Any = None


def block(future: FutureState, timeout_ns: int) -> bool:
    """The usual way to wait. A driver with its own idea of time has another."""
    if timeout_ns == 0:
        return _is_done(future)
    if future._needs_this_thread() and not _is_done(future):
        raise deadlock(future)
    wakeup = Wakeup()
    waiter = future._add(WAITER, wakeup.set)
    try:
        if not _is_done(future) and timeout_ns > 0:
            wakeup.wait(timeout_ns)
    finally:
        future._remove(waiter)
    return _is_done(future)


def deadlock(future: FutureState) -> DeadlockError:
    if future._event_loop().is_virtual():
        fix = "virtual time ignores run_on, so use add_listener(), or test on a real executor"
    else:
        fix = "use add_listener() or await, or wait from another thread"
    return DeadlockError(
        f"waiting for {future._job()!r} here would block the thread that has to finish it: {fix}"
    )


def suspend(future: Any) -> Generator[Any, None, Any]:
    """What `await future` drives. It waits on an asyncio future, which any thread may complete."""
    waiter = None
    try:
        try:
            if _ends_in_next_pass(future):
                yield  # The host has that pass queued, so we follow it in the same iteration.
            if not _is_done(future):
                waker = _TaskWaker()
                waiter = _watch(future, waker)
                if not _is_done(future):
                    yield waker.blocking_future()
        except BaseException as error:
            if isinstance(error, _asyncio().CancelledError):
                future.cancel()
            raise
        finally:
            if waiter is not None:
                _unwatch(future, waiter)
        return _outcome(future)
    finally:
        future = None  # The traceback holds this frame.


class _TaskWaker:
    __slots__ = ("_loop", "_woken")

    def __init__(self) -> None:
        if not _running_loop:
            _running_loop.append(_asyncio()._get_running_loop)
        self._loop = _running_loop[0]() or _asyncio().get_running_loop()
        self._woken = self._loop.create_future()

    def blocking_future(self) -> object:
        self._woken._asyncio_future_blocking = True  # This is how a task knows to wait for it.
        return self._woken

    def __call__(self, _: object = None) -> None:
        if self._woken.done():
            return
        if _running_loop[0]() is self._loop:
            self._woken.set_result(None)
            return
        try:
            self._loop.call_soon_threadsafe(self)
        except RuntimeError:
            pass  # Its loop has closed.


def _asyncio() -> Any:
    import asyncio  # Whoever awaits has paid for it already.

    return asyncio


# A generator's variables cannot have C types, so these reach the future's C methods for it.


def _watch(future: FutureState, waker: _TaskWaker) -> Callback:
    return future._add(WAITER, waker)


def _unwatch(future: FutureState, waiter: Callback) -> None:
    future._remove(waiter)


def _outcome(future: FutureState) -> Any:
    state = native.load(future)
    if state < FAILED:
        return native.outcome(future)
    try:
        raise _asyncio().CancelledError if state > FAILED else native.outcome(future)
    finally:
        future = _GONE  # The traceback holds this frame.


def _ends_in_next_pass(future: FutureState) -> bool:
    return future._ends_in_next_pass()


def _is_done(future: FutureState) -> bool:
    return native.load(future) < RUNNING
