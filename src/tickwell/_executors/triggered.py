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
from tickwell._jobs.config import JobConfig, without_retry
from tickwell._jobs.extra_runs import ExtraRun
from tickwell._jobs.job_loop import RunInFlight
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.retry import cancellation
from tickwell._jobs.run import Run
from tickwell._jobs.task import LastTry, Subtask, Task, TaskFuture, new_task
from tickwell._loop.base_loop import BaseLoop
from tickwell._placement.external import External
from tickwell._placement.run_on import HasLoops
from tickwell._util import process
from tickwell._util.errors import RejectedError, StopRepeating, quote
from tickwell._util.states import ASAP, CANCELLED, NEVER, TRIGGERED, UNCONFIRMED, UNREAD, WITHDRAWN

_HELD_UP_NS = 10**8


class RunRequest(Protocol):
    """One try. Any thread may call it, and its attributes are what the try's `Run` shows."""

    deadline_ns: int | None
    slot: datetime | None
    attempt: int
    key: str | None

    def may_start(self) -> bool:
        """It is asked at the last moment: on a process pool or Dask, that is the hand-over."""

    def stop_requested(self) -> bool: ...

    def turned_away(self) -> None:
        """Its `run_on` has refused or cancelled it, so its function never ran. `ended` follows."""

    def cancelled(self) -> None:
        """It has been cancelled since it began. `ended` follows."""

    def ended(self, error: BaseException | None, timed_out: bool) -> bool:
        """Returns whether that is a run's outcome, to be counted and reported."""

    def returned(self, then: Callable[[], None] | None = None) -> None:
        """It is called once, and last, when the function has returned or will never be called.

        The job counts as busy until `then` is called.
        """


class TriggeredTask(Subtask, TaskFuture[Any]):
    """A try that is a one-shot job of its own."""

    request: RunRequest
    _began_at: int | None = None
    _told = False
    _unreturned: list[RunRequest]  # Whoever empties it tells the request.

    def _begin(self, state: int, now: int) -> bool:
        if self._load() == state and not _asks_later(self._config) and not self.request.may_start():
            self._withdraw()
        self._began_at = now  # First, or a canceller could take it for one that never will.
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

    def _abort(self, state: int = CANCELLED) -> None:
        if self._told:
            super()._abort(state)
        else:  # Whether a cancelled coroutine has failed is for the request to say.
            self.request.cancelled()
            error = cancellation(f"job {quote(self._name)} was cancelled")
            self._finish(None, error, self._began_at or 0, False)

    def _let_go(self) -> None:
        if not (self.done() and self._tell_returned(self._let_go_later)):
            super()._let_go()

    def _let_go_later(self) -> None:
        super()._let_go()

    def _on_done(self) -> None:
        if self._began_at is None:
            self._tell_returned(None)

    def _tell_returned(self, then: Callable[[], None] | None) -> bool:
        if (request := self._take_request()) is not None:
            request.returned(then)
        return request is not None

    def _take_request(self) -> RunRequest | None:
        try:
            return self._unreturned.pop()
        except IndexError:
            return None

    def _disown(self) -> None:
        self._unreturned.clear()
        super()._disown()

    def _stop_requested(self) -> bool:
        return self.request.stop_requested() or super()._stop_requested()

    def _planned(self) -> tuple[int | None, datetime | None]:
        return self.request.deadline_ns, self.request.slot

    def _describe(
        self,
        started: int,
        finished: int | None = None,
        error: BaseException | None = None,
        last_try: LastTry | None = None,
        key: str | None = None,
    ) -> Run:
        request = self.request
        return super()._describe(started, finished, error, (request.attempt, started), request.key)


class TriggeredRun(TriggeredTask, ExtraRun):
    """A try that is a run of its periodic job. One with no slot does not count in `times`."""

    def _is_scheduled(self) -> bool:
        return self.request.slot is not None

    def _let_go(self) -> None:
        if self.extras.current.get() is self:
            self.periodic._active = False  # The job is no longer running, though it stays busy.
        super()._let_go()

    def _let_go_later(self) -> None:
        """It may end the job, whose callbacks must not run on the thread of whoever asked."""
        if self.periodic.done():
            super()._let_go_later()
        else:
            self._config.loop.post(super()._let_go_later)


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

    def _is_open(self) -> bool:
        """Whether it may still start tries."""
        return not (self.done() or self._stop_requested())

    def _is_held_up(self, config: JobConfig) -> bool:
        """Whether a job has been holding the loop, and a try would have to wait for it."""
        loop, placement = config.loop, config.placement
        if self._cron is None and placement is not None and placement.from_any_thread:
            return False  # A one-shot goes straight to its workers.
        run = loop.runner.current() if isinstance(loop, BaseLoop) else None
        return run is not None and loop.now() - run.started_ns > _HELD_UP_NS

    def _is_idle(self) -> bool:
        return not self._busy and super()._is_idle()

    def _start_run(self, request: RunRequest) -> TaskFuture[Any]:
        """Try the job's own call, once no other run of it is in progress here."""
        extras = self._extra_runs()
        run = extras.make(TriggeredRun, self, without_retry(self._config), TRIGGERED)
        run.request, run._unreturned = request, [request]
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
        config: JobConfig,
        name: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> TaskFuture[Any]:
        """Try another call, beside any others. If this raises, the request hears nothing."""
        task = new_task(TriggeredTask, config, ASAP, TRIGGERED | UNREAD, fn, args)
        task._name, task.request, task._unreturned = name, request, [request]
        try:
            config.loop.accept(task)
        except BaseException:
            if task._take_request() is not None:
                raise
        self._track(task)
        return task

    def _track(self, task: TriggeredTask) -> None:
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

    def _report_error(self, error: BaseException, name: str, key: str | None) -> None:
        """Tell the error handler, and no observer, of something that is not a run's outcome."""
        reporter, now = self._config.loop.reporter, self._config.loop.now()
        run = self._describe(now, now, error, key=key)
        vars(run).update(name=name, _title=run._title.replace(quote(self._name), quote(name)))
        reporter.send(reporter.prepare(run, self, observed=False))

    def _planned(self) -> tuple[int | None, datetime | None]:
        return None, None


def _forget(tries: dict[Task, None], task: TriggeredTask) -> None:
    tries.pop(task, None)
    task._on_done()


def _asks_later(config: JobConfig) -> bool:
    """Whether a thread of another executor is sure to ask `_may_start`, and to do so here."""
    placement = config.placement
    is_near = isinstance(placement, External) and placement._is_near
    return is_near and workers_of(config) is not None and not process.exiting


def workers_of(config: JobConfig) -> object:
    """It is the same object for all jobs that compete for the same workers."""
    if isinstance(config.placement, External):
        return config.placement._target
    return config.loop if config.placement is None else config.placement


def free_workers(config: JobConfig, unstarted: int, unreturned: int) -> int:
    """How many more tries could start at once, beside those that were given to these workers."""
    placement, target = config.placement, workers_of(config)
    if placement is None or placement.awaits:
        return NEVER
    if isinstance(target, HasLoops):
        inner = [loop.config.placement for loop in target._loops()]
        if None in inner:
            return len(inner) - unreturned
        return sum(each.free_workers() for each in filter(None, inner)) - unstarted
    if isinstance(placement, External):  # The standard pools have no public way to tell.
        workers: int | None = getattr(target, "_max_workers", None)
        return min(workers - unreturned, placement.free_workers()) if workers else NEVER
    return placement.free_workers() - unstarted
