"""How many more tries this process should take for one pool of workers, or one loop."""

import threading
from weakref import WeakValueDictionary

from tickwell._executors.triggered import free_workers, workers_of
from tickwell._jobs.config import JobConfig
from tickwell._util import process

_MOST_UNSTARTED = 64
_QUICK_NS = 10**7


class Room:
    """Only pollers add tries, and any thread takes them out."""

    def __init__(self, workers: object) -> None:
        self._workers = workers  # It is held, so that its id is not reused.
        self._unstarted: set[object] = set()
        self._unreturned: set[object] = set()
        self._on_loop = 1  # A loop runs one at a time, but quick runs can share a commit.

    def free(self, config: JobConfig) -> int:
        if config.placement is None and not config.loop.awaits:
            return max(self._on_loop - len(self._unreturned), 0)
        free = free_workers(config, len(self._unstarted), len(self._unreturned))
        return max(min(free, _MOST_UNSTARTED - len(self._unstarted)), 0)

    def enter(self, request: object) -> None:
        self._unreturned.add(request)
        self._unstarted.add(request)

    def start(self, request: object) -> None:
        self._unstarted.discard(request)

    def leave(self, request: object, took_ns: int) -> None:
        self._on_loop = min(self._on_loop + 1, _MOST_UNSTARTED) if took_ns < _QUICK_NS else 1
        self._unstarted.discard(request)
        self._unreturned.discard(request)


_rooms: dict[int, tuple[WeakValueDictionary[int, Room], threading.Lock]] = {}  # One for each fork.


def room_for(config: JobConfig) -> Room:
    rooms, lock = _rooms.setdefault(process.forks, (WeakValueDictionary(), threading.Lock()))
    workers = workers_of(config)
    with lock:
        return rooms.setdefault(id(workers), Room(workers))
