"""The executor with a thread of its own."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from tickwell._executors.base import BaseExecutor, load_ahead
from tickwell._executors.job_options import placement_on
from tickwell._executors.thread_driver import ThreadDriver
from tickwell._jobs.config import Placement
from tickwell._jobs.run import Observer
from tickwell._loop.driver import LoopOptions
from tickwell._loop.event_loop import EventLoop
from tickwell._loop.shutdown import REFUSAL
from tickwell._placement.idle import IdlePolicy
from tickwell._placement.run_on import RunOn, check_run_on
from tickwell._util import process
from tickwell._util.checks import checked_name, whole_number
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns
from tickwell._util.errors import ShutdownError, quote
from tickwell._util.public import public
from tickwell._util.states import NEVER

if TYPE_CHECKING:
    from tickwell._placement.workers import WorkerPool

_MOST_THREADS = 2**22  # Linux has no more thread ids than this.

_numbers = itertools.count()


class _OrphansOnDrop:
    """Only the executor refers to it. `weakref.finalize` would keep the loop alive."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # Exit has dealt with it, and our modules may be gone.
            return
        loop = self._loop
        loop.shutdown.orphan()  # First: a thread that is retiring either sees this or has gone.
        if not loop.started and loop.shutdown.has_hooks():
            process.kept.append(loop.exit)


@public()
class ScheduledExecutor(BaseExecutor):
    """Runs jobs later, on one thread that starts on first use.

    Args:
        name: Names its threads.
        workers: Run jobs on up to this many threads of its own, instead of on the loop.
        run_on: Or run them on this executor.
        idle_timeout: End a thread that has had nothing to do for this long, until it is needed.
        slack: Wake up to this much late, so that timers share a wake-up.
        spin: Busy-wait this long at the end of each sleep, for microsecond precision.
        watchdog: Log the stack of a job that is still running after this long.
        exit_timeout: How long interpreter exit waits for ready and running work.
        error_handler: Gets the `Run` of every failure, except those from `submit`.
        max_pending: Refuse new jobs while this many are unfinished.
        slow_job: Warn of a job that holds the loop for longer than this.
    """

    _exit_wave = process.FIRST  # Only the two process-wide executors have another.

    def __init__(
        self,
        *,
        name: str | None = None,
        workers: int = 0,
        run_on: RunOn = None,
        idle_timeout: Duration | None = None,
        slack: Duration = 0,
        spin: Duration = 0,
        watchdog: Duration | None = None,
        exit_timeout: Duration = 10,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        name = f"tickwell-{next(_numbers)}" if name is None else checked_name(name)
        workers = whole_number(workers, "workers", least=0)
        if workers > _MOST_THREADS:
            raise ValueError(
                f"workers={quote(workers)} is more threads than a process can have: give the "
                "number of jobs that may block at once, such as 32"
            )
        if workers and run_on is not None:
            raise ValueError("workers and run_on both say where jobs run: give only one of them")
        target = None if run_on is None else check_run_on(run_on)
        spin_ns, slack_ns = nonnegative_ns(spin, "spin"), nonnegative_ns(slack, "slack")
        if spin_ns and slack_ns:
            raise ValueError(
                "spin is to wake on time and slack to wake late: give only one of them"
            )
        if slack_ns == NEVER:
            raise ValueError("slack must be finite, or no timer need ever run: try slack=0.001")
        watchdog_ns = None if watchdog is None else positive_ns(watchdog, "watchdog")
        idle_ns = NEVER if idle_timeout is None else nonnegative_ns(idle_timeout, "idle_timeout")
        exit_ns, process_wide = (
            nonnegative_ns(exit_timeout, "exit_timeout"),
            self._exit_wave != process.FIRST,
        )
        options = LoopOptions(
            error_handler, max_pending, slow_job, exit_ns, self._exit_wave, quiet=process_wide
        )

        idle = IdlePolicy(idle_ns)
        pool, placement = self._new_workers(name, workers, idle) if workers else (None, None)
        if target is not None:
            placement = placement_on(target)
        self._name, self._run_on = name, target
        self._max_workers = workers or 1  # Dask reads this.
        self._driver = ThreadDriver(name, pool, idle, spin_ns, slack_ns, watchdog_ns)
        super().__init__(None, self._driver, placement, options)
        self._on_drop = _OrphansOnDrop(self._event_loop)

    def _new_workers(self, name: str, limit: int, idle: IdlePolicy) -> tuple[WorkerPool, Placement]:
        from tickwell._placement.workers import WorkerPool, WorkQueue

        pool = WorkerPool(name, limit, idle, None)
        return pool, WorkQueue(pool, limit)

    def start(self) -> None:
        """Start the thread now, rather than on first use, and keep it whatever `idle_timeout`."""
        if self.is_terminated():
            raise ShutdownError(f"{REFUSAL}: make a new executor")
        load_ahead()
        self._driver.keep(self._event_loop)

    def _join(self) -> None:
        super()._join()
        for thread in self._driver.threads():
            thread.join()

    def __repr__(self) -> str:
        if "_job_config" not in vars(self):
            return object.__repr__(self)
        return f"<{type(self).__name__} {quote(self._name)}, {self.stats().pending} pending>"
