"""Drives the loop in virtual time."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from tickwell._executors.manual import ManualDriver
from tickwell._futures.state import FutureState
from tickwell._jobs.run import Run
from tickwell._loop.event_loop import EventLoop
from tickwell._util.clock import later
from tickwell._util.durations import YEAR
from tickwell._util.errors import DeadlockError
from tickwell._util.states import NEVER

_MOST_PASSES = 100_000


class VirtualClock:
    def __init__(self, wall_ns: int) -> None:
        self.now = 0
        self.wall_offset = wall_ns

    def now_ns(self) -> int:
        return self.now

    def wall_ns(self) -> int:
        return self.now + self.wall_offset


class VirtualDriver(ManualDriver):
    inline = True

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(None)
        self.random = Random(0)
        self.before_advance: list[Callable[[], None]] = []
        self._clock = clock
        self._advancing = False
        self._failures: list[Run] = []

    def wait(self, loop: EventLoop, future: FutureState, timeout_ns: int) -> bool:
        if self._advancing or loop.passing or not self.take(loop):
            return super().wait(loop, future, timeout_ns)
        clock = self._clock
        target = min(later(clock.now, YEAR if timeout_ns == NEVER else timeout_ns), NEVER - 1)
        self.run_until(loop, target, future)
        if future.done():
            return True
        if timeout_ns == NEVER and loop.plan_sleep(True, NEVER) == NEVER:
            raise DeadlockError(f"nothing is pending that could finish {future!r}")
        clock.now = max(clock.now, target)
        if timeout_ns == NEVER:
            raise DeadlockError(f"{future!r} is not done after a virtual year: give a timeout")
        return False

    def run_until(self, loop: EventLoop, target: int, awaited: FutureState | None = None) -> None:
        self.require(loop, "advance")
        if self._advancing or loop.passing:
            raise RuntimeError("advance() cannot be called from a job: use stall() to take time")
        clock = self._clock
        instant, passes = clock.now, 0
        try:
            self._advancing = True
            for callback in self.before_advance:
                callback()
            while (sleep_ns := loop.plan_sleep(True, NEVER)) != NEVER:
                began = clock.now + sleep_ns
                if (
                    began > target
                    and not loop.has_ready()
                    and loop.next_deadline(NEVER, True) > target
                ):
                    return
                clock.now = began
                instant, passes = began, passes + 1 if began == instant else 1
                if passes > _MOST_PASSES:
                    raise RuntimeError(
                        f"{_MOST_PASSES:,} passes at one instant: a job keeps scheduling work "
                        "with no delay. Give it one, or call stall() in it"
                    )
                loop.run_once(False)
                self._raise_failure(awaited)
                if awaited is not None and awaited.done():
                    return
                if target < began < clock.now and loop.next_deadline(NEVER, True) > target:
                    return  # Tasks that take time have used up ours.
        finally:
            self._advancing = False
            self._log_failures()

    def keep_failure(self, run: Run) -> None:
        """The error handler, for `advance` to raise what it gets."""
        self._failures.append(run)
        if not self._advancing:
            self._log_failures()

    def _raise_failure(self, awaited: FutureState | None) -> None:
        if awaited is not None:  # Its own error reaches the caller through the future.
            self._failures = [run for run in self._failures if run.error is not awaited._error()]
        if self._failures and (error := self._failures.pop(0).error) is not None:
            raise error

    def _log_failures(self) -> None:
        while self._failures:
            run = self._failures.pop(0)
            if isinstance(loop := run.future._event_loop(), EventLoop):
                loop.reporter.log_failure(run)
