"""A task with a deadline.

While a timer waits, its word is its deadline. Starting, cancelling and moving are each one
swap of that word, so any two of them have one winner.

The loop owns `_key`, `_rank`, `_index` and `_shelf`, which say where the timer is filed. They
may lag: a timer that was pushed back stays put, and is filed again when its old place comes up.
"""

from typing import TYPE_CHECKING, Any, TypeVar

from tickwell import _native, _time
from tickwell._codes import CANCELLED, ON_WALL, RUNNING, TIMED, UNFILED, UNSEEN
from tickwell._completion import Owner
from tickwell._future import Future
from tickwell._run import Run
from tickwell._task import Task
from tickwell._time import Duration

T = TypeVar("T")

_UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9, "h": 3600e9, "d": 86_400e9}


class Timer(Task):
    __slots__ = ("_deadline", "_index", "_key", "_order", "_rank", "_shelf")

    if TYPE_CHECKING:
        _deadline: int  # for when a cancel has taken the word
        _order: int  # breaks ties: when the deadline was set
        _key: int
        _rank: int
        _index: int
        _shelf: int

    def reschedule(self, delay: Duration) -> bool:
        """Move the timer to `delay` from now. Returns False if it can no longer be moved."""
        owner = self._owner
        ns = _time.to_ns(delay, "delay")
        if self._traits & ON_WALL or owner.frozen:
            return False
        deadline = _time.later(owner.now(), ns)
        try:
            while True:
                old = _native.load(self)
                if old <= RUNNING:
                    return False
                self._order = _native.bump(owner.ranks)  # first: the swap publishes it
                if _native.swap(self, old, deadline):
                    break
            self._deadline = deadline
            if deadline < old or self._index == UNFILED:
                owner.changed(self)
        except BaseException:  # Ctrl-C
            owner.changed(self)
            raise
        return True

    def _tie_with(self, order: int) -> None:
        """Take an earlier timer's place among ties. Only before the timer is armed."""
        self._order = order

    def _due(self) -> int:
        """The deadline, on the timer's own clock."""
        word: int = _native.load(self)
        if word > RUNNING:
            return word
        return self._deadline if word == CANCELLED else self._key  # a run starts at its key

    def _sort_key(self) -> tuple[int, int]:
        due = self._due()
        return self._owner.from_wall(due) if self._traits & ON_WALL else due, self._order

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        future: Any = self
        slot = getattr(self, "_slot", None) if self._traits & ON_WALL else None
        return Run(self._name, future, self._sort_key()[0], slot, started, finished, error)

    def _disown(self) -> None:
        self._index = UNFILED
        Task._disown(self)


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
        return max(self.deadline_ns - self._owner.now(), 0)

    def delay(self, unit: str = "s") -> float:
        """The time until the job is due, in "ns", "us", "ms", "s", "min", "h" or "d"."""
        scale = _UNITS.get(unit.strip().lower()) if isinstance(unit, str) else None
        if scale is None:
            raise ValueError(f"unknown unit {unit!r}: use one of {', '.join(map(repr, _UNITS))}")
        return self.delay_ns() / scale

    def __lt__(self, other: "ScheduledFuture[Any]") -> bool:
        if not isinstance(other, ScheduledFuture):
            return NotImplemented
        return self._sort_key() < other._sort_key()

    def _label(self) -> str:
        label = f"{type(self).__name__} {self.name!r} {self._status()}"
        return label if self.done() else f"{label}, due in {self.delay():.3f}s"


def new_timer(
    cls: Any, owner: Owner, deadline: int, traits: int, fn: Any, args: tuple[Any, ...]
) -> Any:
    timer = cls.__new__(cls)
    timer._bind(owner, deadline, traits | TIMED, fn, args)
    timer._deadline = timer._key = deadline
    timer._order = timer._rank = _native.bump(owner.ranks)
    timer._index = UNFILED
    timer._shelf = UNSEEN
    return timer
