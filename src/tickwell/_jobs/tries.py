"""The end of a try, and the tries that follow a failed one.

A run's first try is the job itself. Each later one is a `Try`: a timer with the job's call, which
starts wherever the job did. Its own state settles whether it starts or is cancelled, and whoever
ends it either makes the next or ends the job's run.

A function that has timed out cannot be killed. Its try ends at once, and whatever must not overlap
it waits for the promise `returned`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from tickwell._futures.promise import Promise
from tickwell._jobs.config import RetryPolicy
from tickwell._jobs.results import refuse_unfinished
from tickwell._jobs.run import Run
from tickwell._jobs.task import LastTry, Task, copy_call
from tickwell._jobs.timer import ScheduledFuture, new_timer
from tickwell._util import native
from tickwell._util.clock import later
from tickwell._util.errors import is_ctrl_c, quote, wait_for_memory
from tickwell._util.states import (
    CANCELLED,
    CLOSED,
    DAEMON,
    FINAL,
    INTERNAL,
    NEVER,
    NO_MORE_TRIES,
    ON_LOOP,
    PERIODIC,
    SUCCEEDED,
    UNREAD,
)

Returned = Promise[None] | None  # None if the function has returned already.


def call_for(task: Task, awaits: bool) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """What to call for one try, in a place that `awaits` what it returns, or does not."""
    scope = task._config.scope
    around = None if scope is None else scope.around
    if around is None:
        return task._fn, task._args
    return around, (awaits, task._fn, task._args)


def end_try(
    task: Task, value: Any, error: BaseException | None, started: int, returned: Returned = None
) -> None:
    """On any thread: queue another try, or end the run."""
    if error is None and value is not None:
        error = refuse_unfinished(task._name, value, task._flags & UNREAD != 0)
    retry = task._config.retry
    if error is not None and retry is not None and task._in_run():
        error = _try_again(task, retry, error, started, returned)
        if error is None:
            return
    try:
        task._finish(value, error, started, returned is None)
    finally:
        if returned is not None:
            returned.add_done_callback(task._returned)


def timeout_error(task: Task, started: int, value: object = None) -> TimeoutError:
    """Note that a try has timed out. `value` is what came too late, and is dropped."""
    refuse_unfinished(task._name, value, False)
    vars(task.job if isinstance(task, Try) else task)["_timed_out_try"] = started
    seconds = task._config.timeout_ns / 1e9
    return TimeoutError(f"job {quote(task._name)} timed out after {seconds:g} s")


def recover_on_loop(task: Task, fault: BaseException, started: int, _: object = None) -> None:
    """A run's ending has failed away from any runner, so the loop must do what is left."""
    wait_for_memory()
    task._config.loop.post(partial(task._recover, fault, started))
    if is_ctrl_c(fault):
        raise fault


def _try_again(
    task: Task, retry: RetryPolicy, error: BaseException, started: int, returned: Returned
) -> BaseException | None:
    """Returns the error that the run ends with, or None if another try is queued."""
    job, attempt, run_started = task, 1, started
    if isinstance(task, Try):
        job, attempt, run_started = task.job, task.attempt, task.run_started
    loop = job._config.loop
    context = Context() if task._context is None else task._context.copy()
    broken: list[BaseException | None] = [None]
    wait_ns = native.call(context, retry._next_wait_ns, (error, attempt, loop.random), broken)
    deadline = NEVER if wait_ns is None else later(loop.now(), wait_ns)
    if deadline == NEVER or _must_end(job):
        return error if broken[0] is None else broken[0]

    flags = job._flags & (ON_LOOP | DAEMON | UNREAD) | INTERNAL
    next_try = new_timer(Try, job._config, deadline if returned is None else NEVER, flags, None, ())
    next_try.follow(task, job, run_started, error, (attempt, started), returned)
    if returned is not None:
        returned.add_done_callback(lambda _: next_try._move_to(deadline))
    return None


