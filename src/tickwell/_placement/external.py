"""Runs on another executor: a thread or process pool, Dask, or one of ours."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from concurrent.futures import Future as StandardFuture
from contextvars import Context
from functools import partial
from typing import Any

from tickwell._jobs.config import Placement
from tickwell._jobs.in_flight import TryInFlight
from tickwell._jobs.results import not_awaited
from tickwell._jobs.retry import cancellation
from tickwell._jobs.run import running_on
from tickwell._jobs.task import Task, TaskFuture, begin, new_task
from tickwell._jobs.tries import call_for
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.run_on import (
    HasLoops,
    is_dask,
    is_in_another_process,
    is_thread_pool,
    refuse_around,
)
from tickwell._placement.start_watch import StartWatch, watch_for_start
from tickwell._util import native, process
from tickwell._util.errors import RejectedError, quote, wait_for_memory
from tickwell._util.states import ASAP, DAEMON, NEVER, SUBMITTED


class External(Placement):
    """A job can no longer be cancelled once it is handed over. Its time counts from its start.

    In this process we see the function start. Elsewhere we look at its future now and then.
    """

    __slots__ = ("_asyncio_host", "_in_flight", "_is_dask", "_is_far", "_is_near", "_target")

    def __init__(self, target: Executor) -> None:
        hosts = target._loops() if isinstance(target, HasLoops) else []
        self._asyncio_host = next((host for host in hosts if host.awaits), None)
        Placement.__init__(self, False, self._asyncio_host is not None)
        self._target: Executor | None = target
        self._is_dask = is_dask(target)
        self._is_far = is_in_another_process(target)
        self._is_near = is_thread_pool(target) or (bool(hosts) and not self._is_far)
        self._in_flight: dict[RemoteRun, None] = {}
        for host in hosts:
            host.exit.wave = max(host.exit.wave, process.AFTER_ITS_USERS)

    def start(self, job: Task, state: int) -> bool:
        loop, target = job._config.loop, self._target
        if target is None or (process.exiting and is_thread_pool(target)):
            return False  # By now a standard pool has ended its threads, and refuses all work.
        now = loop.now()
        if not begin(job, state, now):
            job._returned()
            return True
        if self._asyncio_host is not None and isinstance(loop, EventLoop):
            loop.shutdown.asyncio_hosts[self._asyncio_host] = None
        run = RemoteRun(job, self.awaits, self._in_flight)
        unseen = self._is_far or (not self._is_near and job._config.timeout_ns != NEVER)
        run.hand_over(job, now, partial(self._submit, target, run, job), self._is_far)
        if self._is_dask:  # Its futures never say that they are running.
            run.note_start()
        elif unseen:
            run.watch = watch_for_start(loop, target, run, job._config.timeout_ns)
        return True

    def _submit(self, target: Executor, run: RemoteRun, job: Task) -> StandardFuture[Any]:
        if self._is_dask:  # Calls that look alike would otherwise share a key, and so one run.
            submit: Callable[..., StandardFuture[Any]] = target.submit
            return submit(run, key=f"{job._name}-{os.urandom(16).hex()}")
        if not (job._flags & DAEMON and isinstance(target, HasLoops)):
            return target.submit(run)
        config = target._job_config
        task: TaskFuture[Any] = new_task(TaskFuture, config, ASAP, SUBMITTED | DAEMON, run, ())
        task._name = job._name
        config.loop.accept(task)
        return task

    def free_workers(self) -> int:
        workers = getattr(self._target, "_max_workers", None)
        return max(workers - len(self._in_flight), 0) if isinstance(workers, int) else NEVER

    def after_termination(self) -> None:
        self._target = self._asyncio_host = None


class RemoteRun(TryInFlight):
    """Calling it makes the job's call. Pickling it leaves behind all but that call."""

    def __init__(self, job: Task, awaits: bool, peers: dict[RemoteRun, None]) -> None:
        self.__qualname__ = job._name  # It is what the other executor will call it.
        self.context: Context | None = Context() if job._context is None else job._context.copy()
        fn, args = call_for(job, awaits)
        self._call: Callable[[], Any] | None = partial(fn, *args)
        self._has_around = fn is not job._fn
        self._remote: StandardFuture[Any] | None = None
        self._stopping = self._declined = False
        self._peers = peers
        self.task = None
        self.watch: StartWatch | None = None

    def hand_over(
        self, job: Task, now: int, submit: Callable[[], StandardFuture[Any]], is_far: bool
    ) -> None:
        refused: list[BaseException | None] = [None]
        try:
            self.enter(job, now)
            self._peers[self] = None
            if is_far and not job._may_start(now):
                self._end(None, None, abort=True)
                return
            native.call(Context(), self._follow, (submit,), refused)
            if isinstance(refused[0], KeyboardInterrupt):
                raise refused[0]
            if refused[0] is not None:
                job._turned_away()
                self._end(None, refused[0])
        except BaseException as error:
            wait_for_memory()
            self._end(None, error)
            raise

    def _follow(self, submit: Callable[[], StandardFuture[Any]]) -> None:
        self._remote = submit()
        self._remote.add_done_callback(self._on_remote_done)

    def note_start(self) -> None:
        if (job := self.task) is not None and self.start(job._config.loop.now()):
            self.arm()

    def is_seen_to_start(self) -> bool:
        """Whether it has started or ended, by what its future says."""
        if (remote := self._remote) is not None and remote.running():
            self.note_start()
        return self.task is None or self.has_started()

    def __call__(self) -> Any:
        job, context, call = self.task, self.context, self._call
        if job is None or context is None or call is None:
            raise RejectedError("the run has been given up")
        if not job._may_start(job._config.loop.now()):
            self._declined = True
            return None
        del job
        self.note_start()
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
        if self._has_around:
            refuse_around()
        return partial, (self._call,)

    def stop(self) -> None:
        remote = self._remote
        if isinstance(remote, Task) and remote._config.loop.awaits and not self._stopping:
            self._stopping = True
            remote.cancel()

    def abandon(self) -> None:
        if isinstance(remote := self._remote, Task):  # Its host need not wait for it again.
            remote._flags |= DAEMON

    def _on_remote_done(self, remote: StandardFuture[Any]) -> None:
        self.thread = threading.get_ident()  # Callbacks run here, and one may call shutdown().
        name, job = self.__qualname__, self.task
        if remote.cancelled():
            refusal = cancellation(f"job {quote(name)} was cancelled by its run_on executor")
            daemon = job is not None and job._flags & DAEMON and process.exiting
            if job is not None:
                job._turned_away()
            self._end(None, refusal, abort=self._stopping or bool(daemon))
        elif (error := remote.exception()) is None:
            self._end(remote.result(), None, abort=self._declined)
        elif type(error) is TypeError and "pickle 'coroutine'" in str(error):
            self._end(None, not_awaited(name, "a coroutine"))  # That was in another process.
        else:
            self._end(None, error)

    def _end(self, value: Any, error: BaseException | None, abort: bool = False) -> None:
        self.context = self._call = None  # One longer assignment would need memory for a tuple.
        self._peers.pop(self, None)
        if self.watch is not None and not self.has_started():  # It came and went between two looks.
            self.started = max(self.started, self.watch.looked_at)
        self.end(value, error, abort)
        self._remote = None
