"""The cells that count finished runs, for an exporter to read.

Any thread may record or read. Each cell is one atomic and there is no lock, so a fork finds none
held. A reader may see a run in one cell before it is in the next.
"""

from collections.abc import Callable

from tickwell._jobs.job_loop import Recorder
from tickwell._util import native
from tickwell._util.atomic import Atomic
from tickwell._util.durations import Clock

BUCKETS = (1e-5, 5e-5, 1e-4, 5e-4, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 900)
OVERFLOW = "_other"  # The label of all the names that have none of their own.

_BOUNDS_NS = tuple(round(seconds * 1e9) for seconds in BUCKETS)
_CARRY_NS = 2**62


class Histogram:
    def __init__(self) -> None:
        self._counts = [native.counter() for _ in range(len(BUCKETS) + 1)]
        self._carries = native.counter()  # A backlog's lateness can sum to more than 64 bits hold.
        self._sum_ns = Atomic()
        native.init(self._sum_ns, 0)

    def observe(self, ns: int) -> None:
        index = 0
        for bound in _BOUNDS_NS:
            if ns <= bound:
                break
            index += 1
        native.bump(self._counts[index])
        while True:
            old = native.load(self._sum_ns)
            total = old + min(ns, _CARRY_NS)
            if native.swap(self._sum_ns, old, total & (_CARRY_NS - 1)):
                break
        if total >= _CARRY_NS:
            native.bump(self._carries)

    def counts(self) -> list[int]:
        """How many fell in each bucket, and then beyond the last."""
        return [native.count(counter) for counter in self._counts]

    def seconds(self) -> float:
        carried = float(native.count(self._carries)) * _CARRY_NS
        return float(carried + native.load(self._sum_ns)) / 1e9


class Series:
    """The runs that have one pair of labels."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.lateness = Histogram()
        self.duration = Histogram()
        self.succeeded_at_ns = 0  # On the wall clock. Either of two racing writers may win.
        self._good = native.counter()
        self._bad = native.counter()

    def runs(self) -> dict[str, int]:
        return {"ok": native.count(self._good), "error": native.count(self._bad)}


class CellRecorder(Recorder):
    """Counts runs in cells, for a collector to read when it is scraped."""

    def __init__(self, find: Callable[[str, bool], Series], clock: Clock) -> None:
        """`find` gives the series for a job's name, and whether it is recurring."""
        self._find = find
        self._clock = clock
        self._recurring: dict[str, Series] = {}
        self._one_shots: dict[str, Series] = {}

    def record(
        self,
        name: str,
        recurring: bool,
        lateness_ns: int,
        duration_ns: int,
        finished_ns: int,
        ok: bool,
    ) -> None:
        known = self._recurring if recurring else self._one_shots
        series = known.get(name)
        if series is None:
            series = self._find(name, recurring)
            if series.label != OVERFLOW:  # There may be no end to those names.
                known[name] = series
        series.duration.observe(max(duration_ns, 0))
        if lateness_ns >= 0:
            series.lateness.observe(lateness_ns)
        native.bump(series._good if ok else series._bad)
        if ok and recurring:
            series.succeeded_at_ns = self._clock.wall_ns() - self._clock.now_ns() + finished_ns
