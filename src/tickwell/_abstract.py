"""An executor with one loop thread, which the subclass supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, ParamSpec, TypeVar, TypeVarTuple, Unpack

from tickwell import _task
from tickwell._codes import EXECUTED, SUBMITTED
from tickwell._errors import not_callable
from tickwell._future import Future
from tickwell._promise import Promise
from tickwell._task import TaskFuture
from tickwell._time import SYSTEM_CLOCK
from tickwell._timetable import Timetable

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class _OnFirstUse:
    """Makes `_core` when it is first read, so that a subclass need not call `__init__`."""

    def __get__(self, executor: Any, owner: object = None) -> Any:
        if executor is None:
            return self
        clock = getattr(executor, "_clock", SYSTEM_CLOCK)
        core = Timetable(clock, executor.in_event_loop, executor.execute)
        return vars(executor).setdefault("_core", core)  # of racing first users, one wins


class AbstractEventExecutor(Executor, ABC):
    """Supply `execute` and `in_event_loop`, and get `submit`, `map` and `new_promise`."""

    _core: Any = _OnFirstUse()

    @abstractmethod
    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread, soon and in order. Safe from any thread."""

    @abstractmethod
    def in_event_loop(self) -> bool:
        """Whether this is the loop thread."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` soon, and return its future."""
        if not callable(fn):
            raise not_callable(fn, "submit(fn, *args)")
        future: Future[T] = _submit(self._core, partial(fn, **kwargs) if kwargs else fn, args)
        return future

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on this executor."""
        return Promise._make(self._core)

    def _cannot_schedule(self, *args: Any, **kwargs: Any) -> Any:
        """Not available here."""
        raise NotImplementedError(
            f"{type(self).__name__} keeps no timers: derive it from AbstractScheduledEventExecutor"
        )

    schedule: Callable[..., Any] = _cannot_schedule
    schedule_at_ns: Callable[..., Any] = _cannot_schedule
    schedule_at: Callable[..., Any] = _cannot_schedule
    schedule_at_fixed_rate: Callable[..., Any] = _cannot_schedule
    schedule_with_fixed_delay: Callable[..., Any] = _cannot_schedule
    schedule_cron: Callable[..., Any] = _cannot_schedule


def _submit(core: Timetable, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    task = _task.new_task(TaskFuture, core, SUBMITTED, fn, args)
    core.equip(task, None, None, None)
    core.add_task(task)
    return task


def execute(core: Timetable, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
    """The shipped executors' `execute`."""
    if not callable(fn):
        raise not_callable(fn, "execute(fn, *args)")
    task = _task.new_task(TaskFuture, core, EXECUTED, fn, args)
    core.equip(task, None, None, None)
    task._traits = EXECUTED  # on the loop, whatever the executor's default
    core.add_task(task)
