"""Has an asyncio loop make our passes: soon, or on its one armed timer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextvars import Context

from tickwell._loop.event_loop import EventLoop
from tickwell._util import native
from tickwell._util.states import NEVER

_DAY_MS = 86_400_000
_current_task, _next = asyncio.current_task, next  # Compiled, these are C variables.


class HostPasses:
    def __init__(
        self,
        host: asyncio.AbstractEventLoop,
        wall_check_ns: int,
        on_closed: Callable[[EventLoop], None],
    ) -> None:
        self.thread = 0  # The one that made the latest pass.
        self._host = host
        self._call_soon = host.call_soon
        self._wall_check_ns = wall_check_ns
        self._on_closed = on_closed
        self._context = Context()  # So that the loop's handles hold nobody's variables.
        self._timer: asyncio.Handle | None = None
        self._timer_is_for = NEVER
        self._soon: Iterator[None] | None = None
        self._on_timer: Iterator[None] | None = None

    def wake(self, loop: EventLoop) -> None:
        sleep, host = loop.sleeps, self._host
        if self._soon is None:
            self._soon = self._new_passes(loop, False)
        try:  # A signal handler runs on the loop's thread too, but in no task while that sleeps.
            if native.asyncgen_hook() == loop.host_hook and _current_task(host) is not None:
                self._call_soon(_next, self._soon, None, context=self._context)
            else:
                host.call_soon_threadsafe(_next, self._soon, None, context=self._context)
        except RuntimeError:
            if host.is_closed():
                self._on_closed(loop)
        else:
            loop.woken_from = sleep

    def _new_passes(self, loop: EventLoop, on_timer: bool) -> Iterator[None]:
        """The host makes a pass each time that it calls `next` on this.

        Ctrl-C during its sleep strikes as Python is next entered. For a function that is before
        any `try`, and our only callback would be lost. A generator resumes inside its `try`.
        """
        passes = self._passes(loop, on_timer)
        next(passes)
        return passes

    def _passes(self, loop: EventLoop, on_timer: bool) -> Iterator[None]:
        try:
            while True:
                yield
                self._make_pass(loop, on_timer)
        except GeneratorExit:
            pass
        except BaseException:
            self._soon = self._on_timer = None
            self._timer_is_for = NEVER
            self.wake(loop)
            raise

    def _make_pass(self, loop: EventLoop, on_timer: bool) -> None:
        if on_timer:
            self._timer = None
        self.thread = native.thread_id()
        loop.run_once(True)
        sleep_ns = loop.plan_sleep(False, self._wall_check_ns)
        if sleep_ns == 0:
            if self._soon is None:
                self._soon = self._new_passes(loop, False)
            self._call_soon(_next, self._soon, None, context=self._context)
        elif sleep_ns == NEVER or self._timer is None or self._timer_is_for != loop.wake_at:
            self._arm(loop, sleep_ns)

    def _arm(self, loop: EventLoop, sleep_ns: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if sleep_ns == NEVER:
            return
        if self._on_timer is None:
            self._on_timer = self._new_passes(loop, True)
        # It is rounded up: uvloop rounds to the nearest millisecond, and 0 would spin.
        seconds = min((sleep_ns - 1) // 1_000_000 + 1, _DAY_MS) / 1000
        self._timer = self._host.call_later(
            seconds, _next, self._on_timer, None, context=self._context
        )
        self._timer_is_for = loop.wake_at
