"""Timers in deadline order. Only the loop thread may change it.

Most timers are cancelled long before they are due, so sorting them is wasted. A new timer goes
into an unsorted bucket of timers with about its deadline, where adding and removing cost O(1).
A bucket is poured into a binary heap only when it may hold the earliest timer.

A bucket is named by the first tick (131 µs) that it covers, and spans 2**shelf
ticks: the further away, the wider, so that there are few buckets however sparse the timers.

Two rules let `snapshot` read from any thread, and `_repair` recover from Ctrl-C on any line:
a timer is put in its new place before it leaves its old one, or else it is `_in_hand`.
"""

from heapq import heappop, heappush
from typing import Any

from tickwell import _native
from tickwell._codes import NEVER, RUNNING, UNFILED, UNSEEN
from tickwell._copies import copy_of
from tickwell._timer import Timer

_TICK_BITS = 17
_FINENESS = 10  # a bucket spans at most 2**-9 of its distance from now
_CROWDED = 2048  # newcomers to a bucket this full get a narrower one, so that pouring is brief
_IN_HEAP = -1  # in place of a shelf


class DeadlineQueue:
    def __init__(self, now: int, witnesses: dict[int, list[Timer]]) -> None:
        self.busy = False  # a signal handler or finalizer that finds this set must keep out
        self._now_tick = now >> _TICK_BITS
        self._heap: list[Timer] = []
        self._buckets: dict[int, list[Timer]] = {}
        self._starts: list[int] = []  # a heap of the keys of `_buckets`
        self._recent: list[Timer] = []
        self._recent_start = NEVER
        self._tidy_at = 64
        self._in_hand: list[Timer | None] = [None]
        self._witnesses = witnesses  # readers on other threads, who are told of each timer we file

    def file(self, timer: Timer) -> None:
        """Add, move or remove `timer`, whichever makes the queue agree with it."""
        try:
            self.busy = True
            self._refile(timer)
            self.busy = False
        except BaseException:
            self._repair()
            raise

    def first(self, by: int) -> Timer | None:
        """The earliest timer, if it is due by `by`."""
        try:
            self.busy = True
            timer = self._first(by)
            self.busy = False
        except BaseException:
            self._repair()
            raise
        return timer

    def take(self, by: int, most: int, taken: list[Any]) -> None:
        """Move up to `most` timers that are due by `by` to `taken`, earliest first."""
        try:
            self.busy = True
            self._now_tick = by >> _TICK_BITS
            while most > 0:
                timer = self._first(by)
                if timer is None:
                    break
                taken.append(timer)
                self._remove(timer)
                most -= 1
            self._in_hand[0] = None
            self.busy = False
        except BaseException:
            self._repair()
            raise

    def snapshot(self) -> list[Timer]:
        """Every timer that is not filed meanwhile, perhaps twice. Safe from any thread."""
        timers: list[Any] = copy_of(self._in_hand)
        for bucket in copy_of(self._buckets).values():
            timers += copy_of(bucket)
        timers += copy_of(self._heap)
        timers += copy_of(self._in_hand)
        return [timer for timer in timers if timer is not None]

    def clear(self) -> None:
        self._heap.clear()
        self._buckets.clear()
        self._starts.clear()
        self._recent_start = NEVER
        self._in_hand[0] = None
        self.busy = False

    def _repair(self) -> None:
        timers = dict.fromkeys(self.snapshot())
        self.clear()
        self.busy = True
        for timer in timers:
            timer._index = UNFILED
            self._refile(timer)
        self.busy = False

    def _first(self, by: int) -> Timer | None:
        heap = self._heap
        while True:
            top = heap[0] if heap else None
            bound = top._key if top is not None and top._key < by else by
            soonest = self._starts[0] if self._starts else NEVER
            if soonest <= bound >> _TICK_BITS:
                self._pour()
            elif top is None or top._key > by:
                return None
            elif _native.load(top) == top._key and top._order == top._rank:
                return top
            else:  # pushed back, or cancelled from another thread
                self._refile(top)

    def _refile(self, timer: Timer) -> None:
        if timer._index != UNFILED:
            self._remove(timer)
        elif timer._shelf == UNSEEN:
            timer._shelf = 0  # before the word is read, so that a canceller knows to tell us
        word = _native.load(timer)
        if word > RUNNING:
            timer._key = word
            timer._rank = timer._order
            self._shelve(timer)
            if self._witnesses:
                for seen in copy_of(self._witnesses).values():
                    seen.append(timer)
        self._in_hand[0] = None

    def _shelve(self, timer: Timer) -> None:
        tick = timer._key >> _TICK_BITS
        distance = tick - self._now_tick
        shelf = _native.bit_length(distance >> _FINENESS) if distance > 0 else 0
        while True:
            start = tick >> shelf << shelf
            if start != self._recent_start:
                self._recall(start)
            bucket = self._recent
            if shelf == 0 or len(bucket) < _CROWDED:
                break
            shelf = shelf - 4 if shelf > 4 else 0
        bucket.append(timer)
        timer._shelf = shelf
        timer._index = len(bucket) - 1

    def _recall(self, start: int) -> None:
        """Make the bucket at `start` the recent one, which the next timer will likely want too."""
        bucket = self._buckets.get(start)
        if bucket is None:
            if len(self._starts) >= self._tidy_at:
                self._drop_empty_buckets()
            heappush(self._starts, start)
            bucket = self._buckets[start] = []
        self._recent, self._recent_start = bucket, start

    def _drop_empty_buckets(self) -> None:
        for start in self._starts:
            if not self._buckets[start]:
                del self._buckets[start]
        self._starts[:] = sorted(self._buckets)
        self._tidy_at = 2 * len(self._starts) + 64

    def _pour(self) -> None:
        start = self._starts[0]
        bucket = self._buckets[start]
        heap = self._heap
        _native.prefetch(bucket, 0, _CROWDED)
        for timer in bucket:
            timer._shelf = _IN_HEAP
            heap.append(timer)
            self._sift_up(timer, len(heap) - 1)
        del self._buckets[start]
        heappop(self._starts)
        self._recent, self._recent_start = [], NEVER

    def _remove(self, timer: Timer) -> None:
        """Fill the timer's place with the last of its list."""
        self._in_hand[0] = timer
        index = timer._index
        shelf = timer._shelf
        if shelf == _IN_HEAP:
            home = self._heap
        else:
            start = timer._key >> _TICK_BITS >> shelf << shelf
            home = self._recent if start == self._recent_start else self._buckets[start]
        size = len(home) - 1
        if index < size:
            last = home[size]
            if shelf == _IN_HEAP:
                self._sift_up(last, self._sink_hole(index, size))
            else:
                home[index] = last
                last._index = index
        home.pop()
        timer._index = UNFILED

    def _sink_hole(self, hole: int, size: int) -> int:
        """Promote the earlier child all the way down, and return where the hole ends up."""
        heap = self._heap
        child = 2 * hole + 1
        while child < size:
            if child + 1 < size:
                left, right = heap[child], heap[child + 1]
                # Adding the comparison spares the processor a branch that it cannot predict.
                if right._key != left._key:
                    child += right._key < left._key
                else:
                    child += right._rank < left._rank
            winner = heap[hole] = heap[child]
            winner._index = hole
            hole = child
            child = 2 * hole + 1
        return hole

    def _sift_up(self, timer: Timer, hole: int) -> None:
        heap = self._heap
        key = timer._key
        while hole > 0:
            above = (hole - 1) >> 1
            parent = heap[above]
            if parent._key < key or (parent._key == key and parent._rank < timer._rank):
                break
            heap[hole] = parent
            parent._index = hole
            hole = above
        heap[hole] = timer
        timer._index = hole
