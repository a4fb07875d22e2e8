"""The type that users annotate with."""

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from typing import (
    Any,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    runtime_checkable,
)

from tickwell._executors.repeating import Claims, Missed
from tickwell._futures.future import Future
from tickwell._futures.promise import Promise
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.retry import Retry
from tickwell._jobs.timer import ScheduledFuture
from tickwell._placement.run_on import RunOn
from tickwell._util.durations import Clock, Duration

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class JobOptions(TypedDict, total=False):
    name: str | None
    run_on: RunOn
    context: Context | None
    timeout: Duration | None
    retry: Retry | None


class RepeatOptions(JobOptions, total=False):
    times: int | None
    stop_on_error: bool
    survive_fork: bool
    final_run: bool


@runtime_checkable
class Scheduler(Protocol):
    """Anything that schedules: every scheduled executor, a group, a scope, and `shared()`."""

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
        **job: Unpack[JobOptions],
    ) -> ScheduledFuture[T]: ...

    def schedule_at_ns(
        self,
        deadline_ns: int,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        **job: Unpack[JobOptions],
    ) -> ScheduledFuture[T]: ...

    def schedule_at(
        self,
        when: datetime,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        **job: Unpack[JobOptions],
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
        **job: Unpack[RepeatOptions],
    ) -> PeriodicFuture: ...

    def schedule_with_fixed_delay(
        self,
        delay: Duration,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        initial_delay: Duration | None = None,
        jitter: Duration = 0,
        **job: Unpack[RepeatOptions],
    ) -> PeriodicFuture: ...

    def schedule_cron(
        self,
        expression: str,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        tz: str | tzinfo,
        start: datetime | None = None,
        end: datetime | None = None,
        jitter: Duration = 0,
        claims: Claims | None = None,
        catch_up: Duration | None = None,
        lease: Duration | None = None,
        reruns: int = 3,
        **job: Unpack[RepeatOptions],
    ) -> PeriodicFuture: ...


Scheduler.__module__ = "tickwell"
