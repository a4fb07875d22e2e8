# cython: nonecheck=False, cdivision=True
"""Timers in deadline order. Only the loop thread may use it.

Most timers are cancelled long before they are due, so sorting them is wasted. They wait unsorted
in a hierarchical wheel, where adding and removing cost O(1). Time is cut into ticks of 16 µs, and a
tick is read as digits of six bits. A timer's level is the highest digit in which its tick differs
from the cursor's, and its bucket is that digit, so buckets in a higher place hold later timers.

When the cursor reaches a bucket, its timers cascade to lower levels. Those that it has reached
themselves are in bucket 0, which is a binary heap. One that is wholly past is simply sorted.

An exception in the middle of a change leaves the queue `damaged`, and the loop builds it again.
"""

from __future__ import annotations

from typing import Any

from tickwell._jobs.timer import Timer
from tickwell._loop import native_sort
from tickwell._util import native
from tickwell._util.states import ASAP, NEVER, UNQUEUED

_TICK_BITS = 14
_BUCKETS = 9 * 64
_FEW = 16  # So few timers are cheaper to search, or to sort at once, than to cascade.


class TimerQueue:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._heap: list[Timer] = []
        self._buckets: list[Any] = [None] * _BUCKETS
        self._buckets[0] = self._heap
        self._earliest = _BUCKETS  # No bucket of the wheel before this one has a timer.
        self._cursor = 0
        self.size = 0
        self.damaged = False
        self.busy = False  # A signal handler or finalizer that finds this set must keep out.

    def update(self, timer: Timer) -> None:
        """Add, move or remove `timer`, whichever makes the queue agree with its state."""
        try:
            self.busy = True
            self._requeue(timer)
            self.busy = False
        finally:
            self.damaged |= self.busy

    def take_first(self, by: int) -> Timer | None:
        """Remove the earliest timer, if it is due by `by`."""
        try:
            self.busy = True
            timer = self._take_first(by)
            self.busy = False
        finally:
            self.damaged |= self.busy
        return timer

    def take_due(self, by: int, taken: list[Any]) -> None:
        """Move the timers that are due by `by` to `taken`, earliest first."""
        try:
            self.busy = True
            self._take_due(by, taken)
            self.busy = False
        finally:
            self.damaged |= self.busy

    def next_deadline(self, exact: bool) -> int:
        """When the first timer is due, or NEVER. Unless `exact`, it may say an earlier time."""
        try:
            self.busy = True
            deadline = self._next_deadline(exact)
            self.busy = False
        finally:
            self.damaged |= self.busy
        return deadline

    def _take_first(self, by: int) -> Timer | None:
        while self.size:
            if self._heap:
                top = self._heap[0]
                if top._queued_deadline > by:
                    break
                if self._is_fresh(top):
                    self._remove(top)
                    return top
                self._requeue(top)
            elif not self._advance(by >> _TICK_BITS):
                break
        return None

    def _take_due(self, by: int, taken: list[Any]) -> None:
        while self.size:
            bucket = 0 if self._heap else self._earliest_bucket()
            if self._last_tick_of(bucket) < by >> _TICK_BITS:
                self._take_bucket(bucket, taken)
            elif bucket != 0:
                if not self._advance(by >> _TICK_BITS):
                    break
            elif (timer := self._take_first(by)) is not None:
                native.append(taken, timer)
            else:
                break

    def _take_bucket(self, bucket: int, taken: list[Any]) -> None:
        """Its timers are all due, and one sort is quicker than passing each through the heap."""
        start = len(taken)
        timers = self._buckets[bucket]
        while timers:  # One that has been pushed back may be queued here again.
            timer = native.pop(timers)
            timer._bucket = UNQUEUED
            self.size -= 1
            if self._is_fresh(timer):
                native.append(taken, timer)
            else:
                self._requeue(timer)
        if len(taken) > start + 1:
            native_sort.sort(taken, start)

    def _next_deadline(self, exact: bool) -> int:
        while self.size:
            if self._heap:
                top = self._heap[0]
            else:
                bucket = self._earliest_bucket()
                timers = self._buckets[bucket]
                if len(timers) > _FEW:
                    start = self._start_of(bucket)
                    if not exact:
                        return start << _TICK_BITS
                    self._advance(start)
                    continue
                top = timers[0]
                for timer in timers:
                    if timer._queued_deadline < top._queued_deadline:
                        top = timer
            if self._is_fresh(top):
                return top._queued_deadline
            self._requeue(top)
        return NEVER

    def _is_fresh(self, timer: Timer) -> bool:
        """It is not if it has been pushed back, or cancelled from another thread."""
        state: int = native.load(timer)
        return state == timer._queued_deadline and timer._sequence == timer._queued_sequence

    def _requeue(self, timer: Timer) -> None:
        if timer._bucket >= 0:
            self._remove(timer)
        else:
            # This comes before the state is read, so that a canceller knows to tell us.
            timer._bucket = UNQUEUED
            native.fence()
        state = native.load(timer)
        if ASAP <= state < NEVER:
            timer._queued_deadline = state
            timer._queued_sequence = timer._sequence
            self._insert(timer)
            self.size += 1

    def _insert(self, timer: Timer) -> None:
        tick = timer._queued_deadline >> _TICK_BITS
        if tick <= self._cursor:
            timer._bucket = 0
            native.append(self._heap, timer)
            self._sift_up(timer, len(self._heap) - 1)
        else:
            level = (native.bit_length(tick ^ self._cursor) - 1) // 6
            bucket = level << 6 | (tick >> 6 * level) & 63
            timers = self._buckets[bucket]
            if timers is None:
                timers = self._buckets[bucket] = native.new_list()
            timer._bucket = bucket
            timer._index = len(timers)
            native.append(timers, timer)
            if bucket < self._earliest or not self.size:
                self._earliest = bucket

    def _remove(self, timer: Timer) -> None:
        """Fill the timer's place with the last of its list."""
        bucket, index = timer._bucket, timer._index
        timers = self._buckets[bucket]
        timer._bucket = UNQUEUED
        # It is missing if it had ended when the queue was built again.
        if timers is not None and index < len(timers) and timers[index] is timer:
            last = native.pop(timers)
            self.size -= 1
            if last is not timer and bucket == 0:
                self._sift_up(last, self._sink_hole(index))
            elif last is not timer:
                timers[index] = last
                last._index = index

    def _earliest_bucket(self) -> int:
        buckets, bucket = self._buckets, self._earliest
        timers = buckets[bucket]
        while not timers:
            bucket += 1
            timers = buckets[bucket]
        self._earliest = bucket
        return bucket

    def _start_of(self, bucket: int) -> int:
        shift = 6 * (bucket >> 6)
        return (self._cursor >> shift >> 6 << 6 | bucket & 63) << shift

    def _last_tick_of(self, bucket: int) -> int:
        width = 1
        width <<= 6 * (bucket >> 6)
        return self._cursor if bucket == 0 else self._start_of(bucket) + width - 1

    def _advance(self, tick: int) -> bool:
        """Cascade the earliest bucket, if it begins by `tick`. The heap is empty."""
        bucket = self._earliest_bucket()
        start = self._start_of(bucket)
        if start > tick:
            return False
        timers, self._buckets[bucket] = self._buckets[bucket], None
        self._cursor = start if len(timers) > _FEW else min(tick, self._last_tick_of(bucket))
        for index in range(len(timers)):
            native.prefetch(timers, index + 8, 1)
            self._insert(timers[index])
        return True

    def _sink_hole(self, hole: int) -> int:
        """Promote the earlier child all the way down, and return where the hole ends up."""
        heap = self._heap
        size = len(heap)
        child = 2 * hole + 1
        while child < size:
            if child + 1 < size:
                left, right = heap[child], heap[child + 1]
                # Adding the comparison spares the processor a branch that it cannot predict.
                if right._queued_deadline != left._queued_deadline:
                    child += right._queued_deadline < left._queued_deadline
                else:
                    child += right._queued_sequence < left._queued_sequence
            winner = heap[child]
            heap[hole] = winner
            winner._index = hole
            hole = child
            child = 2 * hole + 1
        return hole

    def _sift_up(self, timer: Timer, hole: int) -> None:
        heap = self._heap
        deadline = timer._queued_deadline
        while hole > 0:
            above = (hole - 1) >> 1
            parent = heap[above]
            if parent._queued_deadline < deadline or (
                parent._queued_deadline == deadline
                and parent._queued_sequence < timer._queued_sequence
            ):
                break
            heap[hole] = parent
            parent._index = hole
            hole = above
        heap[hole] = timer
        timer._index = hole
