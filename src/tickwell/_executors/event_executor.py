"""Netty's AbstractEventExecutor: tasks and promises, on a loop that a subclass supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, Unpack

from tickwell._futures import promise
from tickwell._futures.future import Future
from tickwell._futures.promise import Promise
from tickwell._jobs import task
from tickwell._jobs.config import JobConfig
from tickwell._jobs.task import TaskFuture
from tickwell._util.attributes import on_first_use
from tickwell._util.checks import not_callable
from tickwell._util.durations import SYSTEM_CLOCK, Clock
from tickwell._util.public import public
from tickwell._util.states import ASAP, EXECUTED, ON_LOOP, SUBMITTED, UNREAD

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Compiled, these are C variables, and the names that annotations use stay in the module.
_Promise, _TaskFuture = Promise, TaskFuture


class Submitting:
    """The methods that a scope and a group have too. `_job_config` says whose the next job is."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _job_config(self) -> JobConfig: ...

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` soon, and return its future."""
        if not callable(fn):
            raise not_callable(fn, "submit(fn, *args)")
        call = partial(fn, **kwargs) if kwargs else fn
        job = task.new_task(_TaskFuture, self._job_config, ASAP, SUBMITTED, call, args)
        task.equip(job, None, None)
        job._config.loop.accept(job)
        return job

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on this executor."""
        return _new_promise(self._job_config)


class Executing(Submitting):
    """`execute`, for the schedulers whose loop is ours."""

    __slots__ = ()

    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread. A failure goes to the error handler."""
        if not callable(fn):
            raise not_callable(fn, "execute(fn, *args)")
        flags = EXECUTED | UNREAD | ON_LOOP
        job = task.new_task(_TaskFuture, self._job_config, ASAP, flags, fn, args)
        task.equip(job, None, None)
        job._config.loop.accept(job)


def _new_promise(config: JobConfig) -> Promise[Any]:
    return promise.new_promise(_Promise, config.loop)


def _new_loop(executor: AbstractEventExecutor) -> JobConfig:
    from tickwell._loop.subclass_loop import SubclassLoop

    return SubclassLoop(executor._clock, executor).config


@public()
class AbstractEventExecutor(Submitting, Executor, ABC):
    """Supply `execute` and `in_event_loop`, and get `submit`, `map` and `new_promise`."""

    _clock: Clock = SYSTEM_CLOCK
    _job_config: JobConfig = on_first_use(_new_loop)  # So a subclass need not call `__init__`.

    @abstractmethod
    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread, soon and in order. Safe from any thread."""

    @abstractmethod
    def in_event_loop(self) -> bool:
        """Whether this is the loop thread."""

    def _cannot_schedule(self, *args: Any, **kwargs: Any) -> Any:
        """Not available here."""
        raise NotImplementedError(
            f"{type(self).__name__} keeps no timers: derive it from AbstractScheduledEventExecutor"
        )

    if TYPE_CHECKING:
        schedule: Callable[..., Any]
        schedule_at_ns: Callable[..., Any]
        schedule_at: Callable[..., Any]
        schedule_at_fixed_rate: Callable[..., Any]
        schedule_with_fixed_delay: Callable[..., Any]
        schedule_cron: Callable[..., Any]
    else:
        schedule = schedule_at_ns = schedule_at = schedule_cron = _cannot_schedule
        schedule_at_fixed_rate = schedule_with_fixed_delay = _cannot_schedule
