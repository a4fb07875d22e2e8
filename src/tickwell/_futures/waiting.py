"""Waiting for a future: by blocking a thread, or by suspending an asyncio task."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from tickwell._futures.state import FutureState
from tickwell._util import clock, native
from tickwell._util.errors import DeadlockError
from tickwell._util.states import RUNNING, WAITER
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
    return DeadlockError(
        f"waiting for {future._job()!r} here would block the thread that has to finish it: "
        "use add_listener() or await, or wait from another thread"
    )


def suspend(future: Any) -> Generator[Any, None, Any]:
    import asyncio

    try:
        if not future.done():
            waker = TaskWaker(asyncio)
            waiter = future._watch(WAITER, waker)
            try:
                if not future.done():
                    yield from waker.woken
            except asyncio.CancelledError:
                future.cancel()
                raise
            finally:
                future._unwatch(waiter)
        if future.cancelled():
            raise asyncio.CancelledError
        return future.result()
    finally:
        future = None  # The traceback holds this frame.


class TaskWaker:
    """Resumes the task that awaits `woken`, from any thread."""

    __slots__ = ("_running_loop", "woken")

    def __init__(self, asyncio: Any) -> None:
        self.woken = asyncio.get_running_loop().create_future()
        self._running_loop = asyncio._get_running_loop

    def __call__(self, _: object = None) -> None:
        woken = self.woken
        if woken.done():
            return
        if self._running_loop() is woken.get_loop():
            woken.set_result(None)
            return
        try:
            woken.get_loop().call_soon_threadsafe(self)
        except RuntimeError:
            pass  # Its loop has closed.


def _is_done(future: FutureState) -> bool:
    return bool(native.load(future) < RUNNING)
