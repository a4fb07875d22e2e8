"""A future with a call to make.

`_fn`, `_args` and `_context` belong to whoever swaps the word out of waiting: the runner or a
canceller. `_name` never changes, so any thread may read it.
"""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from tickwell import _native
from tickwell._codes import ASAP, CANCELLED, RUNNING, TIMED
from tickwell._completion import Completion, Owner
from tickwell._future import Future
from tickwell._run import Run
from tickwell._watchers import Watchers

T = TypeVar("T")


def name_of(fn: Any) -> str:
    name = getattr(fn, "__qualname__", None)
    if type(name) is str:
        return name
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__qualname__


class Task(Completion):
    __slots__ = ("_args", "_context", "_counted", "_fn", "_name", "_traits")

    def _bind(
        self, owner: Owner, word: int, traits: int, fn: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        _native.init(self, word)
        self._owner = owner
        self._value = None
        self._watched = False
        self._traits = traits
        self._counted = False  # whether it is in the owner's pending count
        self._fn: Any = fn
        self._args: Any = args
        self._context: Context | None = None  # None stands for an empty one
        self._name = ""

    def cancel(self) -> bool:
        """Cancel the job unless it has started. Returns whether it is now cancelled."""
        try:
            if self._seize(CANCELLED):
                self._drop(True)
                return True
        except BaseException:  # Ctrl-C: do not leave it half done
            if _native.load(self) == CANCELLED:
                self._drop(True)
            raise
        if _native.load(self) == RUNNING:
            self._owner.interrupt(self)
            return False  # it did start, however soon a coroutine stops
        return bool(_native.load(self) == CANCELLED)

    def _withdraw(self) -> bool:
        """Take back a call that is about to raise, unless the job has started or ended."""
        try:
            if not self._seize(CANCELLED):
                return False
            self._drop(False)
        except BaseException:  # as in `cancel`
            if _native.load(self) == CANCELLED:
                self._drop(False)
            raise
        return True

    def _drop(self, counts: bool) -> None:
        """Clear up after a cancel. Every step can be repeated."""
        self._owner.retire(self, counts)
        self._fn = self._args = self._context = None
        if self._traits & TIMED:  # a task needs nothing: the loop skips it
            self._owner.changed(self)
        if self._watched:
            self._notify()

    def _finish(self, state: int, value: Any) -> None:
        """End a running task. Whoever sees it done finds its place free and its call gone."""
        self._owner.retire(self, state == CANCELLED)
        self._fn = self._args = self._context = None
        self._publish(state, value)

    # The rest is for the interpreted modules, which cannot reach the C fields and methods.

    def _begin(self) -> bool:
        return self._seize(RUNNING)

    def _end(self, state: int, value: Any) -> None:
        if _native.load(self) == RUNNING:
            self._finish(state, value)

    def _disown(self) -> None:
        """Cancel without telling anybody, in a forked child."""
        self._counted = False
        _native.unhide(self)
        if _native.load(self) >= RUNNING:
            _native.init(self, CANCELLED)
        if self._watched:
            self._side = Watchers()
        self._fn = self._args = self._context = None

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        future: Any = self
        return Run(self._name, future, None, None, started, finished, error)


class TaskFuture(Task, Future[T]):
    """What `submit` returns."""

    def _label(self) -> str:
        return f"Future {self._name!r} {self._status()}"


def new_task(
    cls: Any, owner: Owner, traits: int, fn: Callable[..., Any], args: tuple[Any, ...]
) -> Any:
    task = cls.__new__(cls)
    task._bind(owner, ASAP, traits, fn, args)
    return task
