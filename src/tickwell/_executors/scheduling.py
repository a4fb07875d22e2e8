"""The methods that every scheduler has, and that are called too often to be interpreted.

A scheduler only has to say, in `_job_owner`, which loop its next job is for.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, Unpack

from tickwell._executors.job_options import placed, supervised
from tickwell._futures import promise
from tickwell._futures.future import Future
from tickwell._futures.owner import Owner
from tickwell._futures.promise import Promise
from tickwell._jobs import task, timer
from tickwell._jobs.retry import Retry
from tickwell._jobs.task import TaskFuture
from tickwell._jobs.timer import ScheduledFuture
from tickwell._placement.external import RunOn
from tickwell._util import clock
from tickwell._util.checks import not_callable
from tickwell._util.durations import Duration
from tickwell._util.states import ASAP, EXECUTED, ON_LOOP, SUBMITTED

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Compiled, these are C variables, and the names that annotations use stay in the module.
_Promise, _TaskFuture, _ScheduledFuture = Promise, TaskFuture, ScheduledFuture


class Submitting:
    __slots__ = ()

    if TYPE_CHECKING:
        _job_owner: Any

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` soon, and return its future."""
        if not callable(fn):
            raise not_callable(fn, "submit(fn, *args)")
        call = partial(fn, **kwargs) if kwargs else fn
        job = task.new_task(_TaskFuture, self._job_owner, ASAP, SUBMITTED, call, args)
        task.equip(job, None, None)
        job._owner.loop.accept(job)
        return job

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on this executor."""
        return promise.new_promise(_Promise, self._job_owner)


class Executing:
    __slots__ = ()

    if TYPE_CHECKING:
        _job_owner: Any

    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread. A failure goes to the error handler."""
        if not callable(fn):
            raise not_callable(fn, "execute(fn, *args)")
        job = task.new_task(_TaskFuture, self._job_owner, ASAP, EXECUTED | ON_LOOP, fn, args)
        task.equip(job, None, None)
        job._owner.loop.accept(job)


class Delaying:
    __slots__ = ()

    if TYPE_CHECKING:
        _job_owner: Any

    def schedule(
        self,
        delay: Duration,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, `delay` seconds from now."""
        if not callable(fn):
            raise not_callable(fn, "schedule(delay, fn, *args)", delay)
        owner = _with_options(self._job_owner, run_on, timeout, retry)
        job = timer.new_timer(
            _ScheduledFuture, owner, clock.after(owner.loop.now(), delay, "delay"), 0, fn, args
        )
        task.equip(job, name, context)
        owner.loop.accept(job)
        return job


def _with_options(owner: Owner, run_on: Any, timeout: Any, retry: Any) -> Owner:
    stays = run_on is None or (owner.placement is None and type(run_on) is str and run_on == "loop")
    if stays and timeout is None and retry is None:
        return owner
    return supervised(placed(owner, run_on), timeout, retry)
