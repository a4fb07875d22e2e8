"""What a job can learn about its own run."""

import threading
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import tickwell


class _Fields(NamedTuple):
    name: str
    future: "tickwell.Future[Any]"
    deadline_ns: int | None  #: None for a task, which has no deadline
    slot: datetime | None  #: a calendar job's planned time
    started_ns: int
    finished_ns: int | None  #: None while the run is in progress
    error: BaseException | None


class Run(_Fields):
    """One run of one job. Times are on the executor's clock."""

    __module__ = "tickwell"

    _task: Any = None  # The job, extra run or try that this describes.

    @property
    def attempt(self) -> int:
        """Which try this is, counting from 1."""
        return getattr(self._task, "attempt", 1)

    @property
    def stop_requested(self) -> bool:
        """Whether the run should end soon: it has timed out, or its job or executor is ending."""
        return self._task is not None and self._task._stop_requested()


if TYPE_CHECKING:
    from typing import Protocol

    class RunSource(Protocol):
        def current(self) -> Run | None: ...


# What is running jobs on each thread. A thread-local that was made before gevent patched
# `threading` would be shared by all greenlets.
running_on: "dict[int, RunSource | None]" = {}

# A coroutine shares its thread, so its run travels in its context.
awaited: "ContextVar[RunSource]" = ContextVar("tickwell.run")


def current_run() -> Run | None:
    """The run in progress, inside a job. Elsewhere, None."""
    for source in (running_on.get(threading.get_ident()), awaited.get(None)):
        if source is not None and (run := source.current()) is not None:
            return run
    return None
