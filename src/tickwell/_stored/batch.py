"""One round trip to a store: what goes into it, and who is told of each answer."""

from collections.abc import Callable, Hashable, Sequence

from tickwell._stored.job import Job
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import Reply, Row, RowId, Scan, Swap, Swapped
from tickwell._stored.rules import Outage, Terms, lapses_at

MOST_ROWS = 500
MOST_TAKES = 64  # Small, so that processes share a burst.


class Batch:
    """`now` is the earliest that the store's clock can read, and `outages` are its latest.

    Answers are delivered in the order in which the store worked: swaps, reads, then scans.
    """

    def __init__(self, now: int, outages: Sequence[Outage], writable: bool) -> None:
        self.now = now
        self.outages = outages
        self.trial = False  # Whether it is to show that the store takes writes.
        self._writable = writable
        self.swaps: dict[RowId, Swap] = {}
        self.reads: dict[RowId, list[Callable[[Row | None], None]]] = {}
        self.scans: list[Scan] = []
        self._on_swapped: list[Callable[[Swapped | None], None]] = []
        self._on_scanned: list[Callable[[Sequence[Row]], None]] = []
        self._free: dict[Hashable, int] = {}

    def is_empty(self) -> bool:
        return not (self.swaps or self.reads or self.scans)

    def swap(self, swap: Swap, then: Callable[[Swapped | None], None]) -> None:
        """`then` gets None if the store failed, and the swap may or may not have been made."""
        self.swaps[swap.id] = swap
        self._on_swapped.append(then)

    def read(self, row_id: RowId, then: Callable[[Row | None], None]) -> None:
        self.reads.setdefault(row_id, []).append(then)

    def scan(self, scan: Scan, then: Callable[[Sequence[Row]], None]) -> None:
        self.scans.append(scan)
        self._on_scanned.append(then)

    def needs_trial(self, job: Job, terms: Terms) -> bool:
        """Whether `job` must first be rewritten as it is, before its lapsed lease is ended."""
        lapsed = job.lease is not None and self.now >= lapses_at(job.lease, terms, self.outages)
        self.trial |= lapsed and not self._writable
        return lapsed and not self._writable

    def has_worker(self, launcher: Launcher) -> bool:
        """Whether `launcher` has a free worker that this batch has not yet counted on."""
        if launcher.pool not in self._free:
            self._free[launcher.pool] = min(launcher.free_workers(), MOST_TAKES)
        return self._free[launcher.pool] > 0

    def use_worker(self, launcher: Launcher) -> None:
        self._free[launcher.pool] -= 1

    def deliver(self, reply: Reply) -> None:
        for on_swapped, swapped in zip(self._on_swapped, reply.swapped, strict=True):
            on_swapped(swapped)
        found = {row.id: row for row in reply.found}
        for row_id, readers in self.reads.items():
            for on_read in readers:
                on_read(found.get(row_id))
        for on_scanned, rows in zip(self._on_scanned, reply.scanned, strict=True):
            on_scanned(rows)

    def fail(self) -> None:
        for on_swapped in self._on_swapped:
            on_swapped(None)
