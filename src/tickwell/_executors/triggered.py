"""A job whose runs are asked for from outside the engine, one try at a time.

The engine runs each try as it would any other, and tells the request how it went. Whoever asked
decides whether that is the outcome of a run, and whether there is to be another try.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Protocol, Self

from tickwell._executors.repeating import Repeating
from tickwell._jobs.config import JobConfig, new_config
from tickwell._jobs.extra_runs import ExtraRun
from tickwell._jobs.job_loop import RunInFlight
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.run import Run
from tickwell._jobs.task import LastTry, Subtask, Task, TaskFuture, new_task
from tickwell._util import process
from tickwell._util.errors import RejectedError, StopRepeating
from tickwell._util.states import ASAP, NEVER, TRIGGERED, UNCONFIRMED, UNREAD, WITHDRAWN


class RunRequest(Protocol):
    """One try. Any thread may call these."""

    def may_start(self) -> bool:
        """It is asked at the last moment: on a process pool or Dask, that is the hand-over."""

    def stop_requested(self) -> bool: ...

    def turned_away(self) -> None:
        """Its `run_on` has refused or cancelled it, so its function never ran. `ended` follows."""

    def ended(self, error: BaseException | None, timed_out: bool) -> bool:
        """Returns whether that is a run's outcome, to be counted and reported.

        It is not called for a try that is cancelled, before it starts or as a coroutine.
        """

    def returned(self) -> None:
        """It is called once, and last, when the function has returned or will never be called."""


class Planned(Protocol):
    """What a try's `Run` shows."""

    @property
    def deadline_ns(self) -> int | None: ...
    @property
    def slot(self) -> datetime | None: ...
    @property
    def attempt(self) -> int: ...
    @property
    def key(self) -> str | None: ...


class TriggeredTask(Subtask, TaskFuture[Any]):
    """A try that is a one-shot job of its own."""

    request: RunRequest
    planned: Planned
    _began = _told = False
    _unreturned: list[RunRequest]  # Whoever empties it tells the request.

    def follow(self, request: RunRequest, planned: Planned) -> None:
        self.request, self.planned, self._unreturned = request, planned, [request]
        self.add_done_callback(TriggeredTask._on_done)

    def _begin(self, state: int, now: int) -> bool:
        placement = self._config.placement
        asks_now = placement is None or placement.from_any_thread or process.exiting
        if self._load() == state and asks_now and not self.request.may_start():
            self._withdraw()
        self._began = True  # First, or a canceller could take it for one that never will.
        return super()._begin(state, now)

    def _may_start(self, now: int) -> bool:
        return self.request.may_start()

    def _turned_away(self) -> None:
        self.request.turned_away()

    def _finish(
        self,
        value: Any,
        error: BaseException | None,
        started: int,
        release: bool = True,
        last_try: LastTry | None = None,
    ) -> None:
        if self._in_run() and not self._told:
            self._told = True
            late = self._config.loop.now() - started >= self._config.timeout_ns
            if not self.request.ended(error, late and isinstance(error, TimeoutError)):
                self._abort(WITHDRAWN)
                if release:
                    self._returned()
        super()._finish(value, error, started, release, last_try)

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return None if isinstance(error, StopRepeating) else error

    def _let_go(self) -> None:
        super()._let_go()
        if self.done():
            self._tell_returned()

    def _on_done(self) -> None:
        if not self._began:
            self._tell_returned()

    def _tell_returned(self) -> None:
        try:
            request = self._unreturned.pop()
        except IndexError:
            return
        request.returned()

    def _disown(self) -> None:
        self._unreturned.clear()
        super()._disown()

    def _stop_requested(self) -> bool:
        return self.request.stop_requested() or super()._stop_requested()

    def _planned(self) -> tuple[int | None, datetime | None]:
        return self.planned.deadline_ns, self.planned.slot

    def _describe(
        self,
        started: int,
        finished: int | None = None,
        error: BaseException | None = None,
        last_try: LastTry | None = None,
        key: str | None = None,
    ) -> Run:
        planned = self.planned
        return super()._describe(started, finished, error, (planned.attempt, started), planned.key)


class TriggeredRun(TriggeredTask, ExtraRun):
    """A try that is a run of its periodic job. One with no slot does not count in `times`."""

    def _is_scheduled(self) -> bool:
        return self.planned.slot is not None


class TriggeredJob(PeriodicFuture):
    """It is never due, and ends as any periodic job does. Its unstarted tries end with it."""

    _tries: dict[Task, None]

    @classmethod
    def make(cls, options: Repeating, config: JobConfig) -> Self:
        """Set it up, and then give it to `options.start`."""
        job = options.make(cls, config, NEVER)
        job._tries = {}
        job._extra_runs()
        job.add_done_callback(TriggeredJob._withdraw_tries)
        return job

    def reschedule(self, delay: object) -> bool:
        """It cannot be moved."""
        return False

    def _start_run(self, request: RunRequest, planned: Planned) -> TaskFuture[Any]:
        """Try the job's own call, once no other run of it is in progress here."""
        own, extras = self._config, self._extra_runs()
        config = new_config(own.loop, own.placement, own.scope, own.timeout_ns)
        run = extras.make(TriggeredRun, self, config, TRIGGERED)
        run.follow(request, planned)
        waiting = extras.requested.get()
        if not ((waiting is None or waiting.done()) and extras.requested.swap(waiting, run)):
            run._disown()
            raise RejectedError(f"{self!r} has a run that has not ended")
        run._swap(UNCONFIRMED, ASAP)
        self._track(run)
        self._refresh()
        return run

    def _start_task(
        self,
        request: RunRequest,
        planned: Planned,
        config: JobConfig,
        name: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> TaskFuture[Any]:
        """Try another call, beside any others. If this raises, the request hears nothing."""
        task = new_task(TriggeredTask, config, ASAP, TRIGGERED | UNREAD, fn, args)
        task._name, task.request, task.planned, task._unreturned = name, request, planned, [request]
        config.loop.accept(task)
        task.add_done_callback(TriggeredTask._on_done)
        self._track(task)
        return task

    def _track(self, task: Task) -> None:
        self._tries[task] = None
        task.add_done_callback(partial(_forget, self._tries))
        if self.done():
            task._withdraw()

    def _withdraw_tries(self) -> None:
        for task in list(self._tries):
            task._withdraw()

    def _forget_runs(self) -> None:
        self._tries.clear()
        super()._forget_runs()

    def _hold(self) -> Callable[[], None]:
        """Make a close and termination wait, until the result is called on any thread."""
        loop, scope, hold = self._config.loop, self._config.scope, RunInFlight()
        hold.thread = 0
        loop.in_flight[hold] = self
        if scope is not None:
            scope.add(hold)

        def release() -> None:
            if scope is not None:
                scope.discard(hold)
            loop.remove_run(hold)

        return release

    def _report_error(self, error: BaseException) -> None:
        """Tell the error handler, and no observer, of something that is not a run's outcome."""
        reporter, now = self._config.loop.reporter, self._config.loop.now()
        reporter.send(reporter.prepare(self._describe(now, now, error), self, observed=False))

    def _planned(self) -> tuple[int | None, datetime | None]:
        return None, None


def _forget(tries: dict[Task, None], task: Task) -> None:
    tries.pop(task, None)


def free_workers(config: JobConfig) -> int:
    """How many more tries could start at once. A plain loop runs one, and asyncio any number."""
    if config.placement is None:
        return NEVER if config.loop.awaits else 1
    return NEVER if config.placement.awaits else config.placement.free_workers()
