"""Drives an engine from an asyncio loop, with one armed loop timer."""

import asyncio
import sys
import threading
from asyncio import _get_running_loop
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

from tickwell._codes import ASAP, NEVER
from tickwell._copies import copy_of
from tickwell._future import Future, deadlock
from tickwell._lifecycle import Lifecycle
from tickwell._time import later, now_ns

_DAY_MS = 86_400_000
_LOOK_AGAIN_NS = 5 * 10**8  # a loop does not announce that it has closed

_tasks: set[asyncio.Task[Any]] = set()  # a loop holds its tasks only weakly


class LoopGuest:
    def __init__(self, lifecycle: Lifecycle, loop: asyncio.AbstractEventLoop) -> None:
        self._lifecycle = lifecycle
        self._engine = lifecycle.engine
        self._loop = loop
        self._context = Context()  # so that the loop's handles hold nobody's variables
        self._handle: asyncio.Handle | None = None
        self._last_thread = threading.get_ident() if _get_running_loop() is loop else 0
        self._burial = threading.Lock()  # held by the thread that found the loop closed
        self._undertaker = 0

    def in_loop(self) -> bool:
        if _get_running_loop() is self._loop:
            # That costs a system call on Python 3.11. A loop puts a hook of its own on its
            # thread for as long as it runs there, which lets the engine tell without asking.
            hook = sys.get_asyncgen_hooks().firstiter
            if getattr(hook, "__self__", None) is self._loop:
                self._engine.host_mark[:] = [hook]
            return True
        if self._loop.is_closed() and self._burial.acquire(blocking=False):
            self._bury()
        elif self._burial.locked():
            self._lifecycle.refuse()  # the other thread may not have got that far
        return self._undertaker == threading.get_ident()

    def wake(self) -> None:
        sleep = self._engine.sleeps
        try:
            self._loop.call_soon_threadsafe(self._turn, context=self._context)
        except RuntimeError:
            self.in_loop()  # it has closed
        self._engine.woken_from = sleep

    def spawn(self, coroutine: Coroutine[Any, Any, Any], context: Context) -> asyncio.Task[Any]:
        task = self._loop.create_task(coroutine, context=context)
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        return task

    def wait(self, future: Future[Any], timeout_ns: int) -> bool:
        self.in_loop()
        stopped_here = self._last_thread == threading.get_ident() and not self._loop.is_running()
        if stopped_here and timeout_ns and not future.done():
            raise deadlock(future)
        deadline = later(now_ns(), timeout_ns)
        while not future._block(min(timeout_ns, _LOOK_AGAIN_NS)):
            timeout_ns = deadline - now_ns()
            if timeout_ns <= 0:
                return False
        return True

    def _turn(self) -> None:
        self._last_thread = threading.get_ident()
        if self._handle is not None:
            self._handle.cancel()
        try:
            self._engine.wake_at = ASAP
            self._lifecycle.turn(now_ns())
        finally:
            self._handle = self._arm(self._engine.plan_sleep())

    def _arm(self, deadline: int) -> asyncio.Handle | None:
        if deadline == NEVER or self._engine.terminated:
            return None
        # Rounded up: uvloop rounds to the nearest millisecond, and a remainder of 0 would spin.
        milliseconds = min(-((now_ns() - deadline) // 1_000_000), _DAY_MS)
        if milliseconds <= 0:
            return self._loop.call_soon(self._turn, context=self._context)
        return self._loop.call_later(milliseconds / 1000, self._turn, context=self._context)

    def _bury(self) -> None:
        """The loop has closed: stand in for it, cancel everything, and terminate."""
        dispatch = self._engine.dispatch
        try:
            self._undertaker = threading.get_ident()
            self._lifecycle.shutdown(cancel_futures=True)
            for job, flight in copy_of(dispatch.flights).items():
                _tasks.discard(flight.remote)
                dispatch.abort(job)
            self._lifecycle.drain()
        finally:
            self._undertaker = 0
