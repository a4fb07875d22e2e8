"""A task with a deadline.

While a timer waits, its state is its deadline. Starting, cancelling and moving are each one swap
of that state, so any two of them have one winner.

The loop owns `_queued_deadline`, `_queued_sequence`, `_bucket` and `_index`, which say where the
timer is queued. They may lag: a timer that was pushed back stays put until its old place comes up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from tickwell._futures.future import Future
from tickwell._jobs import config as configs
from tickwell._jobs import task
from tickwell._jobs.config import JobConfig
from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.task import Task
from tickwell._util import clock, native
from tickwell._util.durations import Duration
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import (
    ALARM,
    ASAP,
    INTERNAL,
    NEVER,
    ON_WALL,
    ORPHANED,
    PERIODIC,
    RUNNING,
    TAKEN,
    TIMER,
    UNSEEN,
)

T = TypeVar("T")

_UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9, "h": 3600e9, "d": 86_400e9}


class Timer(Task):
    __slots__ = (
        "_bucket",
        "_deadline",
        "_index",
        "_queued_deadline",
        "_queued_sequence",
        "_sequence",
    )

    if TYPE_CHECKING:
        _deadline: int  # A copy, for when the state no longer holds it.
        _sequence: int  # It breaks ties, by when the deadline was set.
        _queued_deadline: int
        _queued_sequence: int
        _bucket: int
        _index: int

    def reschedule(self, delay: Duration) -> bool:
        """Move the next run to `delay` from now. Returns False if it can no longer be moved."""
        loop, scope = self._config.loop, self._config.scope
        deadline = clock.after(loop.now(), delay, "delay")
        if not loop.is_open and native.load(loop) > ORPHANED:
            return False
        if scope is not None and scope.closed:
            return False
        return self._move_on_wall(deadline) if self._flags & ON_WALL else self._move(deadline)

    def _move(self, deadline: int) -> bool:
        loop = self._config.loop
        try:
            while True:
                old = native.load(self)
                if old < TAKEN:
                    return False
                if old == TAKEN:
                    self._count_skipped()
                self._sequence = native.bump(loop._sequence)  # First: the swap publishes it.
                if native.swap(self, old, deadline):
                    break
            self._deadline = deadline
            if deadline < old or self._bucket < 0 or self._flags & PERIODIC:
                self._update()
        except BaseException:
            self._update()
            raise
        return True

    def _update(self) -> None:
        state = native.load(self)
        if state < RUNNING:
            self._retire(state)
        self._config.loop.update(self, state)

    def _begin(self, state: int, now: int) -> bool:
        if not native.swap(self, state, RUNNING):
            return False
        self._deadline = state  # A `reschedule` that won earlier may not have written it yet.
        return True

    def _release(self, now: int) -> None:
        if native.load(self) >= ASAP:  # It was moved while it waited for a worker.
            self._update()

    def _lateness(self, started: int) -> int:
        if self._flags & (ON_WALL | PERIODIC) or self._deadline < 0:
            return Task._lateness(self, started)
        return max(started - self._deadline, 0)

    # The rest is for the rarer paths and the interpreted modules, so it is looked up by name.

    def _move_to(self, deadline: int) -> bool:
        """As `reschedule`, but to an instant on its own clock, and during a close too."""
        return self._move(deadline)

    def _move_on_wall(self, deadline: int) -> bool:
        """Move a calendar job to an instant on the loop's clock, if it allows that."""
        return False

    def _is_early(self, deadline: int) -> bool:
        """Whether a calendar job that was found due is not, as the wall clock has stepped."""
        return self._config.loop.clock.wall_ns() < deadline

    def _stepped_back(self, wall_ns: int) -> None:
        """The wall clock has."""

    def _count_skipped(self) -> None:
        """A periodic job is being taken from its run."""

    def _refused(self, error: Exception) -> None:
        """A subclass's `execute` has refused the news of it, so it can never run."""

    def _due(self) -> int:
        """The deadline, on the timer's own clock."""
        state: int = native.load(self)
        return state if state >= ASAP else self._deadline

    def _sort_key(self) -> tuple[int, int]:
        due = self._due()
        return self._config.loop.from_wall(due) if self._flags & ON_WALL else due, self._sequence

    def _planned(self) -> tuple[int | None, datetime | None]:
        return self._sort_key()[0], None


@public()
class ScheduledFuture(Timer, Future[T]):
    """The future of a job that runs later."""

    _kind = "ScheduledFuture"

    @property
    def name(self) -> str:
        """The job's name: by default, the callable's qualified name."""
        return self._name

    @property
    def deadline_ns(self) -> int:
        """When the job is due, on the executor's clock."""
        return self._sort_key()[0]

    def delay_ns(self) -> int:
        """Nanoseconds until the job is due, never below 0."""
        deadline, now = self.deadline_ns, self._config.loop.now()
        return max(deadline - now, 0)

    def delay(self, unit: str = "s") -> float:
        """The time until the job is due, in "ns", "us", "ms", "s", "min", "h" or "d"."""
        scale = _UNITS.get(unit.strip().lower()) if isinstance(unit, str) else None
        if scale is None:
            units = ", ".join(map(repr, _UNITS))
            raise ValueError(f"unknown unit {quote(unit)}: use one of {units}")
        return self.delay_ns() / scale

    def __lt__(self, other: ScheduledFuture[Any]) -> bool:
        if not isinstance(other, ScheduledFuture):
            return NotImplemented
        return self._sort_key() < other._sort_key()

    def _label(self) -> str:
        label = f"{self._kind} {quote(self.name)} {self._status()}"
        is_waiting = not self.done() and self._due() != NEVER
        return f"{label}, due in {self.delay():.3f}s" if is_waiting else label


native.recycle(ScheduledFuture)
_ScheduledFuture = ScheduledFuture  # Compiled, this is a C variable.


K = TypeVar("K", bound=Timer)


def new_timer(
    cls: type[K], config: JobConfig, deadline: int, flags: int, fn: Any, args: tuple[Any, ...]
) -> K:
    timer = task.new_task(cls, config, deadline, flags | TIMER, fn, args)
    timer._deadline = deadline
    timer._sequence = native.bump(config.loop._sequence)
    timer._bucket, timer._index = UNSEEN, 0
    return timer


def unfinished_timers(jobs: Iterable[object]) -> list[ScheduledFuture[Any]]:
    timers = (job for job in jobs if isinstance(job, ScheduledFuture))
    return [timer for timer in timers if not (timer.done() or timer._flags & INTERNAL)]


def waiting_timers(jobs: Iterable[object]) -> list[ScheduledFuture[Any]]:
    """Those that have not started, in deadline order."""
    timers = [timer for timer in unfinished_timers(jobs) if timer._load() >= ASAP]
    return sorted(timers, key=lambda timer: timer._sort_key())


def call_at(loop: JobLoop, deadline: int, message: Callable[[], object]) -> Timer:
    """Post `message` at `deadline`. The timer holds up nothing, and users never see it."""
    config = configs.new_config(loop, None)
    alarm: Timer = new_timer(_ScheduledFuture, config, deadline, INTERNAL | ALARM, message, ())
    loop.register(alarm)
    loop.update(alarm, deadline)
    return alarm
