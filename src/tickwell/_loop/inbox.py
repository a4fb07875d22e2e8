# cython: nonecheck=False
"""How news of timers reaches the loop. Any thread may add to it, and none takes a lock.

The loop removes an entry only once it has dealt with it, so that Ctrl-C cannot lose one.
"""

from __future__ import annotations

from collections import deque

from tickwell._jobs.timer import Timer
from tickwell._loop.timer_queue import TimerQueue
from tickwell._util.states import ON_WALL, RUNNING, UNSEEN
from tickwell._util.threads import yield_gil

_MOST_NEW = 4096  # Beyond this, a dict would cost more memory than it saves.
MOST_BACKLOG = 1024  # So many cancels and moves may wait before a sleeping loop is woken.


class TimerInbox:
    def __init__(self, timers: TimerQueue, wall_timers: TimerQueue) -> None:
        self.busy = False  # As in a queue.
        self._timers = timers
        self._wall_timers = wall_timers
        self._new_timers: dict[Timer, None] = {}  # One that is cancelled here leaves again.
        self._moved_timers: deque[Timer] = deque()  # New ones too, when that is full.
        self._cancelled_timers: deque[Timer] = deque()  # These can wait for a quiet moment.
        self.backlog = 0  # It is racy, which only makes the wake-up a little late.

    def add(self, timer: Timer) -> None:
        if timer._bucket != UNSEEN:
            self.backlog += 1
        elif len(self._new_timers) < _MOST_NEW:
            self._new_timers[timer] = None
            return
        self._moved_timers.append(timer)

    def discard(self, timer: Timer, state: int) -> None:
        """Take note of a timer that is no longer waiting.

        One that is only paused stays among the new ones: that entry may be a `resume`'s by now.
        """
        if timer._bucket != UNSEEN:
            self._cancelled_timers.append(timer)
        elif state > RUNNING or self._new_timers.pop(timer, self) is None:
            return  # The loop reads the state after it has changed that bucket.
        self.backlog += 1

    def note_move(self) -> None:
        """A timer that the loop has not seen has been added again."""
        if len(self._new_timers) >= _MOST_NEW:
            self.backlog += 1

    def has_cancelled(self) -> bool:
        return bool(self._cancelled_timers)

    def deliver(self) -> None:
        """On the loop: queue every new and moved timer, and sweep out some cancelled ones."""
        if not (self._new_timers or self._moved_timers or self._cancelled_timers):
            return
        try:
            self.busy = True
            self.backlog = 0
            queued = len(self._new_timers) + len(self._moved_timers)
            for timer in list(self._new_timers):
                self._queue(timer)
                self._new_timers.pop(timer, None)
            self._drain(self._moved_timers, len(self._moved_timers))
            # It is enough to gain on any caller, and little enough to delay no timer.
            swept = min(len(self._cancelled_timers), queued + MOST_BACKLOG)
            self._drain(self._cancelled_timers, swept)
            self.busy = False
        except BaseException:
            self.busy = False
            raise

    def _drain(self, timers: deque[Timer], count: int) -> None:
        for turn in range(count):
            self._queue(timers[0])
            timers.popleft()
            if turn & 255 == 255:
                yield_gil()

    def _queue(self, timer: Timer) -> None:
        (self._wall_timers if timer._flags & ON_WALL else self._timers).update(timer)

    def clear(self) -> None:
        for part in (self._new_timers, self._moved_timers, self._cancelled_timers):
            part.clear()
        self.busy = False
