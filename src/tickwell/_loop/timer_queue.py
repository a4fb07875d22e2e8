# cython: nonecheck=False, cdivision=True
"""Timers in deadline order. Only the loop thread may use it.

Most timers are cancelled long before they are due, so sorting them is wasted. They wait unsorted
in a hierarchical wheel, where adding and removing cost O(1). Time is cut into ticks of 16 µs, and a
tick is read as digits of six bits. A timer's level is the highest digit in which its tick differs
from the cursor's, and its slot is that digit, so slots in a higher place hold later timers.

When the cursor reaches a slot, its timers cascade to lower levels. Those that it has reached
themselves are in slot 0, which is a binary heap. A slot whose time is wholly past is simply sorted.

An exception in the middle of a change leaves the queue `damaged`, and the loop builds it again.
"""

from __future__ import annotations

from typing import Any

from tickwell._jobs.timer import Timer
from tickwell._loop import native_sort
from tickwell._util import native
from tickwell._util.states import ASAP, NEVER, UNFILED

_TICK_BITS = 14
_SLOTS = 9 * 64
_FEW = 16  # So few timers are cheaper to search, or to sort at once, than to cascade.


class TimerQueue:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._heap: list[Timer] = []
        self._slots: list[Any] = [None] * _SLOTS
        self._slots[0] = self._heap
        self._earliest = _SLOTS  # No slot of the wheel before this one has a timer.
        self._cursor = 0
        self.size = 0
        self.damaged = False
        self.busy = False  # A signal handler or finalizer that finds this set must keep out.

    def file(self, timer: Timer) -> None:
        """Add, move or remove `timer`, whichever makes the queue agree with its word."""
        try:
            self.busy = True
            self._refile(timer)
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
                if top._filed_deadline > by:
                    break
                if self._is_fresh(top):
                    self._remove(top)
                    return top
                self._refile(top)
            elif not self._advance(by >> _TICK_BITS):
                break
        return None

    def _take_due(self, by: int, taken: list[Any]) -> None:
        while self.size:
            slot = 0 if self._heap else self._earliest_slot()
            if self._last_tick_of(slot) < by >> _TICK_BITS:
                self._take_slot(slot, taken)
            elif slot != 0:
                if not self._advance(by >> _TICK_BITS):
                    break
            elif (timer := self._take_first(by)) is not None:
                native.append(taken, timer)
            else:
                break

    def _take_slot(self, slot: int, taken: list[Any]) -> None:
        """Its timers are all due, and one sort is quicker than passing each through the heap."""
        start = len(taken)
        while self._slots[slot]:  # One that has been pushed back may be filed here again.
            timers = self._detach(slot)
            self.size -= len(timers)
            for timer in timers:
                timer._slot = UNFILED
                if self._is_fresh(timer):
                    native.append(taken, timer)
                else:
                    self._refile(timer)
        if len(taken) > start + 1:
            native_sort.sort(taken, start)

    def _next_deadline(self, exact: bool) -> int:
        while self.size:
            if self._heap:
                top = self._heap[0]
            else:
                slot = self._earliest_slot()
                timers = self._slots[slot]
                if len(timers) > _FEW:
                    start = self._start_of(slot)
                    if not exact:
                        return start << _TICK_BITS
                    self._advance(start)
                    continue
                top = timers[0]
                for timer in timers:
                    if timer._filed_deadline < top._filed_deadline:
                        top = timer
            if self._is_fresh(top):
                return top._filed_deadline
            self._refile(top)
        return NEVER

    def _is_fresh(self, timer: Timer) -> bool:
        """It is not if it has been pushed back, or cancelled from another thread."""
        word: int = native.load(timer)
        return word == timer._filed_deadline and timer._sequence == timer._filed_sequence

    def _refile(self, timer: Timer) -> None:
        if timer._slot >= 0:
            self._remove(timer)
        else:
            timer._slot = UNFILED  # Before the word is read, so that a canceller knows to tell us.
            native.fence()
        word = native.load(timer)
        if ASAP <= word < NEVER:
            timer._filed_deadline = word
            timer._filed_sequence = timer._sequence
            self._insert(timer)
            self.size += 1

    def _insert(self, timer: Timer) -> None:
        tick = timer._filed_deadline >> _TICK_BITS
        if tick <= self._cursor:
            timer._slot = 0
            native.append(self._heap, timer)
            self._sift_up(timer, len(self._heap) - 1)
        else:
            level = (native.bit_length(tick ^ self._cursor) - 1) // 6
            slot = level << 6 | (tick >> 6 * level) & 63
            timers = self._slots[slot]
            if timers is None:
                timers = self._slots[slot] = native.new_list()
            timer._slot = slot
            timer._index = len(timers)
            native.append(timers, timer)
            if slot < self._earliest:
                self._earliest = slot

    def _remove(self, timer: Timer) -> None:
        """Fill the timer's place with the last of its list."""
        slot, index = timer._slot, timer._index
        timers = self._slots[slot]
        timer._slot = UNFILED
        # It is missing if it had ended when the queue was built again.
        if timers is not None and index < len(timers) and timers[index] is timer:
            last = native.pop(timers)
            self.size -= 1
            if last is not timer and slot == 0:
                self._sift_up(last, self._sink_hole(index))
            elif last is not timer:
                timers[index] = last
                last._index = index

    def _earliest_slot(self) -> int:
        slots, slot = self._slots, self._earliest
        timers = slots[slot]
        while not timers:
            slot += 1
            timers = slots[slot]
        self._earliest = slot
        return slot

    def _start_of(self, slot: int) -> int:
        shift = 6 * (slot >> 6)
        return (self._cursor >> shift >> 6 << 6 | slot & 63) << shift

    def _last_tick_of(self, slot: int) -> int:
        width = 1
        width <<= 6 * (slot >> 6)
        return self._cursor if slot == 0 else self._start_of(slot) + width - 1

    def _detach(self, slot: int) -> list[Timer]:
        timers: list[Timer] = self._slots[slot]
        self._slots[slot] = None
        if slot == 0:
            self._heap = self._slots[0] = native.new_list()
        return timers

    def _advance(self, tick: int) -> bool:
        """Cascade the earliest slot, if it begins by `tick`. The heap is empty."""
        slot = self._earliest_slot()
        start = self._start_of(slot)
        if start > tick:
            return False
        timers = self._detach(slot)
        self._cursor = start if len(timers) > _FEW else min(tick, self._last_tick_of(slot))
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
                if right._filed_deadline != left._filed_deadline:
                    child += right._filed_deadline < left._filed_deadline
                else:
                    child += right._filed_sequence < left._filed_sequence
            winner = heap[child]
            heap[hole] = winner
            winner._index = hole
            hole = child
            child = 2 * hole + 1
        return hole

    def _sift_up(self, timer: Timer, hole: int) -> None:
        heap = self._heap
        deadline = timer._filed_deadline
        while hole > 0:
            above = (hole - 1) >> 1
            parent = heap[above]
            if parent._filed_deadline < deadline or (
                parent._filed_deadline == deadline
                and parent._filed_sequence < timer._filed_sequence
            ):
                break
            heap[hole] = parent
            parent._index = hole
            hole = above
        heap[hole] = timer
        timer._index = hole
