"""The type that users annotate with."""

from __future__ import annotations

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

import tickwell
from tickwell._executors.scheduled_event_executor import Missed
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


@runtime_checkable
class Scheduler(Protocol):
    """Anything that schedules: every scheduled executor, a group, a scope, and `shared()`."""

    # The keywords are spelt out, since pyright will not match them with an unpacked TypedDict.

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""

    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread. A failure goes to the error handler."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run `fn(*args, **kwargs)` soon, and return its future."""

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on this scheduler."""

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

    def schedule_at_ns(
        self,
        deadline_ns: int,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when `clock.now_ns()` reaches `deadline_ns`."""

    def schedule_at(
        self,
        when: datetime,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when the wall clock reaches the aware datetime `when`."""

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
        final_run: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> PeriodicFuture:
        """Run `fn(*args)` every `period` seconds, without drift."""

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
        final_run: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> PeriodicFuture:
        """Run `fn(*args)` again and again, `delay` seconds after each run ends."""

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
        claims: tickwell.claims.Store | None = None,
        catch_up: Duration | None = None,
        lease: Duration | None = None,
        reruns: int = 3,
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        final_run: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> PeriodicFuture:
        """Run `fn(*args)` at the times that a cron expression names in the zone `tz`."""


Scheduler.__module__ = "tickwell"
