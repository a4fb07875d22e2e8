"""Netty's AbstractScheduledEventExecutor: the ways to schedule, and to poll for what is due."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeVar, TypeVarTuple, Unpack

import tickwell  # Annotations name through it what is loaded only on first use.
from tickwell._executors import job_options, scheduled_task
from tickwell._executors.event_executor import AbstractEventExecutor, Submitting
from tickwell._executors.scheduled_task import ScheduledTask
from tickwell._jobs import task, timer
from tickwell._jobs.config import JobConfig
from tickwell._jobs.timer import ScheduledFuture
from tickwell._loop.base_loop import WALL_CHECK_NS, BaseLoop
from tickwell._placement.run_on import RunOn
from tickwell._util import clock, native
from tickwell._util.checks import not_callable
from tickwell._util.durations import (
    Clock,
    Duration,
    positive_ns,
    to_deadline,
    to_instant,
    to_wall_ns,
)
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import BURST, DELAY, FIXED_DELAY, NEVER, ON_WALL, RUNNING, SKIP, TIMER

if TYPE_CHECKING:
    from tickwell._executors.repeating import Repeating

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Missed = Literal["skip", "burst", "delay"]

_ScheduledFuture, _NEVER = ScheduledFuture, NEVER  # Compiled, these are C variables.


class Scheduling(Submitting):
    """The methods that a scope and a group have too."""

    __slots__ = ()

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
        retry: tickwell.Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, `delay` seconds from now.

        Args:
            name: What logs and metrics call the job. By default, its function's name.
            run_on: Where it runs: `blocking()` if it may block, another executor, or "loop".
            context: Its context variables. By default, a copy of the caller's.
            timeout: The seconds that each try may take, from its start. Only a coroutine can be
                stopped: a function goes on, though its try has failed.
            retry: Which errors are tried again, and how soon.
        """
        if not callable(fn):
            raise not_callable(fn, "schedule(delay, fn, *args)", delay)
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        deadline = clock.after(config.loop.now(), delay, "delay")
        job = timer.new_timer(_ScheduledFuture, config, deadline, 0, fn, args)
        task.equip(job, name, context)
        config.loop.accept(job)
        return job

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
        retry: tickwell.Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when `clock.now_ns()` reaches `deadline_ns`."""
        if not callable(fn):
            raise not_callable(fn, "schedule_at_ns(deadline_ns, fn, *args)", deadline_ns)
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        deadline = to_deadline(deadline_ns, config.loop.clock)
        job = timer.new_timer(_ScheduledFuture, config, deadline, 0, fn, args)
        task.equip(job, name, context)
        config.loop.accept(job)
        return job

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
        retry: tickwell.Retry | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when the wall clock reaches the aware datetime `when`."""
        if not callable(fn):
            raise not_callable(fn, "schedule_at(when, fn, *args)", when)
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        from tickwell._jobs.wall_timer import WallTimer

        job: WallTimer[T]
        job = timer.new_timer(WallTimer, config, to_wall_ns(when, "when"), ON_WALL, fn, args)
        job.when = when
        task.equip(job, name, context)
        config.loop.accept(job)
        return job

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
        retry: tickwell.Retry | None = None,
    ) -> tickwell.PeriodicFuture:
        """Run `fn(*args)` every `period` seconds, without drift. Runs never overlap.

        It has the options of `schedule` too, but starts each run in an empty context.

        Args:
            initial_delay: The wait for the first run. By default, one period.
            missed: For the runs that a slow one has covered: "skip", "burst" or "delay".
            jitter: The most by which each run is made later, at random.
            times: How many runs to make. By default, it goes on until it is cancelled.
            stop_on_error: Whether a failed run ends the job.
            survive_fork: Whether it goes on in a forked child as well.
            final_run: Whether to run once more at a close, a shutdown or exit.
        """
        if not callable(fn):
            raise not_callable(fn, "schedule_at_fixed_rate(period, fn, *args)", period)
        period_ns, policy = positive_ns(period, "period"), _read_missed(missed)
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        job = repeating()(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        return job.by_period(config, period_ns, policy, initial_delay, jitter)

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
        retry: tickwell.Retry | None = None,
    ) -> tickwell.PeriodicFuture:
        """Run `fn(*args)` again and again, `delay` seconds after each run ends.

        Its options are those of `schedule_at_fixed_rate`.
        """
        if not callable(fn):
            raise not_callable(fn, "schedule_with_fixed_delay(delay, fn, *args)", delay)
        period_ns = positive_ns(delay, "delay")
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        job = repeating()(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        return job.by_period(config, period_ns, FIXED_DELAY, initial_delay, jitter)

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
        retry: tickwell.Retry | None = None,
    ) -> tickwell.PeriodicFuture:
        """Run `fn(*args)` at the times that a cron expression names in the zone `tz`.

        With `claims` and a `name`, all the processes that share that store run each slot once.
        """
        if not callable(fn):
            raise not_callable(fn, "schedule_cron(expression, fn, *args, tz=...)", expression)
        config = job_options.configure(self._job_config, run_on, timeout, retry)
        job = repeating()(fn, args, times, stop_on_error, survive_fork, final_run, name, context)
        cron, jitter_ns = job.read_cron(expression, tz, start, end, jitter)
        if claims is None:
            return job.by_cron(config, cron, jitter_ns, catch_up, lease)
        return job.by_store(config, cron, jitter_ns, claims, catch_up, lease, reruns)


