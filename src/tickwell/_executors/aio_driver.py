"""Drives our loop from an asyncio loop, with one armed loop timer."""

from __future__ import annotations

import asyncio
import sys
import threading
from asyncio import _get_running_loop
from collections.abc import Iterator
from contextvars import Context
from functools import partial

from tickwell._futures.state import FutureState
from tickwell._futures.waiting import block, deadlock
from tickwell._loop.base_loop import WALL_CHECK_NS
from tickwell._loop.driver import Driver
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.coroutines import spawn
from tickwell._util import native
from tickwell._util.clock import later, system_now
from tickwell._util.states import NEVER, SHUTDOWN

_DAY_MS = 86_400_000
_LOOK_AGAIN_NS = 5 * 10**8  # A loop does not announce that it has closed.


class AsyncioDriver(Driver[EventLoop]):
    binds_thread = False

    def __init__(self, host: asyncio.AbstractEventLoop, wall_can_step: bool) -> None:
        self.spawn = partial(spawn, host)
        self._host = host
        self._wall_check_ns = WALL_CHECK_NS if wall_can_step else NEVER
        self._context = Context()  # So that the loop's handles hold nobody's variables.
        self._timer: asyncio.Handle | None = None
        self._timer_is_for = NEVER
        self._hook: object = None  # It is kept so that nothing else gets its id.
        self._last_thread = threading.get_ident() if _get_running_loop() is host else 0
        self._closed = False  # Whether somebody has acted on the host's closing.
        self._pass_wanted = False
        self._role = threading.Lock()  # It is held by the thread that stands in for a closed host.
        self._stand_in_thread = 0

    def in_loop(self, loop: EventLoop) -> bool:
        if _get_running_loop() is self._host:
            # Asking that costs a system call on Python 3.11. A loop puts a hook of its own on its
            # thread for as long as it runs there, so ours looks for that before it asks us.
            hook = sys.get_asyncgen_hooks()[0]
            if getattr(hook, "__self__", None) is self._host:
                loop.host_hook = id(hook)
                self._hook = hook
            return True
        if not self._host.is_closed():
            return False
        if not self._closed:
            self._stand_in(loop)
        loop.raise_state(SHUTDOWN)  # Another thread that stands in may not have got that far.
        return self._stand_in_thread == threading.get_ident()

    def wake(self, loop: EventLoop) -> None:
        sleep, host = loop.sleeps, self._host
        here = native.asyncgen_hook() == loop.host_hook and asyncio.current_task(host) is not None
        try:  # A signal handler runs on the loop's thread too, but in no task while that sleeps.
            soon = host.call_soon if here else host.call_soon_threadsafe
            soon(next, self._new_pass(loop), None, context=self._context)
        except RuntimeError:
            if host.is_closed():
                self._stand_in(loop)
        else:
            loop.woken_from = sleep

    def wait(self, loop: EventLoop, future: FutureState, timeout_ns: int) -> bool:
        self.in_loop(loop)
        stopped_here = self._last_thread == threading.get_ident() and not self._host.is_running()
        if stopped_here and not self._closed and timeout_ns and not future.done():
            raise deadlock(future)
        deadline = later(system_now(), timeout_ns)
        while not block(future, min(timeout_ns, _LOOK_AGAIN_NS)):
            if (timeout_ns := deadline - system_now()) <= 0:
                return False
        return True

    def _new_pass(self, loop: EventLoop, on_timer: bool = False) -> Iterator[None]:
        """The host makes the pass by calling `next` on this.

        Ctrl-C during its sleep strikes as Python is next entered. For a function that is before
        any `try`, and our only callback would be lost. A generator resumes inside its `try`.
        """
        steps = self._pass(loop, on_timer)
        next(steps)
        return steps

    def _pass(self, loop: EventLoop, on_timer: bool) -> Iterator[None]:
        try:
            yield
            if on_timer:
                self._timer = None
            self._last_thread = threading.get_ident()
            loop.run_once(True)
            self._arm(loop, loop.plan_sleep(False, self._wall_check_ns))
        except GeneratorExit:
            pass  # Its timer has been cancelled.
        except BaseException:
            self._timer_is_for = NEVER
            self.wake(loop)
            raise

    def _arm(self, loop: EventLoop, sleep_ns: int) -> None:
        if sleep_ns == 0:
            self._host.call_soon(next, self._new_pass(loop), None, context=self._context)
            return
        if sleep_ns != NEVER and self._timer is not None and self._timer_is_for == loop.wake_at:
            return
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if sleep_ns != NEVER:
            # It is rounded up: uvloop rounds to the nearest millisecond, and 0 would spin.
            seconds = min(-(-sleep_ns // 1_000_000), _DAY_MS) / 1000
            self._timer = self._host.call_later(
                seconds, next, self._new_pass(loop, on_timer=True), None, context=self._context
            )
            self._timer_is_for = loop.wake_at

    def _stand_in(self, loop: EventLoop) -> None:
        """The host has closed, so whoever needs a pass makes it, or leaves it to one who is.

        The first cancels everything. Runs that are off the loop end later, and need passes too.
        """
        self._pass_wanted = True
        while self._pass_wanted and self._role.acquire(blocking=False):
            try:
                self._stand_in_thread, self._pass_wanted = threading.get_ident(), False
                if not self._closed:
                    self._closed = True
                    loop.sleeps += 1  # The host may have dropped a wake-up.
                    loop.shutdown.request(cancel_futures=True)
                    for run in list(loop.in_flight):
                        run.on_loop_closed()
                loop.drain()
            finally:
                self._stand_in_thread = 0
                self._role.release()
