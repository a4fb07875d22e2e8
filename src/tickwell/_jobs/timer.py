"""A task with a deadline.

While a timer waits, its word is its deadline. Starting, cancelling and moving are each one swap
of that word, so any two of them have one winner.

The loop owns `_filed_deadline`, `_filed_sequence`, `_slot` and `_index`, which say where the timer
is filed. They may lag: a timer that was pushed back stays put until its old place comes up.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from tickwell._futures.future import Future
from tickwell._futures.owner import Owner
from tickwell._futures.run import Run
from tickwell._jobs import task
from tickwell._jobs.task import Task
from tickwell._util import clock, native
from tickwell._util.durations import Duration
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import (
    ASAP,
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
K = TypeVar("K", bound="Timer")

_UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9, "h": 3600e9, "d": 86_400e9}


class Timer(Task):
    __slots__ = ("_deadline", "_filed_deadline", "_filed_sequence", "_index", "_sequence", "_slot")

    if TYPE_CHECKING:
        _deadline: int  # A copy, for when the word no longer holds it.
        _sequence: int  # It breaks ties, by when the deadline was set.
        _filed_deadline: int
        _filed_sequence: int
        _slot: int
        _index: int

    def reschedule(self, delay: Duration) -> bool:
        """Move the next run to `delay` from now. Returns False if it can no longer be moved."""
        loop = self._owner.loop
        deadline = clock.after(loop.now(), delay, "delay")
        if self._flags & ON_WALL or (not loop.is_open and native.load(loop) > ORPHANED):
            return False
        try:
            while True:
                old = native.load(self)
                if old < TAKEN:
                    return False
                if old == TAKEN:
                    self._count_skipped()  # type: ignore[attr-defined]
                self._sequence = native.bump(loop._sequence)  # First: the swap publishes it.
                if native.swap(self, old, deadline):
                    break
            self._deadline = deadline
            if deadline < old or self._slot < 0 or self._flags & PERIODIC:
                self._update()
        except BaseException:
            self._update()
            raise
        return True

    def _update(self) -> None:
        word = native.load(self)
        if word < RUNNING:
            self._retire(word)
        self._owner.loop.update(self, word)

    def _begin(self, word: int, now: int) -> bool:
        if not native.swap(self, word, RUNNING):
            return False
        self._deadline = word  # A `reschedule` that won earlier may not have written it yet.
        return True

    def _release(self, now: int) -> None:
        if native.load(self) >= ASAP:  # It was moved while it waited for a worker.
            self._update()

    def _due(self) -> int:
        """The deadline, on the timer's own clock."""
        word: int = native.load(self)
        return word if word >= ASAP else self._deadline

    def _sort_key(self) -> tuple[int, int]:
        due = self._due()
        return self._owner.loop.from_wall(due) if self._flags & ON_WALL else due, self._sequence

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        future: Any = self
        slot = future._when if self._flags & ON_WALL else None
        return Run(self._name, future, self._sort_key()[0], slot, started, finished, error)


@public()
class ScheduledFuture(Timer, Future[T]):
    """The future of a job that runs later."""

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
        deadline, now = self.deadline_ns, self._owner.loop.now()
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
        label = f"{type(self).__name__} {quote(self.name)} {self._status()}"
        is_waiting = not self.done() and self._due() != NEVER
        return f"{label}, due in {self.delay():.3f}s" if is_waiting else label


native.recycle(ScheduledFuture)


def new_timer(cls: type[K], owner: Owner, deadline: int, flags: int, fn: Any, args: Any) -> K:
    timer = task.new_task(cls, owner, deadline, flags | TIMER, fn, args)
    timer._deadline = deadline
    timer._sequence = native.bump(owner.loop._sequence)
    timer._slot, timer._index = UNSEEN, 0
    return timer