@public()
class AbstractScheduledEventExecutor(Scheduling, AbstractEventExecutor):
    """Adds a deadline queue. The subclass's loop polls it, and decides how to sleep."""

    def __init__(self, clock: Clock | None = None) -> None:
        if clock is not None:
            self._clock = _checked_clock(clock)

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""
        return self._clock

    def run_scheduled_tasks(self) -> int:
        """Run every timer that is due, and return how many ran. What they add waits."""
        loop = _on_loop(self._job_config, "run_scheduled_tasks")
        return loop.run_timers(loop.now())

    def poll_scheduled_task(self, now_ns: int | None = None) -> ScheduledTask | None:
        """Remove and return the earliest timer that is due (by `now_ns`), for you to `run()`."""
        return _poll(self._job_config, now_ns)

    def has_scheduled_tasks(self) -> bool:
        """Whether a timer is due now."""
        loop = _on_loop(self._job_config, "has_scheduled_tasks")
        return loop.next_deadline(NEVER, True) <= loop.now()

    def next_scheduled_task_ns(self) -> int | None:
        """Nanoseconds until the next deadline, 0 if it has passed, or None if there is none."""
        loop = _on_loop(self._job_config, "next_scheduled_task_ns")
        deadline, now = loop.next_deadline(WALL_CHECK_NS, True), loop.now()
        return None if deadline == NEVER else max(deadline, now) - now

    def cancel_scheduled_tasks(self) -> None:
        """Cancel every timer and periodic job."""
        for job in _on_loop(self._job_config, "cancel_scheduled_tasks").jobs():
            if job._flags & TIMER and job._load() > RUNNING:
                job.cancel()


@cache
def repeating() -> type[Repeating]:
    """It loads the periodic code, which a library that has only timeouts never needs."""
    from tickwell._executors.repeating import Repeating

    return Repeating


def _read_missed(missed: object) -> int:
    policies = {"skip": SKIP, "burst": BURST, "delay": DELAY}
    policy = policies.get(missed.strip().lower()) if isinstance(missed, str) else None
    if policy is None:
        raise ValueError(f"unknown missed={quote(missed)}: use 'skip', 'burst' or 'delay'")
    return policy


def _poll(config: JobConfig, now_ns: Any) -> ScheduledTask | None:
    loop = scheduled_task.loop_of(config)
    if loop.poller != native.thread_id():
        _on_loop(config, "poll_scheduled_task")
    if now_ns is None:
        by = loop.now()
    elif type(now_ns) is int and now_ns >= 0 and now_ns < _NEVER:
        by = now_ns
    else:
        by = to_instant(now_ns, "now_ns")
    polled = scheduled_task.poll(loop, by)
    loop.poller = 0 if polled is None else native.thread_id()
    return polled


def _on_loop(config: JobConfig, method: str) -> BaseLoop:
    scheduled_task.require_loop(config, method)
    return scheduled_task.loop_of(config)


def _checked_clock(source: Clock) -> Clock:
    if not (hasattr(source, "now_ns") and hasattr(source, "wall_ns")):
        raise TypeError(
            f"clock must have the methods now_ns() and wall_ns(), unlike {quote(source)}"
        )
    if not isinstance(source.now_ns(), int):
        raise TypeError("clock.now_ns() must return whole nanoseconds, as an int")
    return source
