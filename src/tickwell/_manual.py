"""The executor for a loop of your own."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tickwell._cell import Cell
from tickwell._codes import ASAP, NEVER
from tickwell._errors import call_each, not_callable
from tickwell._managed import ManagedExecutor
from tickwell._monitor import Observer
from tickwell._time import Duration

if TYPE_CHECKING:
    from tickwell._engine import Engine
    from tickwell._protocols import Clock

_LONGEST_TIMEOUT_NS = 24 * 86_400 * 10**9  # poll and epoll take 2**31 milliseconds at most


class ManualExecutor(ManagedExecutor):
    """Has no thread: your loop sleeps for `timeout()` and then calls `run_due()`.

    `wakeup()` is called, on the caller's thread, when a call makes work due sooner than
    `timeout()` last said. The other options are those of `ScheduledExecutor`.
    """

    def __init__(
        self,
        *,
        clock: "Clock | None" = None,
        wakeup: Callable[[], object] | None = None,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        if wakeup is not None and not callable(wakeup):
            raise not_callable(wakeup, "wakeup=fn")
        super().__init__(clock, error_handler, max_pending, slow_job)
        if wakeup is not None:
            self._core.wake = partial(call_each, "wakeup", [wakeup])
        self._seat = Seat(self._core)
        self._resident.reset_loop = self._seat.after_fork

    def run_due(self) -> int:
        """Run the ready tasks, then the due timers. Returns how many jobs ran."""
        self._seat.require("run_due")
        now = self._core.now()
        if self._core.wake_at <= now and not self._core.passing:
            self._core.wake_at = NEVER  # that time has been served
        return self._resident.lifecycle.turn(now)

    def timeout(self) -> float | None:
        """Seconds until there is work, or None if there is none: an argument for `select`."""
        self._seat.require("timeout")
        engine = self._core
        if engine.passing:
            return 0.0  # the pass is not over, and the host will ask again
        deadline = engine.plan_sleep()
        if deadline == NEVER:
            return None
        left = deadline - engine.now()
        if left <= 0:
            engine.wake_at = ASAP
        return min(max(left, 0), _LONGEST_TIMEOUT_NS) / 1e9

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """On the loop thread outside a job: run what is due, cancel the rest, and terminate.

        Elsewhere it acts as on `ScheduledExecutor`, and terminates in a later `run_due()`.
        """
        engine, lifecycle = self._core, self._lifecycle
        if not self._seat.take() or engine.passing or not engine.catch_up():
            super().shutdown(wait, cancel_futures=cancel_futures)
            return
        lifecycle.shutdown(cancel_futures)
        self.run_due()
        lifecycle.timers_off = True
        lifecycle.drain()


class Seat:
    """Which thread is the loop: the first to ask."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._holder = Cell(0)

    def take(self) -> bool:
        me = threading.get_ident()
        if self._engine.thread != me and (self._holder.swap(0, me) or self._holder.get() == me):
            self._engine.thread = me
        return self._engine.thread == me

    def require(self, method: str) -> None:
        if not self.take():
            raise RuntimeError(
                f"{method}() belongs to the thread that first drove this executor: "
                "from other threads, use execute() or schedule()"
            )

    def after_fork(self) -> None:
        if self._engine.thread != threading.get_ident():  # it did not come with us
            self._engine.thread = 0
            self._holder = Cell(0)
