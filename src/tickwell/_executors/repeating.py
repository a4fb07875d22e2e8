"""Checks the options of a periodic job, and puts it together."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tickwell._jobs.config import JobConfig
from tickwell._jobs.jitter import Jitter
from tickwell._jobs.periodic import new_periodic
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.task import equip
from tickwell._util.checks import check_arguments, check_not_generator, checked_flag, whole_number
from tickwell._util.clock import after, later
from tickwell._util.durations import Duration, nonnegative_ns
from tickwell._util.states import ASAP, NEVER, ON_WALL

if TYPE_CHECKING:
    from tickwell._cron.cron import Cron

J = TypeVar("J", bound=PeriodicFuture)


class Claims(Protocol):
    """A store from `tickwell.claims`. The engine knows only that it makes the job."""

    def _schedule_cron(
        self,
        job: Repeating,
        config: JobConfig,
        cron: Cron,
        jitter_ns: int,
        catch_up: Duration | None,
        lease: Duration | None,
        reruns: int,
    ) -> PeriodicFuture: ...


class Repeating:
    """What every periodic job is given, whatever its schedule."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        final_run: bool = False,
        name: str | None = None,
        context: Context | None = None,
    ) -> None:
        check_not_generator(fn)
        self.name = name
        self._fn = fn
        self._args = args
        self._times = NEVER if times is None else min(whole_number(times, "times", least=1), NEVER)
        self._stop_on_error = checked_flag(stop_on_error, "stop_on_error")
        self._survive_fork = checked_flag(survive_fork, "survive_fork")
        self._final_run = checked_flag(final_run, "final_run")
        self._context = context

    def by_period(
        self,
        config: JobConfig,
        period_ns: int,
        policy: int,
        initial_delay: Duration | None,
        jitter: Duration,
    ) -> PeriodicFuture:
        now, delays = config.loop.now(), None
        if initial_delay is None:
            first = later(now, period_ns)
        else:
            first = after(now, initial_delay, "initial_delay")
        if jitter_ns := nonnegative_ns(jitter, "jitter"):
            delays = Jitter(jitter_ns, config.loop.random)
            first = delays.add(first, ASAP)
        job = self.make(PeriodicFuture, config, first)
        job._period, job._policy, job._jitter = period_ns, policy, delays
        return self.start(job)

    def read_cron(
        self,
        expression: str,
        tz: str | tzinfo,
        start: datetime | None,
        end: datetime | None,
        jitter: Duration,
    ) -> tuple[Cron, int]:
        from tickwell._cron.cron import Cron  # It brings in cronsim and zoneinfo.

        cron = Cron(expression, tz, start, end)
        check_arguments(self._fn, self._args)
        return cron, nonnegative_ns(jitter, "jitter")

    def by_cron(
        self,
        config: JobConfig,
        cron: Cron,
        jitter_ns: int,
        catch_up: Duration | None,
        lease: Duration | None,
    ) -> PeriodicFuture:
        from tickwell._jobs.cron_schedule import CronSchedule

        example = "add claims=tickwell.claims.SQLiteClaims(path)"
        if lease is not None:
            raise TypeError(f"lease needs a store to keep it in: {example}")
        if catch_up is not None and nonnegative_ns(catch_up, "catch_up"):
            raise ValueError(f"catch_up needs claims, to know whether the slot has run: {example}")
        loop, schedule = config.loop, CronSchedule(cron, jitter_ns, config.loop.random)
        loop.note_wall_clock()
        first = schedule.first(loop.clock.wall_ns())
        job = self.make(PeriodicFuture, config, first, ON_WALL)
        job._cron = schedule
        self.start(job)
        if first == NEVER:
            job._end_now(None)
        return job

    def by_store(
        self,
        config: JobConfig,
        cron: Cron,
        jitter_ns: int,
        claims: Claims,
        catch_up: Duration | None,
        lease: Duration | None,
        reruns: int,
    ) -> PeriodicFuture:
        if isinstance(claims, type) or not hasattr(claims, "_schedule_cron"):
            raise TypeError(  # It is not quoted, since it may be a URL with a password.
                "claims must be a store such as tickwell.claims.SQLiteClaims(path), or an instance "
                f"of your own subclass of tickwell.claims.Store, not {type(claims).__name__}: "
                "for a URL, use tickwell.claims.from_url(url)"
            )
        return claims._schedule_cron(self, config, cron, jitter_ns, catch_up, lease, reruns)

    def make(self, cls: type[J], config: JobConfig, deadline: int, flags: int = 0) -> J:
        job = new_periodic(cls, config, deadline, flags, self._fn, self._args)
        equip(job, self.name, self._context)
        job._times_left, job._stop_on_error = self._times, self._stop_on_error
        job._survive_fork = self._survive_fork
        return job

    def start(self, job: J) -> J:
        try:
            if self._final_run:
                job._extra_runs().owe_final_run(job)
            job._config.loop.accept(job)
        except BaseException:
            job._withdraw()
            raise
        return job
