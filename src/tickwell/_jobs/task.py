"""A future with a call to make.

Each run goes through the same steps, wherever it is placed:

    _reserve    on the loop, so that a job's runs never overlap
    _begin      the swap that competes with cancelling and moving
    _finish     counts, completes and reports it; `_succeed` is the short way
    _release    lets the next run start; it also follows a `_begin` that lost

A call by a user is one swap and then `_update`, which makes everything else agree with the state.
Only `_update` has to be repeatable, so after Ctrl-C it is simply done again.

Besides `cancel`, `_close` cancels for a shutdown, `_withdraw` for a call that is about to raise,
`_disown` for a forked child, and `_abort` after the start.

`_fn`, `_args` and `_context` belong to whoever swaps the state out of waiting.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tickwell._futures.future import Future
from tickwell._futures.state import FutureLoop, FutureState
from tickwell._jobs.config import JobConfig
from tickwell._jobs.job_loop import Report
from tickwell._jobs.run import Run, new_run
from tickwell._util import native
from tickwell._util.checks import checked_context, checked_name
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import (
    ASAP,
    CANCELLED,
    CLOSED,
    FAILED,
    NEVER,
    NO_MORE_TRIES,
    PERIODIC,
    RUNNING,
    SUBMITTED,
    SUCCEEDED,
    TRIGGERED,
    WITHDRAWN,
)

T = TypeVar("T")

LastTry = tuple[int, int]  # Its number, and when it started.


class Task(FutureState):
    __slots__ = ("_args", "_config", "_context", "_flags", "_fn", "_name")

    if TYPE_CHECKING:
        _config: JobConfig
        _flags: int
        _fn: Any
        _args: Any
        _context: Context | None  # None stands for an empty one.
        _name: str

    def cancel(self) -> bool:
        """Cancel the job unless it has started. Returns whether it is now cancelled."""
        if self._cancel(CANCELLED):
            return True
        if native.load(self) == RUNNING:  # It did start, however soon a coroutine stops.
            return self._interrupt()
        return FAILED < native.load(self) < RUNNING

    def _cancel(self, state: int) -> bool:
        try:
            if not self._seize(state):
                return False
            if self._config.placement is not None:
                self._take_back()
            self._update()
            if self._side is not None:
                self._notify()
        except BaseException:
            self._repair()
            raise
        return True

    def _update(self) -> None:
        state = native.load(self)
        if state < RUNNING:
            self._retire(state)

    def _retire(self, state: int) -> None:
        config = self._config
        config.loop.retire(self, state)
        self._drop_call()
        if config.scope is not None:
            config.scope.discard(self)

    def _drop_call(self) -> None:
        native.lock(self)
        fn, args, context = self._fn, self._args, self._context  # noqa: F841
        self._fn = self._args = self._context = None  # In this order: see `copy_call`.
        native.unlock(self)

    def _complete(self, state: int, value: Any) -> None:
        """End a running task. Whoever sees it done finds its place free and its call gone."""
        self._config.loop.retire(self, state)
        self._drop_call()
        if native.complete(self, RUNNING, state, value):
            if self._config.scope is not None:
                self._config.scope.discard(self)
            if self._side is not None:
                self._notify()

    def _ends_in_next_pass(self) -> bool:
        loop = self._config.loop
        if not loop.awaits or self._config.placement is not None or self._flags & PERIODIC:
            return False
        if native.is_async(call_of(self)):
            return False
        return ASAP <= native.load(self) <= loop.now() and loop.in_loop()

    def _reserve(self) -> bool:
        return True

    def _begin(self, state: int, now: int) -> bool:
        return native.swap(self, state, RUNNING)

    def _succeed(self, value: Any, now: int) -> None:
        native.bump(self._config.loop._completed)
        self._complete(SUCCEEDED, value)

    def _release(self, now: int) -> None:
        pass

    def _lateness(self, started: int) -> int:
        """How long after its deadline a run began, or -1 if it had none."""
        deadline = self._planned()[0]
        return -1 if deadline is None else min(max(started - deadline, 0), NEVER)

    def _measure(self, started: int, now: int, ok: bool) -> None:
        recurring = self._flags & (PERIODIC | TRIGGERED) != 0 or self._is_part_of_a_job()
        lateness = self._lateness(started)
        for recorder in self._config.loop.recorders:
            recorder.record(self._name, recurring, lateness, now - started, now, ok)

    def _is_part_of_a_job(self) -> bool:
        return False

    # The rest is for the rarer paths and the interpreted modules, so it is looked up by name.

    def _finish(
        self,
        value: Any,
        error: BaseException | None,
        started: int,
        release: bool = True,
        last_try: LastTry | None = None,
    ) -> None:
        """End a run in any way, on any thread. Without `release`, its function is still going."""
        loop = self._config.loop
        now = loop.now()
        if not self._in_run():
            return
        failure, report = self._failure(error), None
        try:
            report = self._report(started, now, failure, last_try)
            if loop.recorders:
                self._measure(started, now, failure is None)
        except MemoryError:
            pass  # It costs the report alone.
        try:
            native.bump(loop._completed if failure is None else loop._failed)
            self._record(value, error, now, release)
            if release:
                self._release(now)
        finally:
            if report is not None:
                loop.reporter.send(report)

    def _report(
        self, started: int, now: int, failure: BaseException | None, last_try: LastTry | None
    ) -> Report | None:
        """It is made before the run ends, since a closed scope then forgets whom to tell."""
        loop, scope = self._config.loop, self._config.scope
        observed = loop.observers or (scope is not None and scope.observers)
        if not observed and (failure is None or self._flags & SUBMITTED):
            return None
        return loop.reporter.prepare(self._describe(started, now, failure, last_try), self)

    def _in_run(self) -> bool:
        return native.load(self) == RUNNING

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return error

    def _record(self, value: Any, error: BaseException | None, now: int, returned: bool) -> None:
        self._complete(SUCCEEDED if error is None else FAILED, value if error is None else error)

    def _abort(self, state: int = CANCELLED) -> None:
        """End a run with no outcome. It must still be released."""
        if native.load(self) == RUNNING:
            self._complete(state, None)

    def _returned(self, _: object = None) -> None:
        """Release a run that was ended before its function had returned."""
        self._release(self._config.loop.now())

    def _recover(self, error: BaseException, started: int) -> None:
        """Finish a run whose ending was cut short by `error`. It can be repeated."""
        if (next_try := self._config.loop.next_try.get(self)) is not None:
            next_try._refresh()
            return
        self._finish(None, error, started, False)
        self._returned()
        self._repair()

    def _may_start(self, now: int) -> bool:
        """For a run that began when it was handed to another executor, which now calls it."""
        return True

    def _watch_for_overrun(self) -> None:
        """On the loop: a run of a periodic job is leaving it, and may overrun unseen."""

    def _turned_away(self) -> None:
        """The other executor has refused or cancelled this try, which will now fail."""

    def _interrupt(self) -> bool:
        """`cancel()` has found it running. Returns whether it was between tries."""
        loop = self._config.loop
        self._flags |= NO_MORE_TRIES  # We write this and read `next_try`; a try does the reverse.
        native.fence()
        if (next_try := loop.next_try.get(self)) is not None and next_try._cancel_as(CANCELLED):
            return True
        if loop.awaits or self._config.placement is not None:
            loop.post(self._stop)
        return False

    def _stop(self) -> None:
        """On the loop: ask it to stop, if it is a running coroutine."""
        loop = self._config.loop
        if (run := loop.run_of.get(loop.next_try.get(self, self))) is not None:
            run.stop()

    def _reconsider(self) -> None:
        """Something has happened that may rule out another try."""
        if (next_try := self._config.loop.next_try.get(self)) is not None:
            next_try._reconsider()

    def _take_back(self) -> None:
        """If it waits for a worker, it need not get to the front in order to be released."""
        if self in self._config.loop.waiting:
            self._config.loop.post(self._leave_queue)  # Here, Ctrl-C could strand its reservation.

    def _leave_queue(self) -> None:
        if self._config.loop.waiting.pop(self, None) is not None:
            self._returned()

    def _cancel_as(self, state: int) -> bool:
        return self._cancel(state)

    def _close(self) -> bool:
        return self._cancel(CLOSED)

    def _withdraw(self) -> bool:
        """Take back a call that is about to raise, unless the job has started or ended."""
        return self._cancel(WITHDRAWN)

    def _refresh(self) -> None:
        self._update()

    def _repair(self) -> None:
        """Finish whatever an exception has cut short."""
        if native.load(self) < RUNNING:
            self._take_back()
        self._update()
        if native.load(self) < RUNNING:
            self._notify()

    def _disown(self) -> None:
        if isinstance(self._fn, HelperCall):
            self._fn.disown()
        FutureState._disown(self)
        self._retire(WITHDRAWN)

    def _runs_at_close(self) -> bool:
        """Whether a close must leave it to run, though it is not due. It may be hurried."""
        fn = call_of(self)
        return isinstance(fn, HelperCall) and fn.hurry()

    def _stop_requested(self) -> bool:
        scope, loop = self._config.scope, self._config.loop
        if isinstance(call_of(self), HelperCall):  # A close needs it done.
            return self._is_given_up()
        return (scope is not None and scope.closed) or loop.exiting or loop.halted()

    def _is_given_up(self) -> bool:
        """Whether its scope's close, or its executor's shutdown, has run out of time."""
        scope = self._config.scope
        return (scope is not None and scope.gave_up) or self._config.loop.halted()

    def _should_stop(self, try_started: int, finished: int | None) -> bool:
        if self._stop_requested() or vars(self).get("_timed_out_try") == try_started:
            return True
        if finished is not None or self._config.timeout_ns == NEVER or not self._in_run():
            return False
        return self._config.loop.now() - try_started > self._config.timeout_ns

    def _event_loop(self) -> FutureLoop:
        return self._config.loop

    def _planned(self) -> tuple[int | None, datetime | None]:
        """The deadline and the slot of the latest run."""
        return None, None

    def _describe(
        self,
        started: int,
        finished: int | None = None,
        error: BaseException | None = None,
        last_try: LastTry | None = None,
        key: str | None = None,
    ) -> Run:
        attempt, try_started = last_try or (1, started)
        deadline, slot = self._planned()
        return new_run(
            name=self._name,
            future=self._job(),
            deadline_ns=deadline,
            slot=slot,
            started_ns=started,
            finished_ns=finished,
            error=error,
            attempt=attempt,
            key=key,
            _try_started=try_started,
            _title=self._title(),
            _should_stop=partial(self._should_stop, try_started, finished),
        )

    def _title(self) -> str:
        """What the log calls it."""
        scope, job = self._config.scope, f"job {quote(self._name)}"
        return job if scope is None else f"scope {quote(scope.name)}: {job}"


@public()
class TaskFuture(Task, Future[T]):
    """What `submit` returns."""

    def _label(self) -> str:
        return f"Future {quote(self._name)} {self._status()}"


native.recycle(TaskFuture)


class Subtask(Task):
    """A task whose steps can be overridden in an interpreted module."""

    __slots__ = ()

    def _reserve(self) -> bool:
        return True

    def _begin(self, state: int, now: int) -> bool:
        return native.swap(self, state, RUNNING)

    def _release(self, now: int) -> None:
        self._let_go()  # Compiled, an override of this method would have to return a number.

    def _let_go(self) -> None:
        pass

    def _is_part_of_a_job(self) -> bool:
        return True


class HelperCall:
    """The function of a helper's timer, which has a future of its own to look after."""

    __slots__ = ()

    def hurry(self) -> bool:
        """Its scope or executor is closing. Returns whether its timer is to outlast that."""
        return False

    def disown(self) -> None:
        """In a forked child: its timer has been cancelled, and no callback will say so."""

    def users_call(self) -> Callable[[], Any] | None:
        """In the run's context: the call that it stands for, or None if it is all our own."""
        return None