def _must_end(job: Task) -> bool:
    if job._flags & NO_MORE_TRIES or job._stop_requested():
        return True
    return job._config.loop.timer_cutoff < NEVER - 1 and not job._flags & FINAL


class Try(ScheduledFuture[None]):
    job: Task
    attempt: int
    run_started: int
    _last_error: BaseException | None
    _last_try: LastTry
    _last_returned: Returned

    def follow(
        self,
        ended: Task,
        job: Task,
        run_started: int,
        error: BaseException,
        last_try: LastTry,
        returned: Returned,
    ) -> None:
        loop = job._config.loop
        self.job, self.attempt, self.run_started = job, last_try[0] + 1, run_started
        self._last_error, self._last_try, self._last_returned = error, last_try, returned
        copy_call(ended, self)
        self.add_done_callback(Try._on_done)
        loop.register(self)
        loop.next_try[job] = self
        native.fence()
        if isinstance(ended, Try):
            ended._leave()
        self._refresh()
        self._reconsider()

    def _leave(self) -> None:
        self._last_error = None
        self._abort(SUCCEEDED)

    def _finish(
        self,
        value: Any,
        error: BaseException | None,
        started: int,
        release: bool = True,
        last_try: LastTry | None = None,
    ) -> None:
        if self._in_run():
            self._leave()
            self._config.loop.next_try.pop(self.job, None)  # Whoever calls us is in another list.
            self.job._finish(value, error, self.run_started, release, (self.attempt, started))

    def _returned(self, _: object = None) -> None:
        if not self.cancelled():  # Then `_on_done` releases the job.
            self.job._returned()

    def _reconsider(self) -> None:
        if _must_end(self.job):
            self._cancel_as(self._why_cancelled())

    def _why_cancelled(self) -> int:
        """A holder who cancels a job wants to hear no more of it. Shutdown tells of its error."""
        job = self.job
        by_holder = job._flags & NO_MORE_TRIES or job._job()._load() == CANCELLED
        return CANCELLED if by_holder and not self._is_given_up() else CLOSED

    def _abort(self, state: int = CANCELLED) -> None:
        super()._abort(CLOSED if state == CANCELLED and self._is_given_up() else state)

    def _on_done(self) -> None:
        if self.cancelled():
            try:
                self._end_cancelled()
            except BaseException as fault:
                recover_on_loop(self, fault, self.run_started)

    def _end_cancelled(self) -> None:
        job, loop, state = self.job, self._config.loop, self._load()
        error, self._last_error = self._last_error, None
        if state == CLOSED and job._job()._flags & PERIODIC:
            job._finish(None, error, self.run_started, False, self._last_try)
        else:
            tell = state == CLOSED
            report = tell and job._report(self.run_started, loop.now(), error, self._last_try)
            job._abort(state)
            if report:
                loop.reporter.send(report)
        self._once_returned(job._returned)
        loop.next_try.pop(job, None)  # Last, since this thread may be in no list of the loop's.
        loop.request_pass()  # A shutdown may be waiting, and the queue holds the job through us.

    def _refresh(self) -> None:
        super()._refresh()
        if self.cancelled():  # That may have left another note of us in the loop's inbox.
            self._config.loop.request_pass()

    def _once_returned(self, then: Callable[[object], None]) -> None:
        if self._last_returned is None:
            then(None)
        else:
            self._last_returned.add_done_callback(then)

    def _recover(self, error: BaseException, started: int) -> None:
        next_try = self._config.loop.next_try
        if next_try.get(self.job, self) is self:
            self._forget_callbacks()
            self._withdraw()
            self._leave()
            next_try.pop(self.job, None)
        self.job._recover(error, self.run_started)

    def _refused(self, error: Exception) -> None:
        self._close()

    def _job(self) -> Any:
        return self.job._job()

    def _describe(
        self,
        started: int,
        finished: int | None = None,
        error: BaseException | None = None,
        last_try: LastTry | None = None,
        key: str | None = None,
    ) -> Run:
        return self.job._describe(self.run_started, finished, error, (self.attempt, started))
