"""A store in this process's memory."""

import os
import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, takewhile

from tickwell._stored.row import Reply, Row, RowId, Scan, State, Swap, Swapped
from tickwell._stored.store import Store
from tickwell._util.process import wall_ns

# It is held across a fork, so that a child never finds a write half made.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class MemoryClaims(Store):
    """A store for one process: for tests, and as the model for a store of your own.

    A copy, by `pickle` or a fork, has the rows of that moment and shares nothing afterwards.
    """

    __module__ = "tickwell.claims"

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[RowId, Row] = {}
        self._ids: list[RowId] = []  # Sorted, as each queue is.
        self._queues: defaultdict[str, list[tuple[int, RowId]]] = defaultdict(list)

    def __repr__(self) -> str:
        return "MemoryClaims()"

    def __reduce__(self) -> tuple[object, ...]:
        with _lock:
            return type(self), (), list(self._rows.values())

    def __setstate__(self, rows: list[Row]) -> None:
        self.exchange([Swap(row.id, None, row) for row in rows], (), ())

    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps`, and then read the rows `ids` and those that `scans` find."""
        with _lock:
            return Reply(
                wall_ns() // 1000,
                [self._swap(swap) for swap in swaps],
                [self._rows[row_id] for row_id in ids if row_id in self._rows],
                [self._scan(scan) for scan in scans],
            )

    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows with this `name` and `state` that follow `after`."""
        with _lock:
            ids = self._ids
            start = bisect_right(ids, after) if after else bisect_left(ids, (name or "", ""))
            rows = (self._rows[ids[index]] for index in range(start, len(ids)))
            named = takewhile(lambda row: name in (None, row.name), rows)
            return list(islice((row for row in named if state in (None, row.state)), limit))

    def _swap(self, swap: Swap) -> Swapped:
        old, new = self._rows.get(swap.id), swap.row
        if (None if old is None else old.version) != swap.expected:
            return Swapped.CHANGED
        if old is not None and old.due is not None:
            queue = self._queues[old.queue]
            del queue[bisect_left(queue, (old.due, swap.id))]
        if new is not None:
            self._rows[swap.id] = new
            if old is None:
                insort(self._ids, swap.id)
            if new.due is not None:
                insort(self._queues[new.queue], (new.due, swap.id))
        elif old is not None:
            del self._rows[swap.id], self._ids[bisect_left(self._ids, swap.id)]
        return Swapped.DONE

    def _scan(self, scan: Scan) -> list[Row]:
        window = self._queues[scan.queue][scan.offset : scan.offset + scan.limit]
        return [self._rows[row_id] for due, row_id in window if due <= scan.until]
