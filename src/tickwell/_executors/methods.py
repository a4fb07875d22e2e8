"""The `schedule*` methods of every executor, group and scope."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from typing import TypeVar, TypeVarTuple, Unpack

from tickwell._executors.job_options import Claims, Repeating, placed, supervised
from tickwell._executors.scheduling import Delaying
from tickwell._jobs.cadence import Missed, read_missed
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.retry import Retry
from tickwell._jobs.task import equip
from tickwell._jobs.timer import ScheduledFuture, new_timer
from tickwell._placement.external import RunOn
from tickwell._util.checks import not_callable
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns, to_instant, to_wall_ns
from tickwell._util.states import FIXED_DELAY, ON_WALL

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Scheduling(Delaying):
    __slots__ = ()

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
        if not callable(fn):
            raise not_callable(fn, "schedule_at_ns(deadline_ns, fn, *args)", deadline_ns)
        owner = supervised(placed(self._job_owner, run_on), timeout, retry)
        deadline = to_instant(deadline_ns, "deadline_ns")
        timer: ScheduledFuture[T] = new_timer(ScheduledFuture, owner, deadline, 0, fn, args)
        equip(timer, name, context)
        owner.loop.accept(timer)
        return timer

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
        if not callable(fn):
            raise not_callable(fn, "schedule_at(when, fn, *args)", when)
        owner = supervised(placed(self._job_owner, run_on), timeout, retry)
        deadline = to_wall_ns(when, "when")
        timer: ScheduledFuture[T] = new_timer(ScheduledFuture, owner, deadline, ON_WALL, fn, args)
        vars(timer)["_when"] = when
        equip(timer, name, context)
        owner.loop.accept(timer)
        return timer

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
        if not callable(fn):
            raise not_callable(fn, "schedule_at_fixed_rate(period, fn, *args)", period)
        period_ns, policy = positive_ns(period, "period"), read_missed(missed)
        owner = supervised(placed(self._job_owner, run_on), timeout, retry)
        job = Repeating(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        return job.by_period(owner, period_ns, policy, initial_delay, jitter)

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
        if not callable(fn):
            raise not_callable(fn, "schedule_with_fixed_delay(delay, fn, *args)", delay)
        period_ns = positive_ns(delay, "delay")
        owner = supervised(placed(self._job_owner, run_on), timeout, retry)
        job = Repeating(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        return job.by_period(owner, period_ns, FIXED_DELAY, initial_delay, jitter)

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
        catch_up: Duration = 0,
        lease: Duration | None = None,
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
        if not callable(fn):
            raise not_callable(fn, "schedule_cron(expression, fn, *args, tz=...)", expression)
        from tickwell._jobs.cron_schedule import CronCalendar  # It brings in cronsim and zoneinfo.

        owner, new_claim = placed(self._job_owner, run_on), None
        catch_up_ns = nonnegative_ns(catch_up, "catch_up")
        slots = CronCalendar(expression, tz, start, end, jitter, catch_up_ns, owner.loop.random)
        job = Repeating(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        return job.by_calendar(supervised(owner, timeout, retry, new_claim), slots)
