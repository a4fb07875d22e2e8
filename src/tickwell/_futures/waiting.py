"""Waiting for a future: by blocking a thread, or by suspending an asyncio task."""

from __future__ import annotations

import sys
from collections.abc import Generator
from importlib import import_module
from typing import Any

from tickwell._futures.callbacks import Callback
from tickwell._futures.state import FutureState
from tickwell._util import clock, native
from tickwell._util.errors import DeadlockError
from tickwell._util.states import FAILED, RUNNING, WAITER
from tickwell._util.threads import Wakeup


def block(future: FutureState, timeout_ns: int) -> bool:
    """The usual way to wait. A driver with its own idea of time has another."""
    if timeout_ns == 0:
        return _is_done(future)
    if future._needs_this_thread() and not _is_done(future):  # type: ignore[attr-defined]
        raise deadlock(future)
    wakeup, deadline = Wakeup(), clock.later(clock.system_now(), timeout_ns)
    waiter = future._add(WAITER, wakeup.set)
    try:
        while not _is_done(future) and timeout_ns > 0 and not wakeup.wait(timeout_ns):
            timeout_ns = deadline - clock.system_now()
    finally:
        future._remove(waiter)
    return _is_done(future)


def deadlock(future: FutureState) -> DeadlockError:
    if future._owner.loop.inline:
        fix = "virtual time ignores run_on, so use add_listener(), or test on a real executor"
    else:
        fix = "use add_listener() or await, or wait from another thread"
    return DeadlockError(
        f"waiting for {future._job()!r} here would block the thread that has to finish it: {fix}"
    )


def suspend(future: Any) -> Generator[Any, None, Any]:
    asyncio = sys.modules.get("asyncio") or import_module("asyncio")
    try:
        if not _is_done(future):
            waker = TaskWaker(asyncio)
            waiter = _watch(future, waker)
            try:
                if not _is_done(future):
                    yield from waker.woken
            except asyncio.CancelledError:
                future.cancel()
                raise
            finally:
                _unwatch(future, waiter)
        if _is_cancelled(future):
            raise asyncio.CancelledError
        return future.result()
    finally:
        future = None  # The traceback holds this frame.


class TaskWaker:
    """Resumes the task that awaits `woken`, from any thread."""

    __slots__ = ("_loop", "_running_loop", "woken")

    def __init__(self, asyncio: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._running_loop = asyncio._get_running_loop
        self.woken = self._loop.create_future()

    def __call__(self, _: object = None) -> None:
        if self.woken.done():
            return
        if self._running_loop() is self._loop:
            self.woken.set_result(None)
            return
        try:
            self._loop.call_soon_threadsafe(self)
        except RuntimeError:
            pass  # Its loop has closed.


# A generator's variables cannot have C types, so these reach the future's C methods for it.


def _watch(future: FutureState, waker: TaskWaker) -> Callback:
    return future._add(WAITER, waker)


def _unwatch(future: FutureState, waiter: Callback) -> None:
    future._remove(waiter)


def _is_cancelled(future: FutureState) -> bool:
    return bool(FAILED < native.load(future) < RUNNING)


def _is_done(future: FutureState) -> bool:
    return bool(native.load(future) < RUNNING)
