"""The executor with a thread of its own."""

import itertools
import weakref

from tickwell._codes import ELSEWHERE, ON_WORKER
from tickwell._dispatch import RunOn
from tickwell._errors import ShutdownError, whole_number
from tickwell._lifecycle import REFUSAL
from tickwell._loop_thread import LoopThread
from tickwell._managed import ManagedExecutor
from tickwell._monitor import Observer
from tickwell._time import Duration, nonnegative_ns, positive_ns

_numbers = itertools.count()


class ScheduledExecutor(ManagedExecutor):
    """Runs jobs later, on one thread that starts on first use.

    Args:
        name: Names its threads.
        workers: Run jobs on up to this many threads of its own, instead of on the loop.
        run_on: Or run them on this executor.
        spin: Busy-wait this long at the end of each sleep, for microsecond precision.
        watchdog: Log the stack of a job that is still running after this long.
        exit_timeout: How long interpreter exit waits for ready and running work.
        error_handler: Gets the `Run` of every failure, except those from `submit`.
        max_pending: Refuse new jobs while this many are unfinished.
        slow_job: Warn of a job that holds the loop for longer than this.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        workers: int = 0,
        run_on: RunOn = None,
        spin: Duration = 0,
        watchdog: Duration | None = None,
        exit_timeout: Duration = 10,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a string, not {name!r:.60}")
        workers = whole_number(workers, "workers", least=0)
        if workers and run_on is not None:
            raise ValueError("workers and run_on both say where jobs run: give only one of them")
        spin_ns = nonnegative_ns(spin, "spin")
        watchdog_ns = None if watchdog is None else positive_ns(watchdog, "watchdog")
        exit_timeout_ns = nonnegative_ns(exit_timeout, "exit_timeout")
        super().__init__(None, error_handler, max_pending, slow_job)

        engine, resident, lifecycle = self._core, self._resident, self._lifecycle
        self._name = f"tickwell-{next(_numbers)}" if name is None else name
        self._max_workers = workers or 1  # Dask reads this
        engine.runner.borrowed, engine.rooted = False, True
        if workers:
            engine.default_place = ON_WORKER
        elif run_on is not None and (target := engine.dispatch.target(run_on)) is not None:
            engine.default_place, engine.dispatch.default = ELSEWHERE, target

        self._thread = thread = LoopThread(lifecycle, self._name, workers, spin_ns, watchdog_ns)
        engine.wake, lifecycle.start, resident.reset_loop = thread.wake, thread.start, thread.reset
        resident.exit_timeout_ns = exit_timeout_ns
        weakref.finalize(self, thread.orphan).atexit = False

    def start(self) -> None:
        """Start the thread now, rather than on first use."""
        if self.is_terminated():
            raise ShutdownError(f"{REFUSAL}: make a new executor")
        self._thread.start()

    def _join(self) -> None:
        super()._join()
        self._thread.join()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}, {self.stats().pending} pending>"
