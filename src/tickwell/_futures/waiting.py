"""Waiting for a future: by blocking a thread, or by suspending an asyncio task."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NoReturn, cast

from tickwell._futures.callbacks import Callback
from tickwell._futures.state import FutureState
from tickwell._futures.stdlib import CANNOT_CROSS
from tickwell._util import native
from tickwell._util.errors import DeadlockError
from tickwell._util.states import FAILED, RUNNING, WAITER
from tickwell._util.threads import Wakeup

_modules = sys.modules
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


def suspend(future: FutureState) -> Awaiter:
    """What `await future` drives."""
    awaiter: Awaiter = Awaiter.__new__(Awaiter)
    awaiter._future = future
    awaiter._waiter = awaiter._woken = None
    return awaiter


class Awaiter:
    """It suspends a task on an asyncio future, which any thread may then have completed."""

    __slots__ = ("_future", "_waiter", "_woken")

    if TYPE_CHECKING:
        _future: FutureState
        _waiter: Callback | None
        _woken: Any

    def __iter__(self) -> Awaiter:
        return self

    def __next__(self) -> object:
        return self._step()

    def send(self, value: object) -> object:
        return self._step()

    def _step(self) -> object:
        if self._woken is None and not _is_done(self._future):
            self._woken = _asyncio().get_running_loop().create_future()
            self._waiter = self._future._add(WAITER, _TaskWaker(self._woken))
        state = native.load(self._future)
        if state >= RUNNING:
            self._woken._asyncio_future_blocking = True  # This is how a task knows to wait for it.
            return self._woken
        self.close()
        if state > FAILED:
            raise _asyncio().CancelledError
        outcome, self._future = native.outcome(self._future), _GONE  # A traceback may hold us.
        if state != FAILED:
            raise StopIteration(outcome)
        try:
            if isinstance(outcome, StopIteration):
                raise RuntimeError(CANNOT_CROSS) from outcome
            raise outcome
        finally:
            outcome = None

    def throw(self, error: Any, value: Any = None, traceback: object = None) -> NoReturn:
        self.close()
        error = error if value is None else value
        if isinstance(error, _asyncio().CancelledError):
            cast(Any, self._future).cancel()
        try:
            raise error
        finally:
            error = value = None

    def close(self) -> None:
        if self._waiter is not None:
            self._future._remove(self._waiter)
            self._waiter = None


class _TaskWaker:
    __slots__ = ("_woken",)

    def __init__(self, woken: Any) -> None:
        self._woken = woken

    def __call__(self, _: object = None) -> None:
        woken = self._woken
        if woken.done():
            return
        if _asyncio()._get_running_loop() is woken._loop:
            woken.set_result(None)
            return
        try:
            woken._loop.call_soon_threadsafe(self)
        except RuntimeError:
            pass  # Its loop has closed.


def _asyncio() -> Any:
    return _modules.get("asyncio") or __import__("asyncio")


def _is_done(future: FutureState) -> bool:
    return native.load(future) < RUNNING