K = TypeVar("K", bound=Task)


def new_task(
    cls: type[K],
    config: JobConfig,
    state: int,
    flags: int,
    fn: Callable[..., Any] | None,
    args: tuple[Any, ...],
) -> K:
    task = cls.__new__(cls)
    native.init(task, state)
    task._config = config
    task._flags = flags if config.scope is None else flags | config.scope.flags
    task._fn = fn
    task._args = args
    task._context = None
    task._name = ""
    return task


def name_of(fn: object) -> str:
    name = native.qualname(fn)
    if type(name) is str:
        return name
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__qualname__


def equip(job: Task, name: str | None, context: Context | None) -> None:
    """Give a new job its name and context, by default its function's and its caller's.

    A periodic job outlives the request that made it, and so gets none of that request's context.
    """
    known = native.qualname(job._fn) if name is None else name
    if type(known) is not str:
        known = name_of(job._fn) if name is None else checked_name(name)
    job._name = known
    if context is not None:
        job._context = checked_context(context).copy()
    elif not job._flags & PERIODIC:
        job._context = native.capture_context() or None


def call_of(task: Task) -> Any:
    """Its function, or None. Any thread may ask."""
    native.lock(task)
    fn = task._fn
    native.unlock(task)
    return fn


def copy_call(source: Task, target: Task) -> None:
    """Give `target` the name and call of `source`. The context is copied for each run."""
    native.lock(source)
    context, args, fn = source._context, source._args, source._fn
    native.unlock(source)
    target._name, target._fn, target._args = source._name, fn, args
    target._context = None if context is None else context.copy()


def begin(job: Task, state: int, now: int) -> bool:
    return job._begin(state, now)
