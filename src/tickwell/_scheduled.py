"""The `schedule*` methods, and the four with which a subclass's loop drives them."""

from collections.abc import Callable
from contextvars import Context
from datetime import datetime, tzinfo
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, Unpack

from tickwell import _time, _timer
from tickwell._abstract import AbstractEventExecutor
from tickwell._cadence import FixedDelay, FixedRate, Missed
from tickwell._codes import CHORE, NEVER, ON_WALL
from tickwell._copies import copy_of
from tickwell._dispatch import RunOn
from tickwell._errors import not_callable
from tickwell._periodic import PeriodicFuture
from tickwell._repeat import Repeat
from tickwell._time import SYSTEM_CLOCK, Duration, clamp, positive_ns, to_wall_ns
from tickwell._timer import ScheduledFuture, Timer
from tickwell._timetable import WALL_CHECK_NS, Timetable

if TYPE_CHECKING:
    from tickwell._protocols import Claims, Clock

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class ScheduledTask:
    """A timer that `poll_scheduled_task` has taken from the queue."""

    def __init__(self, core: Timetable, timer: Timer) -> None:
        self._core = core
        self._timer = timer
        self._rank = timer._rank

    def run(self) -> None:
        """Run the job once, unless it has been cancelled or moved since it was polled."""
        _on_loop(self._core, "run").run_polled(self._timer, self._rank)


class AbstractScheduledEventExecutor(AbstractEventExecutor):
    """Adds a deadline queue. The subclass's loop polls it, and decides how to sleep."""

    _clock: "Clock" = SYSTEM_CLOCK

    def __init__(self, clock: "Clock | None" = None) -> None:
        if clock is None:
            return
        if not (hasattr(clock, "now_ns") and hasattr(clock, "wall_ns")):
            raise TypeError(f"clock must have the methods now_ns() and wall_ns(), unlike {clock!r}")
        if not isinstance(clock.now_ns(), int):
            raise TypeError("clock.now_ns() must return whole nanoseconds, as an int")
        self._clock = clock

    @property
    def clock(self) -> "Clock":
        """The clock that deadlines are on."""
        return self._clock

    def schedule(
        self,
        delay: Duration,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, `delay` seconds from now."""
        if not callable(fn):
            raise not_callable(fn, "schedule(delay, fn, *args)", delay)
        return _after(self._core, delay, fn, args, name, run_on, context)

    def schedule_at_ns(
        self,
        deadline_ns: int,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when `clock.now_ns()` reaches `deadline_ns`."""
        if not callable(fn):
            raise not_callable(fn, "schedule_at_ns(deadline_ns, fn, *args)", deadline_ns)
        timer = _timer.new_timer(
            ScheduledFuture, self._core, _instant(deadline_ns, "deadline_ns"), 0, fn, args
        )
        return _accept(self._core, timer, name, run_on, context)

    def schedule_at(
        self,
        when: datetime,
        fn: Callable[[Unpack[Ts]], T],
        /,
        *args: Unpack[Ts],
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> ScheduledFuture[T]:
        """Run `fn(*args)` once, when the wall clock reaches the aware datetime `when`."""
        if not callable(fn):
            raise not_callable(fn, "schedule_at(when, fn, *args)", when)
        timer: Any = _timer.new_timer(
            ScheduledFuture, self._core, to_wall_ns(when, "when"), ON_WALL, fn, args
        )
        timer._slot = when
        return _accept(self._core, timer, name, run_on, context)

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
    ) -> PeriodicFuture:
        """Run `fn(*args)` every `period` seconds, without drift."""
        if not callable(fn):
            raise not_callable(fn, "schedule_at_fixed_rate(period, fn, *args)", period)
        cadence = FixedRate(positive_ns(period, "period"), missed)
        job = Repeat(fn, args, name, run_on, context, times, stop_on_error, survive_fork)
        return job.by_period(self._core, cadence, initial_delay, jitter)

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
    ) -> PeriodicFuture:
        """Run `fn(*args)` again and again, `delay` seconds after each run ends."""
        if not callable(fn):
            raise not_callable(fn, "schedule_with_fixed_delay(delay, fn, *args)", delay)
        cadence = FixedDelay(positive_ns(delay, "delay"))
        job = Repeat(fn, args, name, run_on, context, times, stop_on_error, survive_fork)
        return job.by_period(self._core, cadence, initial_delay, jitter)

    def schedule_cron(
        self,
        expression: str,
        fn: Callable[[Unpack[Ts]], object],
        /,
        *args: Unpack[Ts],
        tz: str | tzinfo,
        claims: "Claims | None" = None,
        catch_up: Duration = 0,
        times: int | None = None,
        stop_on_error: bool = False,
        survive_fork: bool = False,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> PeriodicFuture:
        """Run `fn(*args)` at the times that a cron expression names in the zone `tz`."""
        if not callable(fn):
            raise not_callable(fn, "schedule_cron(expression, fn, *args, tz=...)", expression)
        job = Repeat(fn, args, name, run_on, context, times, stop_on_error, survive_fork)
        return job.by_calendar(self._core, expression, tz, claims, catch_up)

    # For the subclass's loop.

    def poll_scheduled_task(self, now_ns: int | None = None) -> ScheduledTask | None:
        """Remove and return the earliest timer that is due (by `now_ns`), for you to `run()`."""
        core = _on_loop(self._core, "poll_scheduled_task")
        by = core.now() if now_ns is None else min(_instant(now_ns, "now_ns"), NEVER - 1)
        timer = core.poll(by)
        return None if timer is None else ScheduledTask(core, timer)

    def has_scheduled_tasks(self) -> bool:
        """Whether a timer is due now."""
        core = _on_loop(self._core, "has_scheduled_tasks")
        return core.next_deadline(NEVER) <= core.now()

    def next_scheduled_task_ns(self) -> int | None:
        """Nanoseconds until the next deadline, 0 if it has passed, or None if there is none."""
        core = _on_loop(self._core, "next_scheduled_task_ns")
        deadline, now = core.next_deadline(WALL_CHECK_NS), core.now()
        return None if deadline == NEVER else max(deadline, now) - now

    def cancel_scheduled_tasks(self) -> None:
        """Cancel every timer and periodic job."""
        core = _on_loop(self._core, "cancel_scheduled_tasks")
        for job in [*copy_of(core.repeating), *core.snapshot()]:
            if isinstance(job, Timer) and job._waiting() and not job._traits & CHORE:
                job.cancel()


def _after(
    core: Timetable, delay: Any, fn: Any, args: Any, name: Any, run_on: Any, context: Any
) -> ScheduledFuture[Any]:
    deadline = _time.later(core.now(), _time.to_ns(delay, "delay"))
    timer: ScheduledFuture[Any] = _timer.new_timer(ScheduledFuture, core, deadline, 0, fn, args)
    core.equip(timer, name, run_on, context)
    core.add_timer(timer)
    return timer


def _accept(
    core: Timetable, timer: Any, name: Any, run_on: Any, context: Any
) -> ScheduledFuture[Any]:
    core.equip(timer, name, run_on, context)
    core.add_timer(timer)
    future: ScheduledFuture[Any] = timer
    return future


def _instant(ns: Any, what: str) -> int:
    if isinstance(ns, bool) or not hasattr(ns, "__index__"):
        raise TypeError(
            f"{what} must be an int, such as executor.clock.now_ns() + 10**9, not {ns!r:.60}"
        )
    return clamp(index(ns))


def _on_loop(core: Timetable, method: str) -> Timetable:
    if not core.in_loop():
        raise RuntimeError(f"{method}() is for the loop thread: get there with execute()")
    return core
