"""The real engine on a virtual clock, for tests that take no time."""

import random
from datetime import UTC, datetime
from typing import Any

from tickwell._codes import NEVER
from tickwell._errors import DeadlockError
from tickwell._future import Future
from tickwell._manual import ManualExecutor
from tickwell._monitor import Observer
from tickwell._run import Run
from tickwell._time import Duration, later, to_ns, to_signed_ns, to_wall_ns

__all__ = ["VirtualExecutor"]

_YEAR_NS = 366 * 86_400 * 10**9
_MOST_PASSES = 100_000


class _VirtualClock:
    def __init__(self, wall_ns: int) -> None:
        self.now = 0
        self.wall_offset = wall_ns

    def now_ns(self) -> int:
        return self.now

    def wall_ns(self) -> int:
        return self.now + self.wall_offset


class VirtualExecutor(ManualExecutor):
    """An executor whose time passes only when you say so.

    Its clock reads 0, and its wall clock `start`. The thread that makes it is its loop thread.
    Outside a job, `result()`, `exception()` and `join()` advance time until they can return.
    """

    def __init__(
        self,
        *,
        start: datetime | None = None,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        start = datetime(2000, 1, 1, tzinfo=UTC) if start is None else start
        self._time = _VirtualClock(to_wall_ns(start, "start"))
        self._advancing = False
        self._failures: list[Run] = []
        super().__init__(
            clock=self._time,
            error_handler=self._keep_failure if error_handler is None else error_handler,
            max_pending=max_pending,
            slow_job=slow_job,
        )
        self._seat.take()
        self._resident.quiet = True
        self._core.dispatch.stay_on_loop = True
        self._core.random = random.Random(0)
        self._core.wait = self._advance_to_done

    def advance(self, duration: Duration) -> None:
        """Step through every deadline in the next `duration`, running what falls due."""
        target = self._after(duration)
        self._run_until(target)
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
            raise ValueError(f"virtual time cannot pass {duration!r}: give a finite duration")
        return instant

    def _advance_to_done(self, future: Future[Any], timeout_ns: int) -> bool:
        if self._advancing or self._core.passing or not self._seat.take():
            return future._block(timeout_ns)
        target = min(
            later(self._time.now, _YEAR_NS if timeout_ns == NEVER else timeout_ns), NEVER - 1
        )
        self._run_until(target, future)
        if future.done():
            return True
        if timeout_ns == NEVER and self._core.plan_sleep(NEVER) == NEVER:
            raise DeadlockError(f"nothing is pending that could finish {future!r}")
        self._time.now = max(self._time.now, target)
        if timeout_ns == NEVER:
            raise DeadlockError(f"{future!r} is not done after a virtual year: give a timeout")
        return False

    def _run_until(self, target: int, awaited: Future[Any] | None = None) -> None:
        self._seat.require("advance")
        engine, time = self._core, self._time
        if self._advancing or engine.passing:
            raise RuntimeError("advance() cannot be called from a job: use stall() to take time")
        instant, passes = time.now, 0
        try:
            self._advancing = True
            while (deadline := engine.plan_sleep(NEVER)) <= target:
                time.now = began = max(time.now, deadline)
                instant, passes = began, passes + 1 if began == instant else 1
                if passes > _MOST_PASSES:
                    raise RuntimeError(
                        f"{_MOST_PASSES:,} passes at one instant: a job keeps scheduling work "
                        "with no delay. Give it one, or call stall() in it"
                    )
                self.run_due()
                self._raise_failure(awaited)
                if awaited is not None and awaited.done():
                    return
                if target < began < time.now and engine.next_deadline(NEVER) > target:
                    return  # tasks that take time have used up ours
        finally:
            self._advancing = False
            self._log_failures()

    def _keep_failure(self, run: Run) -> None:
        self._failures.append(run)
        if not self._advancing:
            self._log_failures()

    def _raise_failure(self, awaited: Future[Any] | None) -> None:
        if awaited is not None:  # its own error reaches the caller through the future
            self._failures = [run for run in self._failures if run.error is not awaited._error()]
        if self._failures:
            error = self._failures.pop(0).error
            assert error is not None
            raise error

    def _log_failures(self) -> None:
        while self._failures:
            self._core.dispatch.monitor.log_failure(self._failures.pop(0))
