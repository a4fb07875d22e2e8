"""The two executors that the whole process shares."""

from typing import Any

from tickwell._future import Future
from tickwell._resident import AFTER_ITS_USERS, LAST
from tickwell._threaded import ScheduledExecutor
from tickwell._time import Duration

_BLOCKING_LIMIT = 64

_executors: dict[str, ScheduledExecutor] = {}


class ProcessWideExecutor(ScheduledExecutor):
    """It belongs to nobody, so only the interpreter's exit shuts it down."""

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
    """The process-wide scheduler, for libraries. Keep its jobs short, or give them a `run_on`."""
    return _executors.get("shared") or _make("shared", AFTER_ITS_USERS)


def blocking() -> ScheduledExecutor:
    """The process-wide worker pool, for `run_on`. It grows on demand, to 64 threads."""
    return _executors.get("blocking") or _make("blocking", LAST, workers=_BLOCKING_LIMIT)


def _make(key: str, exit_wave: int, **options: Any) -> ScheduledExecutor:
    executor = ProcessWideExecutor(name=f"tickwell-{key}", **options)
    executor._resident.exit_wave, executor._resident.quiet = exit_wave, True
    return _executors.setdefault(key, executor)  # a loser has started no thread
