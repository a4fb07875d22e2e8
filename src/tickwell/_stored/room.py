"""How many more tries this process should take for one pool of workers, or one loop.

That is a guess, since other work may come first. So a try that has not started after a while is
given back. It keeps its place in the queue, and nothing more is taken until it gets to the front.
"""

import threading
from weakref import WeakValueDictionary

from tickwell._executors.triggered import free_workers, workers_of
from tickwell._jobs.config import JobConfig
from tickwell._util import process
from tickwell._util.durations import SECOND

_MOST_UNSTARTED = 64
_QUICK_NS = 10**7


class Room:
    """Only pollers add tries, and any thread takes them out."""

    def __init__(self, workers: object) -> None:
        self.patience_ns = SECOND  # It grows with the queue, or a long one would start nothing.
        self._workers = workers  # It is held, so that its id is not reused.
        self._unstarted: dict[object, int] = {}  # Since when, the oldest first.
        self._unreturned: set[object] = set()
        self._on_loop = 1  # A loop runs one at a time, but quick runs can share a commit.

    def free(self, config: JobConfig) -> int:
        waiting = list(self._unstarted.values())
        if waiting and config.loop.now() - waiting[0] >= SECOND:
            return 0
        if config.placement is None and not config.loop.awaits:
            return max(self._on_loop - len(self._unreturned), 0)
        free = free_workers(config, len(waiting), len(self._unreturned))
        return max(min(free, _MOST_UNSTARTED - len(waiting)), 0)

    def enter(self, request: object, now: int) -> None:
        self._unreturned.add(request)
        self._unstarted[request] = now

    def reach_front(self, request: object, now: int) -> None:
        if (since := self._unstarted.pop(request, None)) is not None:
            self.patience_ns = max(2 * (now - since), SECOND)

    def leave(self, request: object, took_ns: int | None) -> None:
        """`took_ns` is None if it never started."""
        if took_ns is not None:
            self._on_loop = min(self._on_loop + 1, _MOST_UNSTARTED) if took_ns < _QUICK_NS else 1
        self._unstarted.pop(request, None)
        self._unreturned.discard(request)


_rooms: dict[int, tuple[WeakValueDictionary[int, Room], threading.Lock]] = {}  # One for each fork.


def room_for(config: JobConfig) -> Room:
    rooms, lock = _rooms.setdefault(process.forks, (WeakValueDictionary(), threading.Lock()))
    workers = workers_of(config)
    with lock:
        return rooms.setdefault(id(workers), Room(workers))
