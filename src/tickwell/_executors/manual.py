"""The executor for a loop of your own."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable

from tickwell._executors.base import BaseExecutor
from tickwell._futures.state import FutureState
from tickwell._futures.waiting import block
from tickwell._jobs.run import Observer
from tickwell._loop.base_loop import WALL_CHECK_NS
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._loop.event_loop import EventLoop
from tickwell._loop.termination import Termination
from tickwell._util.cell import Cell
from tickwell._util.checks import checked_flag, not_callable
from tickwell._util.clock import later, system_now
from tickwell._util.durations import Clock, Duration
from tickwell._util.errors import call_each
from tickwell._util.public import public
from tickwell._util.states import NEVER, SHUTDOWN

_LONGEST_TIMEOUT_NS = 24 * 86_400 * 10**9  # poll and epoll take 2**31 milliseconds at most.
_LOOK_AGAIN_NS = 10**8


class _ThreadLife:
    """Only a thread's locals refer to it, so it goes when the thread ends."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = weakref.ref(loop)
        self._thread = threading.get_ident()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        loop = None if is_finalizing() else self._loop()
        if loop is not None and isinstance(loop.driver, ManualDriver):
            loop.driver.vacate(loop, self._thread)


class ManualDriver(Driver[EventLoop]):
    """The loop thread is the first to ask, until it ends."""

    def __init__(self, wakeup: Callable[[], object] | None) -> None:
        self._wakeups = [] if wakeup is None else [wakeup]
        self._owner_thread = Cell(0)
        self._locals = threading.local()
        self._was_driven = False

    def wake(self, loop: EventLoop) -> None:
        call_each("wakeup", self._wakeups)

    def take(self, loop: EventLoop) -> bool:
        """Become the loop thread, unless another is. Returns whether this thread is."""
        if loop.in_loop():
            return True
        me = threading.get_ident()
        if self._owner_thread.swap(0, me) or self._owner_thread.get() == me:
            if not hasattr(self._locals, "life"):
                self._locals.life = _ThreadLife(loop)
            self._was_driven = True
            loop.bind_thread(me)
        return loop.in_loop()

    def require(self, loop: EventLoop, method: str) -> None:
        if not self.take(loop):
            raise RuntimeError(
                f"{method}() belongs to the thread that first drove this executor: "
                "from other threads, use execute() or schedule()"
            )

    def vacate(self, loop: EventLoop, thread: int) -> None:
        if self._owner_thread.get() == thread:
            loop.bind_thread(0)
            self._owner_thread.swap(thread, 0)

    def wind_down(self, loop: EventLoop, cancel_futures: bool) -> None:
        """On the loop thread: run what is due, cancel the rest, and terminate if we can."""
        loop.shutdown.request(cancel_futures)
        loop.run_once(False)
        loop.shutdown.request_without_timers()
        loop.drain()

    def wait(self, loop: EventLoop, future: FutureState, timeout_ns: int) -> bool:
        """The loop thread may end while we wait for termination, and leave the rest to us."""
        if not isinstance(future, Termination):
            return block(future, timeout_ns)
        deadline = later(system_now(), timeout_ns)
        while not block(future, min(timeout_ns, _LOOK_AGAIN_NS)):
            ended = self._was_driven and not self._owner_thread.get()
            if ended and loop.state() >= SHUTDOWN and self.take(loop):
                self.wind_down(loop, cancel_futures=False)
                del self._locals.life  # It is only on loan, so that we may go on waiting.
            if (timeout_ns := deadline - system_now()) <= 0:
                return future.done()
        return True

    def after_fork(self, loop: EventLoop) -> None:
        if not loop.in_loop():  # That thread did not come with us.
            self.vacate(loop, self._owner_thread.get())

    def after_termination(self) -> None:
        self._wakeups = []


@public()
class ManualExecutor(BaseExecutor):
    """Has no thread: your loop sleeps for `timeout()` and then calls `run_due()`.

    `wakeup()` is called, on the caller's thread, when a call makes work due sooner than
    `timeout()` last said. The other options are those of `ScheduledExecutor`.
    """

    def __init__(
        self,
        *,
        clock: Clock | None = None,
        wakeup: Callable[[], object] | None = None,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        if wakeup is not None and not callable(wakeup):
            raise not_callable(wakeup, "wakeup=fn")
        self._driver = ManualDriver(wakeup)
        super().__init__(
            clock, self._driver, None, LoopOptions(error_handler, max_pending, slow_job)
        )

    def run_due(self) -> int:
        """Run the ready tasks, then the due timers. Returns how many jobs ran."""
        loop = self._loop
        self._driver.require(loop, "run_due")
        return loop.run_once(False)

    def timeout(self) -> float | None:
        """Seconds until there is work, or None if there is none: an argument for `select`."""
        loop = self._loop
        self._driver.require(loop, "timeout")
        if loop.passing:
            return 0.0  # The pass is not over, and the host will ask again.
        ns = loop.plan_sleep(True, WALL_CHECK_NS)
        return None if ns == NEVER else min(ns, _LONGEST_TIMEOUT_NS) / 1e9

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """On the loop thread outside a job: run what is due, cancel the rest, and terminate.

        Elsewhere it acts as on `ScheduledExecutor`, and terminates in a later `run_due()`.
        """
        loop, cancel_futures = self._loop, checked_flag(cancel_futures, "cancel_futures")
        if self._driver.take(loop) and not loop.is_changing():
            self._driver.wind_down(loop, cancel_futures)
        else:
            super().shutdown(wait, cancel_futures=cancel_futures)
