"""How news of timers reaches the loop. Any thread may add to it, and none takes a lock.

The loop removes an entry only once it has dealt with it, so that neither Ctrl-C nor `snapshot`
can miss one.
"""

from collections import deque

from tickwell._codes import ON_WALL, UNSEEN
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._queue import DeadlineQueue
from tickwell._timer import Timer

_PORCH = 4096  # beyond this, a dict would cost more memory than it saves
_PILE = 1024  # cancels and moves that may pile up before a sleeping loop is woken
_BREATH = 255  # a mask: entries between two chances for other threads to run


class TimerInbox:
    def __init__(self, timers: DeadlineQueue, calendar: DeadlineQueue) -> None:
        self.busy = False  # as in a queue
        self._timers = timers
        self._calendar = calendar
        # New timers. One that is cancelled here leaves again, and the loop never sees it.
        self._porch: dict[Timer, None] = {}
        self._changes: deque[Timer] = deque()  # moved timers, and new ones when the porch is full
        self._litter: deque[Timer] = deque()  # cancelled ones, which can wait for a quiet moment
        self._pile = 0  # racy, which only makes the wake-up a little late

    def add(self, timer: Timer) -> None:
        if timer._shelf == UNSEEN and len(self._porch) < _PORCH:
            self._porch[timer] = None
        else:
            self._changes.append(timer)

    def discard(self, timer: Timer) -> None:
        """Take note of a cancelled timer."""
        if timer._shelf == UNSEEN:  # then the loop will read the word later, and find it cancelled
            if self._porch.pop(timer, self) is None:
                return
        else:
            self._litter.append(timer)
        self._pile += 1

    def note_move(self) -> None:
        if self._changes:
            self._pile += 1

    def piled_up(self) -> bool:
        """Whether the loop should be woken to free memory. It says so once for each pile."""
        if self._pile < _PILE:
            return False
        self._pile = 0
        return True

    def has_litter(self) -> bool:
        return bool(self._litter)

    def deliver(self) -> None:
        """On the loop: file every new and moved timer, and sweep up some cancelled ones."""
        try:
            self.busy = True
            self._pile = 0
            filed = len(self._porch) + len(self._changes)
            if self._porch:
                for timer in copy_of(self._porch):
                    self._file(timer)
                    self._porch.pop(timer, None)
            self._drain(self._changes, len(self._changes))
            # Enough to gain on any caller, and little enough to delay no timer.
            self._drain(self._litter, min(len(self._litter), filed + _PILE))
            self.busy = False
        except BaseException:  # not `finally`, whose own line Ctrl-C could hit
            self.busy = False
            raise

    def _drain(self, line: deque[Timer], count: int) -> None:
        for turn in range(count):
            self._file(line[0])
            line.popleft()
            if turn & _BREATH == _BREATH:
                nothing()  # compiled code yields the GIL only when it calls interpreted code

    def _file(self, timer: Timer) -> None:
        (self._calendar if timer._traits & ON_WALL else self._timers).file(timer)

    def snapshot(self) -> list[Timer]:
        return [*copy_of(self._porch), *self._changes.copy()]

    def clear(self) -> None:
        for part in (self._porch, self._changes, self._litter):
            part.clear()
        self.busy = False
