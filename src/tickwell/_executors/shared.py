"""The two executors that the whole process shares, and what stands in for one in virtual time."""

from __future__ import annotations

from typing import Any

from tickwell._executors.threaded import ScheduledExecutor
from tickwell._futures.future import Future
from tickwell._loop.driver import AFTER_ITS_USERS, LAST
from tickwell._util.durations import Duration

_BLOCKING_LIMIT = 64
_IDLE_TIMEOUT_S = 10

process_wide: dict[str, ScheduledExecutor] = {}
stand_in: dict[str, Any] = {}  # Inside `virtual_time`, it has the key "shared".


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


def shared() -> ScheduledExecutor:
    """The process-wide scheduler. Keep its jobs short, or give them a `run_on`."""
    found: ScheduledExecutor | None = stand_in.get("shared") or process_wide.get("shared")
    return found or _make("shared", AFTER_ITS_USERS)


def blocking() -> ScheduledExecutor:
    """The process-wide worker pool, for `run_on`. It grows on demand, to 64 threads."""
    return process_wide.get("blocking") or _make("blocking", LAST, _BLOCKING_LIMIT)


def _make(key: str, exit_wave: int, workers: int = 0) -> ScheduledExecutor:
    executor = ProcessWideExecutor(key, exit_wave, workers)
    return process_wide.setdefault(key, executor)  # A loser has started no thread.
