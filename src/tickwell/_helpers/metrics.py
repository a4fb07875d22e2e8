"""What the two metrics exporters share: their executors, and labels that cannot multiply."""

import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tickwell._helpers.metric_cells import OVERFLOW
from tickwell._jobs.job_loop import Recorder
from tickwell._util.durations import Clock
from tickwell._util.errors import log, quote

_LONGEST = 255


class BoundedLabel:
    """The first `limit` values keep their names. All later ones share one.

    Threads that race for the last label may each get one, which is better than a lock at a fork.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._labels: dict[str, str] = {}

    def __call__(self, value: str) -> str:
        if value not in self._labels and len(self._labels) < self._limit:
            encoded = value.encode(errors="backslashreplace")
            label = encoded.decode()
            if len(label) > _LONGEST:  # Names that start alike stay apart.
                label = f"{label[: _LONGEST - 9]}~{zlib.crc32(encoded):08x}"
            self._labels[value] = label
        return self._labels.get(value, OVERFLOW)


class Watched:
    """The executors that report to one destination, and their labels. It keeps none alive."""

    def __init__(self) -> None:
        # They are apart, so that a day's one-shots leave a label for the nightly job.
        self._recurring_label, self._one_shot_label = BoundedLabel(1000), BoundedLabel(50)
        self._executor_label = BoundedLabel(16)
        self._labels: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def add(self, executor: Any) -> Iterator[tuple[Any, str]]:
        """The executor, or a group's members, each with its label, unless we have it already."""
        if not (hasattr(executor, "add_observer") and hasattr(executor, "stats")):
            raise TypeError(
                f"instrument() needs one of tickwell's executors, not {quote(executor)}: "
                "for a scope, pass its parent, which by default is tickwell.shared()"
            )
        for member in executor if hasattr(executor, "for_key") else [executor]:
            if member not in self._labels:
                label = self._executor_label(getattr(member, "_name", type(member).__name__))
                self._labels[member] = label
                yield member, label

    def executors(self) -> dict[Any, str]:
        """Those that are alive, with their labels. Another thread may be adding one."""
        alive = (ref() for ref in self._labels.keyrefs())
        return {executor: self._labels[executor] for executor in alive if executor is not None}

    def job_label(self, name: str, recurring: bool) -> str:
        return (self._recurring_label if recurring else self._one_shot_label)(name)


def pending_by_label(executors: dict[Any, str]) -> Counter[str]:
    pending: Counter[str] = Counter()
    for executor, label in executors.items():
        pending[label] += executor.stats().pending
    return pending


class Measured(NamedTuple):
    """A finished run. Its times are in seconds."""

    name: str
    recurring: bool
    outcome: str
    lateness: float | None  # A task has none.
    duration: float
    succeeded_at: float | None  # On the wall clock, for a good run of a recurring job.


class ForwardingRecorder(Recorder):
    """For a library whose histograms take only one value at a time."""

    def __init__(self, send: Callable[[Measured], None], clock: Clock) -> None:
        self._send = send
        self._clock = clock

    def record(
        self,
        name: str,
        recurring: bool,
        lateness_ns: int,
        duration_ns: int,
        finished_ns: int,
        ok: bool,
    ) -> None:
        succeeded_at = None
        if ok and recurring:
            succeeded_at = (self._clock.wall_ns() - self._clock.now_ns() + finished_ns) / 1e9
        lateness = None if lateness_ns < 0 else lateness_ns / 1e9
        outcome = "ok" if ok else "error"
        try:
            self._send(
                Measured(name, recurring, outcome, lateness, duration_ns / 1e9, succeeded_at)
            )
        except Exception:
            log.exception("could not export the metrics of job %s", quote(name))


def attach(executor: Any, recorder: Recorder) -> None:
    executor._loop.recorders.append(recorder)
