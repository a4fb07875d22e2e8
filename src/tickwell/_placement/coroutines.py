"""A run that goes on as an asyncio task."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

from tickwell._futures.run import Run, awaited
from tickwell._jobs.placement import RunInFlight, end_run
from tickwell._jobs.retry import cancellation
from tickwell._jobs.task import Task
from tickwell._placement.external import RemoteRun
from tickwell._util.errors import quote
from tickwell._util.states import PERIODIC

_tasks: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.


class CoroutineRun(RunInFlight):
    __slots__ = ("_job", "_started", "_stopping", "_task")

    def __init__(
        self,
        host: asyncio.AbstractEventLoop,
        job: Task,
        coroutine: Coroutine[Any, Any, Any],
        context: Context,
        started: int,
    ) -> None:
        self._job: Task | None = job  # It is cleared at the end, for the tasks that inherit us.
        self._started = started
        self._stopping = False
        if isinstance(remote := job._fn, RemoteRun) and remote.context is not None:
            context = remote.context  # We are another executor's `run_on`.
            context.run(awaited.set, remote)
        else:
            context.run(awaited.set, self)
        self._task: Any = host.create_task(coroutine, context=context)
        _tasks.add(self._task)
        self._task.add_done_callback(self._on_done)
        job._owner.loop.add_run(self, job)

    def current(self) -> Run | None:
        job = self._job
        return None if job is None else job._current(self._started)

    def stop(self, if_queued: bool = False) -> None:
        if self._task is not None and not self._stopping:
            self._stopping = True
            self._task.cancel()

    def on_loop_closed(self) -> None:
        if self._task is not None and self._task.done():  # The loop stopped before it told us.
            self._on_done(self._task)
        else:
            self._end(None, None, abort=True)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        job: Any = self._job
        if job is None:
            return
        if not task.cancelled():
            error = task.exception()
            self._end(task.result() if error is None else None, error)
        elif job._job()._flags & PERIODIC and not (self._stopping or task.cancelling()):
            why = f"job {quote(job._name)} awaited something that was cancelled"
            self._end(None, cancellation(why))
        else:
            self._end(None, None, abort=True)

    def _end(self, value: Any, error: BaseException | None, abort: bool = False) -> None:
        job, self._job = self._job, None
        _tasks.discard(self._task)
        self._task = None
        if job is not None:
            end_run(job, self, value, error, self._started, abort)
