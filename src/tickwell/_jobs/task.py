"""A future with a call to make.

Each run goes through the same steps, wherever it is placed:

    _reserve    on the loop, so that a job's runs never overlap
    _begin      the swap that competes with cancelling and moving
    _finish     counts, completes and reports it; `_succeed` is the short way
    _release    lets the next run start; it also follows a `_begin` that lost

A call by a user is one swap and then `_update`, which makes everything else agree with the word.
Only `_update` has to be repeatable, so after Ctrl-C it is simply done again.

`_fn`, `_args` and `_context` belong to whoever swaps the word out of waiting.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from tickwell._futures.future import Future
from tickwell._futures.owner import Owner
from tickwell._futures.run import Run
from tickwell._futures.state import FutureState
from tickwell._util import native
from tickwell._util.checks import checked_context, checked_name
from tickwell._util.errors import not_awaited, quote
from tickwell._util.public import public
from tickwell._util.states import (
    CANCELLED,
    CLOSED,
    FAILED,
    RUNNING,
    SUBMITTED,
    SUCCEEDED,
    WITHDRAWN,
)

T = TypeVar("T")
K = TypeVar("K", bound="Task")


def name_of(fn: Any) -> str:
    name = native.qualname(fn)
    if type(name) is str:
        return name
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__qualname__


class Task(FutureState):
    __slots__ = ("_args", "_context", "_flags", "_fn", "_name")

    if TYPE_CHECKING:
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
            return self._owner.loop.interrupt(self)
        return bool(FAILED < native.load(self) < RUNNING)

    def _cancel(self, state: int) -> bool:
        try:
            if not self._seize(state):
                return False
            self._update()
            if self._side is not None:
                self._notify()
        except BaseException:
            self._repair()
            raise
        return True

    def _update(self) -> None:
        word = native.load(self)
        if word < RUNNING:
            self._retire(word)

    def _retire(self, state: int) -> None:
        owner = self._owner
        owner.loop.retire(self, state)
        self._drop_call()
        if owner.scope is not None:
            owner.scope.discard(self)

    def _drop_call(self) -> None:
        native.lock(self)
        fn, args, context = self._fn, self._args, self._context  # noqa: F841
        self._fn = self._args = self._context = None  # In this order: see `copy_call`.
        native.unlock(self)

    def _complete(self, state: int, value: Any) -> None:
        """End a running task. Whoever sees it done finds its place free and its call gone."""
        self._owner.loop.retire(self, state)
        self._drop_call()
        if native.complete(self, RUNNING, state, value):
            if self._owner.scope is not None:
                self._owner.scope.discard(self)
            if self._side is not None:
                self._notify()

    def _reserve(self) -> bool:
        return True

    def _begin(self, word: int, now: int) -> bool:
        return native.swap(self, word, RUNNING)

    def _succeed(self, value: Any, started: int, now: int) -> None:
        native.bump(self._owner.loop._completed)
        self._complete(SUCCEEDED, value)

    def _release(self, now: int) -> None:
        pass

    # The rest is for the rarer paths and the interpreted modules, so it is looked up by name.

    def _finish(
        self,
        value: Any,
        error: BaseException | None,
        started: int,
        last_try: Task | None = None,
        release: bool = True,
    ) -> None:
        """End a run in any way, on any thread. Without `release`, its function is still going."""
        loop = self._owner.loop
        now = loop.now()
        if type(value) is CoroutineType:
            value.close()
            value, error = None, not_awaited(self._name)
        if not self._in_run():
            return
        failure, run = self._failure(error), None
        try:
            if loop.observers or (failure is not None and not self._flags & SUBMITTED):
                run = self._describe(started, now, failure)
                run._task = last_try or self
        except MemoryError:
            pass  # It costs the report alone.
        try:
            native.bump(loop._completed if failure is None else loop._failed)
            self._record(value, error, now, release)
            if release:
                self._release(now)
        finally:
            if run is not None:
                loop.report(run, self)

    def _in_run(self) -> bool:
        return bool(native.load(self) == RUNNING)

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return error

    def _record(self, value: Any, error: BaseException | None, now: int, returned: bool) -> None:
        self._complete(SUCCEEDED if error is None else FAILED, value if error is None else error)

    def _abort(self, state: int = CANCELLED) -> None:
        """End a run with no outcome. It must still be released."""
        if native.load(self) == RUNNING:
            self._complete(state, None)

    def _close(self) -> bool:
        return self._cancel(CLOSED)

    def _withdraw(self) -> bool:
        """Take back a call that is about to raise, unless the job has started or ended."""
        return self._cancel(WITHDRAWN)

    def _refresh(self) -> None:
        self._update()

    def _repair(self) -> None:
        """Finish whatever an exception has cut short."""
        self._update()
        if native.load(self) < RUNNING:
            self._notify()

    def _disown(self) -> None:
        """In a forked child: cancel it without telling anybody."""
        self._forget_callbacks()
        while (word := native.load(self)) >= RUNNING and not native.swap(self, word, WITHDRAWN):
            pass
        self._retire(WITHDRAWN)

    def _stop_requested(self) -> bool:
        scope, loop = self._owner.scope, self._owner.loop
        return (scope is not None and scope.closed) or loop.exiting or loop.halted()

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        future: Any = self
        return Run(self._name, future, None, None, started, finished, error)

    def _current(self, started: int) -> Run:
        run = self._describe(started, None, None)
        run._task = self
        return run


@public()
class TaskFuture(Task, Future[T]):
    """What `submit` returns."""

    def _label(self) -> str:
        return f"Future {quote(self._name)} {self._status()}"


native.recycle(TaskFuture)


class Subtask(Task):
    """An extra run or a try. Its steps can be overridden in an interpreted module."""

    __slots__ = ()

    def _reserve(self) -> bool:
        return True

    def _begin(self, word: int, now: int) -> bool:
        return native.swap(self, word, RUNNING)

    def _release(self, now: int) -> None:
        self._let_go()  # Compiled, an override of this method would have to return a number.

    def _let_go(self) -> None:
        pass

    def _succeed(self, value: Any, started: int, now: int) -> None:
        self._finish(value, None, started)


def new_task(
    cls: type[K], owner: Owner, word: int, flags: int, fn: Callable[..., Any] | None, args: Any
) -> K:
    task = cls.__new__(cls)
    native.init(task, word)
    task._owner = owner
    task._flags = flags if owner.scope is None else flags | owner.scope.flags
    task._fn = fn
    task._args = args
    task._context = None
    task._name = ""
    return task


def equip(job: Task, name: str | None, context: Context | None) -> None:
    """Give a new job its name and context, by default its function's and its caller's."""
    known = native.qualname(job._fn) if name is None else name
    if type(known) is not str:
        known = name_of(job._fn) if name is None else checked_name(name)
    job._name = known
    if context is None:
        job._context = native.capture_context() or None
    else:
        job._context = checked_context(context).copy()


def copy_call(source: Task, target: Task) -> bool:
    """Give `target` the name and call of `source`, with a fresh context, unless it has let go."""
    native.lock(source)
    context, args, fn = source._context, source._args, source._fn
    native.unlock(source)
    target._name, target._fn, target._args = source._name, fn, args
    target._context = None if context is None else context.copy()
    return fn is not None


def begin(job: Task, word: int, now: int) -> bool:
    return job._begin(word, now)


def release(job: Task) -> None:
    job._release(job._owner.loop.now())
