"""A try that goes on as an asyncio task.

It is that task's coroutine, and passes each step on to the job's. So it sees the first suspension,
which is when a time limit becomes needed, and the last step, in which it ends the run.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from tickwell._jobs.in_flight import TryInFlight
from tickwell._jobs.retry import cancellation
from tickwell._jobs.run import awaited
from tickwell._jobs.task import Task
from tickwell._placement.external import RemoteRun
from tickwell._util import native
from tickwell._util.errors import quote
from tickwell._util.states import PERIODIC, TRIGGERED

_tasks: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.


def spawn(
    host: asyncio.AbstractEventLoop, job: Task, value: Any, context: Context, started: int
) -> None:
    run: CoroutineRun = CoroutineRun.__new__(CoroutineRun)
    run._coroutine = value if type(value) is CoroutineType else _await(value)
    run._awaitable = value
    run.task = run._host_task = None
    run._suspended = run._stopping = False
    remote = job._fn
    if type(remote) is RemoteRun and remote.context is not None:
        context = remote.context  # We are another executor's `run_on`.
        context.run(awaited.set, remote)
    else:
        context.run(awaited.set, run)
    try:
        run.enter(job, started)
        run.start(started)
        if job._flags & PERIODIC:
            job._watch_for_overrun()
        host_task = host.create_task(run, context=context)  # type: ignore[var-annotated]
    except BaseException as error:
        run._coroutine.close()
        run.end(None, error)
        raise
    if run.task is not None:  # An eager task may have ended already.
        run._host_task = host_task
        _tasks.add(host_task)


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class CoroutineRun(TryInFlight):
    __slots__ = ("_awaitable", "_coroutine", "_host_task", "_stopping", "_suspended")

    if TYPE_CHECKING:
        _awaitable: Any
        _coroutine: Any
        _host_task: asyncio.Task[Any] | None
        _suspended: bool
        _stopping: bool

    def __next__(self) -> object:
        waits_for = self._step(None)
        if waits_for is self:
            raise StopIteration
        return waits_for

    def send(self, value: object) -> object:
        return next(self)

    def throw(self, error: Any, value: Any = None, traceback: object = None) -> object:
        if not self._suspended and asyncio.isfuture(self._awaitable):
            self._awaitable.cancel()  # Nothing has awaited it yet, to pass the cancellation on.
        try:
            waits_for = self._step(error if value is None else value)
        finally:
            error = value = None  # A traceback holds this frame.
        if waits_for is self:
            raise StopIteration
        return waits_for

    def close(self) -> None:
        self._coroutine.close()

    def __iter__(self) -> CoroutineRun:
        return self

    def __await__(self) -> CoroutineRun:
        return self

    def __getattr__(self, name: str) -> Any:
        """asyncio and anyio look at a task's coroutine, to describe it and to see if it began."""
        return getattr(self._coroutine, name)

    def _step(self, thrown: BaseException | None) -> object:
        """Returns what the job now waits for, or ourselves if it has returned."""
        try:
            returned, value = native.resume(self._coroutine, thrown)
        except BaseException:
            thrown = None
            self._end_with_task()
            raise
        if returned:
            self._forget_task()
            native.new_context().run(_end, self, value)  # Callbacks do not get the job's context.
            return self
        if not self._suspended:
            self._suspended = True
            self.arm()
        return value

    def _end_with_task(self) -> None:
        """The task must get the error too, and have it retrieved."""
        task = asyncio.current_task() if self._host_task is None else self._host_task
        if task is not None:
            self._host_task = task
            task.add_done_callback(self._on_done, context=Context())

    def _on_done(self, host_task: asyncio.Task[Any]) -> None:
        job = self.task
        self._forget_task()
        if not host_task.cancelled():
            self.end(None, host_task.exception())
        elif job is not None and not (self._stopping or host_task.cancelling()) and _repeats(job):
            why = f"job {quote(job._name)} awaited something that was cancelled"
            self.end(None, cancellation(why))
        else:
            self.end(None, None, True)

    def _forget_task(self) -> None:
        if self._host_task is not None:
            _tasks.discard(self._host_task)
        self._host_task = self._awaitable = None

    def stop(self) -> None:
        if self._host_task is not None and not self._stopping:
            self._stopping = True
            self._host_task.cancel()

    def on_loop_closed(self) -> None:
        if self._host_task is not None and self._host_task.done():  # It stopped before it told us.
            self._on_done(self._host_task)
        else:
            self._forget_task()
            self.end(None, None, True)


def _end(run: CoroutineRun, result: Any) -> None:
    run.end(result, None)


def _repeats(job: Task) -> bool:
    return job._flags & TRIGGERED != 0 or job._job()._flags & PERIODIC != 0
