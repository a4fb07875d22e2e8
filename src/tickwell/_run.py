"""What a job can learn about its own run."""

import threading
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tickwell._future import Future


class Run(NamedTuple):
    """One run of one job. Times are on the executor's clock."""

    name: str
    future: "Future[Any]"
    deadline_ns: int | None  #: None for a task, which has no deadline
    slot: datetime | None  #: a calendar job's planned time
    started_ns: int
    finished_ns: int | None  #: None while the run is in progress
    error: BaseException | None


class _Here(threading.local):
    runner: Any = None  # what is running jobs on this thread: it has `current()`


here = _Here()

# A coroutine shares its thread, so its run travels in its context. The list is emptied when
# the run ends, for the sake of the tasks and timers that inherited it.
awaited_run: ContextVar[list[Run]] = ContextVar("tickwell.run")


def current_run() -> Run | None:
    """The run in progress, inside a job. Elsewhere, None."""
    run: Run | None = None if here.runner is None else here.runner.current()
    return run or next(iter(awaited_run.get(())), None)
