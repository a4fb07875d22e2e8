"""Runs on another executor: a thread or process pool, Dask, or one of ours."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context
from functools import partial
from typing import Any, Literal

from tickwell._futures.owner import Loop, Owner
from tickwell._futures.run import Run, running_on
from tickwell._jobs.placement import Placement, RunInFlight, end_run
from tickwell._jobs.retry import cancellation
from tickwell._jobs.task import Task, TaskFuture, begin, new_task, release
from tickwell._loop.driver import AFTER_ITS_USERS
from tickwell._loop.event_loop import EventLoop
from tickwell._util import native, process
from tickwell._util.errors import RejectedError, not_awaited, quote
from tickwell._util.states import ASAP, DAEMON, PERIODIC, SCOPED, SUBMITTED

RunOn = Executor | Literal["loop"] | None


class HasLoops:
    """The shipped executors and groups."""

    __slots__ = ()

    _job_owner: Any

    def _loops(self) -> list[EventLoop]:
        raise NotImplementedError


def check_run_on(run_on: object) -> Executor | None:
    """The executor that `run_on` names, or None for the loop."""
    if isinstance(run_on, Executor):
        return run_on
    if isinstance(run_on, str) and run_on.strip().lower() == "loop":
        return None
    if callable(run_on):
        raise TypeError(f"run_on must be an executor, not {quote(run_on)}: call it to get one")
    raise (ValueError if isinstance(run_on, str) else TypeError)(
        'run_on must be "loop" or a concurrent.futures.Executor, such as tickwell.blocking() '
        f"or Dask's client.get_executor(pure=False), not {quote(run_on)}"
    )


class External(Placement):
    """A job has started once it is handed over."""

    def __init__(self, target: Executor) -> None:
        self._target: Any = target
        hosts = target._loops() if isinstance(target, HasLoops) else []
        self._is_ours = bool(hosts)
        # Dask's cancel() succeeds on a call that is running, and then never says when it ends.
        self._can_cancel = not any(
            cls.__module__.startswith("distributed.") for cls in type(target).__mro__
        )
        self.asyncio_host = next((host for host in hosts if host.awaits), None)
        self.awaits = self.asyncio_host is not None
        for host in hosts:
            host.exit.wave = max(host.exit.wave, AFTER_ITS_USERS)

    def start(self, job: Task, word: int) -> None:
        loop = job._owner.loop
        started = loop.now()
        if not begin(job, word, started):
            release(job)
            return
        if self.asyncio_host is not None and isinstance(loop, EventLoop):
            loop.shutdown.asyncio_hosts[self.asyncio_host] = None
        submit = self._target.submit
        if self._is_ours and job._flags & SCOPED:
            submit = partial(_submit_for_scope, self._target._job_owner, job._flags)
        RemoteRun(job, started, self._can_cancel).hand_over(submit)

    def after_termination(self) -> None:
        self._target = self.asyncio_host = None


def _submit_for_scope(owner: Owner, flags: int, run: RemoteRun) -> Task:
    """Our executors treat a scope's work differently when they idle, and at exit."""
    task: Task = new_task(TaskFuture, owner, ASAP, SUBMITTED | flags & (SCOPED | DAEMON), run, ())
    task._name = run.__qualname__
    owner.loop.accept(task)
    return task


class RemoteRun(RunInFlight):
    """Calling it makes the job's call. Pickling it leaves behind all but that call."""

    def __init__(self, job: Task, started: int, can_cancel: bool) -> None:
        context = job._context
        self.__qualname__ = job._name  # It is what the other executor will call it.
        self.context: Context | None = Context() if context is None else context
        if context is not None and job._flags & PERIODIC:
            self.context = context.copy()
        self._job: Task | None = job
        self._loop: Loop = job._owner.loop
        self._started = started
        self._call: Callable[[], Any] | None = partial(job._fn, *job._args)
        self._remote: Any = None  # The other executor's future.
        self._can_cancel = can_cancel
        self._stopping = False

    def hand_over(self, submit: Callable[[RemoteRun], Any]) -> None:
        job, refused = self._job, [None]
        assert job is not None
        try:
            self._loop.add_run(self, job)
            native.call(Context(), self._submit, (submit,), refused)
            if isinstance(refused[0], KeyboardInterrupt):
                raise refused[0]
        except BaseException as error:
            self._end(None, error)
            raise
        if refused[0] is not None:
            self._end(None, refused[0])

    def _submit(self, submit: Callable[[RemoteRun], Any]) -> None:
        self._remote = submit(self)
        self._remote.add_done_callback(self._on_remote_done)

    def __call__(self) -> Any:
        context, call = self.context, self._call
        if context is None or call is None:
            raise RejectedError("the run has been given up")
        thread = threading.get_ident()
        outer = running_on.get(thread)
        try:
            running_on[thread], self.thread = self, thread
            return context.run(call)
        finally:
            context = call = None  # A traceback holds this frame.
            self.thread = 0
            if outer is None:
                running_on.pop(thread, None)
            else:
                running_on[thread] = outer

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._call,)

    def current(self) -> Run | None:
        job = self._job
        return None if job is None else job._current(self._started)

    def stop(self, if_queued: bool = False) -> None:
        remote = self._remote
        if remote is None or self._stopping:
            return
        if if_queued and self._can_cancel:
            self._stopping = True
            remote.cancel()
        elif isinstance(remote, Task) and remote._owner.loop.awaits:
            self._stopping = True
            remote._owner.loop.interrupt(remote)

    def abandon(self) -> None:
        if isinstance(remote := self._remote, Task):  # Its host need not wait for it again.
            remote._owner.loop.exit.abandoned.add(remote)  # type: ignore[attr-defined]

    def _on_remote_done(self, remote: Any) -> None:
        self.thread = threading.get_ident()  # Callbacks run here, and one may call shutdown().
        name = self.__qualname__
        if remote.cancelled():
            refusal = cancellation(f"job {quote(name)} was cancelled by its run_on executor")
            daemon = isinstance(remote, Task) and remote._flags & DAEMON
            self._end(None, refusal, abort=self._stopping or bool(daemon and process.exiting))
        elif (error := remote.exception()) is None:
            self._end(remote.result(), None)
        elif type(error) is TypeError and "pickle 'coroutine'" in str(error):
            self._end(None, not_awaited(name))  # That was in another process.
        else:
            self._end(None, error)

    def _end(self, value: Any, error: BaseException | None, abort: bool = False) -> None:
        # The other executor may hold on to us for a while, so we let go of the job.
        job, self._job = self._job, None
        self.context = self._call = None  # One longer assignment would need memory for a tuple.
        if job is not None:
            end_run(job, self, value, error, self._started, abort)
            self._remote = None
