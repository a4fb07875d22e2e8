"""The two executors that the whole process shares, and what stands in for one in virtual time."""

from __future__ import annotations

from collections.abc import Generator
from threading import Thread
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from tickwell._executors.threaded import ScheduledExecutor
from tickwell._futures.future import Future
from tickwell._jobs.config import Placement
from tickwell._placement.idle import IdlePolicy
from tickwell._util import process
from tickwell._util.clock import system_now
from tickwell._util.durations import SECOND, Duration
from tickwell._util.process import AFTER_ITS_USERS, LAST

if TYPE_CHECKING:
    from tickwell._placement.workers import WorkerPool

_SHARE = 64  # The threads of `blocking()` for one scope, or for all the jobs outside scopes.
_MOST_THREADS = 1024
_IDLE_TIMEOUT_S = 10

process_wide: dict[str, ProcessWideExecutor] = {}
stand_in: dict[str, Any] = {}  # Inside `virtual_time`: "block", and "shared" unless it has `only`.


class Helper(Protocol):
    """It has a thread for as long as some job needs it."""

    def ending_thread(self) -> Thread | None: ...


_helpers: WeakValueDictionary[tuple[int, int], Helper] = WeakValueDictionary()


def add_helper(helper: Helper) -> None:
    _helpers[process.forks, id(helper)] = helper


def _ending_helpers() -> list[Thread]:
    ours = [ref() for ref in _helpers.valuerefs() if ref.key[0] == process.forks]
    return [*filter(None, [helper.ending_thread() for helper in ours if helper is not None])]


class ProcessWideExecutor(ScheduledExecutor):
    """It belongs to nobody, so only the interpreter's exit shuts it down."""

    def __init__(self, key: str, exit_wave: int, workers: int = 0) -> None:
        self._exit_wave = exit_wave
        super().__init__(name=f"tickwell-{key}", workers=workers, idle_timeout=_IDLE_TIMEOUT_S)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Does nothing."""

    def shutdown_gracefully(
        self, quiet_period: Duration = 0, timeout: Duration = 15
    ) -> Future[None]:
        """Does nothing."""
        return self.termination_future

    def __exit__(self, *_: object) -> None:
        pass

    def _new_workers(self, name: str, limit: int, idle: IdlePolicy) -> tuple[WorkerPool, Placement]:
        from tickwell._placement.backlog import BacklogWatch
        from tickwell._placement.workers import WorkerPool, WorkQueue

        pool = WorkerPool(name, _MOST_THREADS, idle, BacklogWatch())
        return pool, WorkQueue(pool, limit, spare=WorkQueue(pool, limit))

    def _own_workers(self) -> Placement | None:
        return self._job_config.placement

    def _may_end_threads(self) -> bool:
        driver, loop = self._driver, self._loop
        if driver.idle.pinned or loop.pending() or self.termination_future._needs_this_thread():
            return False
        if driver.workers is not None and driver.workers.is_busy():
            return False
        # A function that has timed out or been cancelled is not pending, and may never return.
        return all(run.current() is None for run in [loop.runner, *list(loop.in_flight)])


def shared() -> ScheduledExecutor:
    """The process-wide scheduler. Keep its jobs short, or give them a `run_on`."""
    found: ScheduledExecutor | None = stand_in.get("shared") or process_wide.get("shared")
    return found or _make("shared", AFTER_ITS_USERS)


def blocking() -> ScheduledExecutor:
    """The process-wide worker pool, for `run_on`. Each scope may use 64 of its threads."""
    return process_wide.get("blocking") or _make("blocking", LAST, _SHARE)


def _make(key: str, exit_wave: int, workers: int = 0) -> ScheduledExecutor:
    executor = ProcessWideExecutor(key, exit_wave, workers)
    return process_wide.setdefault(key, executor)  # A loser has started no thread.


def end_idle_threads() -> Generator[Thread, None, None]:
    """Have the idle threads end now. Yields one to wait for briefly, for as long as there is one.

    So a library's tests find no thread left once it has closed its scope.
    """
    executors = [
        executor for executor in list(process_wide.values()) if executor._may_end_threads()
    ]
    asker, deadline = object(), system_now() + SECOND
    try:
        for executor in executors:
            executor._driver.idle.hurry.add(asker)
            executor._driver.wake_threads()
        while system_now() < deadline:
            threads = [t for e in executors if e._may_end_threads() for t in e._driver.threads()]
            threads += _ending_helpers()
            if (alive := next((t for t in threads if t.is_alive()), None)) is None:
                return
            yield alive
    finally:
        for executor in executors:
            executor._driver.idle.hurry.discard(asker)
