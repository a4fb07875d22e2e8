"""The two base classes for an executor whose loop the subclass supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, TypeVarTuple, Unpack

from tickwell._executors.methods import Scheduling
from tickwell._executors.polling import Polling
from tickwell._executors.scheduling import Submitting
from tickwell._loop.base_loop import BaseLoop
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._util.attributes import OnFirstUse
from tickwell._util.durations import SYSTEM_CLOCK, Clock
from tickwell._util.errors import quote
from tickwell._util.public import public

Ts = TypeVarTuple("Ts")


class SubclassDriver(Driver):
    binds_thread = False

    def __init__(self, executor: AbstractEventExecutor) -> None:
        self.executor = executor


def _new_loop(executor: AbstractEventExecutor) -> object:
    clock = getattr(executor, "_clock", SYSTEM_CLOCK)
    return BaseLoop(clock, SubclassDriver(executor), None, LoopOptions()).owner


@public()
class AbstractEventExecutor(Submitting, Executor, ABC):
    """Supply `execute` and `in_event_loop`, and get `submit`, `map` and `new_promise`."""

    _job_owner = OnFirstUse(_new_loop)  # So a subclass need not call `__init__`.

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


@public()
class AbstractScheduledEventExecutor(Scheduling, Polling, AbstractEventExecutor):
    """Adds a deadline queue. The subclass's loop polls it, and decides how to sleep."""

    _clock = SYSTEM_CLOCK

    def __init__(self, clock: Clock | None = None) -> None:
        if clock is None:
            return
        if not (hasattr(clock, "now_ns") and hasattr(clock, "wall_ns")):
            raise TypeError(
                f"clock must have the methods now_ns() and wall_ns(), unlike {quote(clock)}"
            )
        if not isinstance(clock.now_ns(), int):
            raise TypeError("clock.now_ns() must return whole nanoseconds, as an int")
        self._clock = clock  # type: ignore[assignment]

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""
        return self._clock
