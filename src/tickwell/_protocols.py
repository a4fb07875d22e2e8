"""The types that users annotate with."""

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from typing import (
    Any,
    ParamSpec,
    Protocol,
    TypeVar,
    TypeVarTuple,
    Unpack,
    runtime_checkable,
)

from tickwell._cadence import Missed
from tickwell._dispatch import RunOn
from tickwell._future import Future
from tickwell._periodic import PeriodicFuture
from tickwell._promise import Promise
from tickwell._time import Duration
from tickwell._timer import ScheduledFuture

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@runtime_checkable
class Clock(Protocol):
    def now_ns(self) -> int:
        """Monotonic nanoseconds."""

    def wall_ns(self) -> int:
        """Nanoseconds since the Unix epoch."""


class Claims(Protocol):
    """Decides which process runs each slot of a cron job. It must be picklable."""

    def claim(self, name: str, slot: datetime, /) -> bool:
        """Whether the caller, and nobody else, may run this slot."""

    def finish(self, name: str, slot: datetime, ok: bool, /) -> None:
        """Record how a claimed run ended."""

    def last(self, name: str, /) -> tuple[datetime, bool | None] | None:
        """The latest claimed slot and its outcome, which is None while it is unfinished."""


@runtime_checkable
class Scheduler(Protocol):
    """Anything that schedules: every scheduled executor, a group, and `shared()`."""

    @property
    def clock(self) -> Clock: ...

    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None: ...

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...

    def new_promise(self) -> Promise[Any]: ...

    def schedule(
        self,
        delay: Duration,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]: ...

    def schedule_at_ns(
        self,
        deadline_ns: int,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]: ...

    def schedule_at(
        self,
        when: datetime,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]: ...

    def schedule_at_fixed_rate(
        self,
        period: Duration,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        initial_delay: Duration | None = None,
        missed: Missed = "skip",
        jitter: Duration = 0,
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> PeriodicFuture: ...

    def schedule_with_fixed_delay(
        self,
        delay: Duration,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        initial_delay: Duration | None = None,
        jitter: Duration = 0,
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> PeriodicFuture: ...

    def schedule_cron(
        self,
        expression: str,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        tz: str | tzinfo,
        claims: Claims | None = None,
        catch_up: Duration = 0,
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> PeriodicFuture: ...
