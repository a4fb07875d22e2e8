"""What a job can learn about its own run."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn, Protocol

from tickwell._futures.future import Future


class Run:
    """One run of one job. It is read-only, and its times are on the executor's clock."""

    __module__ = "tickwell"

    name: str
    """The job's name."""
    future: Future[Any]
    """The job's future."""
    deadline_ns: int | None
    """When the run was due. It is None for a task, an extra run and a final run."""
    slot: datetime | None
    """The planned time of a calendar job or a stored task."""
    started_ns: int
    """When it started."""
    finished_ns: int | None
    """When it ended, or None while it is in progress."""
    error: BaseException | None
    """What it raised."""
    attempt: int
    """Which try this is, counting from 1."""
    key: str | None
    """A stored task's key."""

    _try_started: int
    _title: str  # What the log calls its job.
    _should_stop: Callable[[], bool]

    def __init__(self, *args: object, **keywords: object) -> None:
        raise TypeError("a Run comes from current_run(), or is given to a handler or an observer")

    @property
    def stop_requested(self) -> bool:
        """Whether the run should end soon: it has timed out, or its job or executor is ending."""
        return self._should_stop()

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a Run is read-only: keep your own {name!r} beside it")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"Run({', '.join(fields)})"


def new_run(**fields: object) -> Run:
    run = object.__new__(Run)
    object.__setattr__(run, "__dict__", fields)
    return run


Observer = Callable[[Run], object]


class RunSource(Protocol):
    def current(self) -> Run | None: ...


# What is running jobs on each thread. A thread-local that was made before gevent patched
# `threading` would be shared by all greenlets.
running_on: dict[int, RunSource] = {}

# A coroutine shares its thread, so its run travels in its context.
awaited: ContextVar[RunSource] = ContextVar("tickwell.run")


def current_run() -> Run | None:
    """The run in progress, inside a job. Elsewhere, None."""
    for source in (running_on.get(threading.get_ident()), awaited.get(None)):
        if source is not None and (run := source.current()) is not None:
            return run
    return None
