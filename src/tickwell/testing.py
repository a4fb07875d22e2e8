"""The real engine on a virtual clock, for tests that take no time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from tickwell._executors.base import BaseExecutor
from tickwell._executors.manual import ManualExecutor
from tickwell._executors.scope import Scope, forget_shared
from tickwell._executors.shared import stand_in
from tickwell._executors.virtual_driver import VirtualClock, VirtualDriver
from tickwell._jobs.run import Observer
from tickwell._loop.driver import LoopOptions
from tickwell._util.attributes import set_by_init
from tickwell._util.clock import later, to_ns
from tickwell._util.durations import Duration, to_signed_ns, to_wall_ns
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import NEVER

__all__ = ["LoopClock", "VirtualExecutor", "virtual_time"]


def _start_ns(start: datetime | None) -> int:
    return to_wall_ns(datetime(2000, 1, 1, tzinfo=UTC) if start is None else start, "start")


@public("tickwell.testing")
class VirtualExecutor(ManualExecutor):
    """An executor whose time passes only when you say so.

    Its clock reads 0, and its wall clock `start`. The thread that makes it is its loop thread.
    Outside a job, `result()`, `exception()` and `join()` advance time until they can return.
    """

    _time: VirtualClock = set_by_init()

    def __init__(
        self,
        *,
        start: datetime | None = None,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        clock = VirtualClock(_start_ns(start))
        driver, self._time = VirtualDriver(clock), clock
        handler = driver.keep_failure if error_handler is None else error_handler
        self._driver: VirtualDriver = driver
        options = LoopOptions(handler, max_pending, slow_job, quiet=True)
        BaseExecutor.__init__(self, clock, driver, None, options)
        driver.take(self._event_loop)

    def advance(self, duration: Duration) -> None:
        """Step through every deadline in the next `duration`, running what falls due."""
        target = self._after(duration)
        self._driver.run_until(self._event_loop, target)
        self._time.now = max(self._time.now, target)

    def stall(self, duration: Duration) -> None:
        """Let time pass, and run nothing. Inside a job, the job takes that long."""
        self._time.now = self._after(duration)

    def step_wall(self, duration: Duration) -> None:
        """Move only the wall clock, forwards or back."""
        self._time.wall_offset += to_signed_ns(duration, "duration")

    def _after(self, duration: Duration) -> int:
        instant = later(self._time.now, to_ns(duration, "duration"))
        if instant == NEVER:
            raise ValueError(f"virtual time cannot pass {quote(duration)}: give a finite duration")
        return instant


class _StandIn(VirtualExecutor):
    """As with `shared()` itself, the code under test cannot shut it down."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Does nothing."""

    def shutdown_gracefully(self, quiet_period: Duration = 0, timeout: Duration = 15) -> Any:
        """Does nothing."""
        return self.termination_future

    def __exit__(self, *_: object) -> None:
        pass


@contextmanager
def virtual_time(
    start: datetime | None = None, *, only: Iterable[Scope] | None = None
) -> Iterator[VirtualExecutor]:
    """Put `shared()`, and every scope with no `parent`, on a VirtualExecutor for one block.

    Given a list of scopes as `only`, it takes over just those, and other libraries' jobs stay real.
    """
    scopes = None if only is None else _checked_scopes(only)
    executor = _StandIn(start=start)
    if stand_in.setdefault("block", executor) is not executor:
        raise RuntimeError(
            "virtual_time() does not nest: use the executor of the block that is already open"
        )
    try:
        _take_over(scopes, executor)
        yield executor
    finally:
        _take_over(scopes, None)
        del stand_in["block"]
        VirtualExecutor.shutdown(executor, wait=False, cancel_futures=True)


def _checked_scopes(only: object) -> list[Scope]:
    scopes = list(only) if isinstance(only, Iterable) else [None]
    if not all(isinstance(scope, Scope) for scope in scopes):
        raise TypeError(f"only must be a list of scopes, as in only=[scope], not {quote(only)}")
    return [scope for scope in scopes if isinstance(scope, Scope)]


def _take_over(scopes: list[Scope] | None, executor: VirtualExecutor | None) -> None:
    if scopes is not None:
        for scope in scopes:
            scope._stand_in = executor
            scope._forget_host()
        return
    if executor is None:
        stand_in.pop("shared", None)
    else:
        stand_in["shared"] = executor
    forget_shared()


class LoopClock:
    """The running asyncio loop's `time()`, for an AsyncioExecutor on a loop in virtual time.

    It reads 0 when it is first used, and its wall clock moves in step from `start`.
    """

    _is_virtual = True  # A job in a store follows it, and not the store's clock.
    _wall_can_step = False  # Looking for a step every ten seconds would make a long test slow.
    _start_ns: int = set_by_init()
    _origin: tuple[Any, float] | None = set_by_init()

    def __init__(self, start: datetime | None = None) -> None:
        self._start_ns = _start_ns(start)
        self._origin = None

    def now_ns(self) -> int:
        """Nanoseconds of the loop's time since the first call."""
        if self._origin is None:  # The loop is kept, so that other threads may ask too.
            import asyncio

            if (running := asyncio._get_running_loop()) is None:
                raise RuntimeError("no event loop is running: first use a LoopClock in a coroutine")
            self._origin = (running, running.time())
        loop, origin = self._origin
        # Microseconds are all that a float of the loop's time can be trusted for.
        return round((loop.time() - origin) * 1e6) * 1000

    def wall_ns(self) -> int:
        """Nanoseconds since the Unix epoch."""
        return self._start_ns + self.now_ns()
