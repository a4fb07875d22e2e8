"""What the two metrics exporters share: buckets, and labels that cannot multiply."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tickwell._futures.run import Run
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._util.errors import quote

BUCKETS = (1e-5, 5e-5, 1e-4, 5e-4, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 900)

_OVERFLOW = "_other"
_LONGEST = 100


class BoundedLabel:
    """The first `limit` values keep their names. All later ones share one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: dict[str, str] = {}
        self._adding = threading.Lock()

    def __call__(self, value: str) -> str:
        if value not in self._values and len(self._values) < self._limit:
            with self._adding:
                if len(self._values) < self._limit:
                    self._values[value] = value[:_LONGEST].encode(errors="replace").decode()
        return self._values.get(value, _OVERFLOW)


class Measured(NamedTuple):
    """A finished run. Its times are in seconds."""

    name: str
    outcome: str
    lateness: float | None  # A task has none.
    duration: float
    succeeded_at: float | None  # On the wall clock, for a good run of a periodic job.


class Watched:
    """The executors that report to one registry or provider. It keeps none of them alive."""

    def __init__(self, observe: Callable[[str, Run], None]) -> None:
        self._observe = observe
        # They are apart, so that a day's one-shots leave a label for the nightly job.
        self._periodic_label, self._one_shot_label = BoundedLabel(50), BoundedLabel(50)
        self._executor_label = BoundedLabel(16)
        self._labels: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def add(self, executor: Any) -> None:
        """Observe the executor, or a group's members, unless we do already."""
        if not (hasattr(executor, "add_observer") and hasattr(executor, "stats")):
            raise TypeError(
                f"instrument() needs one of tickwell's executors, not {quote(executor)}: "
                "for a scope, pass its parent, which by default is tickwell.shared()"
            )
        for member in executor if hasattr(executor, "for_key") else [executor]:
            if member not in self._labels:
                label = self._executor_label(getattr(member, "_name", type(member).__name__))
                self._labels[member] = label
                member.add_observer(partial(self._observe, label))

    def executors(self) -> dict[Any, str]:
        """Those that are alive, with their labels. Another thread may be adding one."""
        alive = (ref() for ref in self._labels.keyrefs())
        return {executor: self._labels[executor] for executor in alive if executor is not None}

    def measure(self, run: Run) -> Measured:
        assert run.finished_ns is not None
        periodic, succeeded_at = isinstance(run.future, PeriodicFuture), None
        if periodic and run.error is None:
            clock = run.future._owner.loop.clock
            succeeded_at = (clock.wall_ns() - clock.now_ns() + run.finished_ns) / 1e9
        return Measured(
            (self._periodic_label if periodic else self._one_shot_label)(run.name),
            "ok" if run.error is None else "error",
            None if run.deadline_ns is None else max(run.started_ns - run.deadline_ns, 0) / 1e9,
            (run.finished_ns - run.started_ns) / 1e9,
            succeeded_at,
        )


def pending_by_label(executors: dict[Any, str]) -> Counter[str]:
    pending: Counter[str] = Counter()
    for executor, label in executors.items():
        pending[label] += executor.stats().pending
    return pending
