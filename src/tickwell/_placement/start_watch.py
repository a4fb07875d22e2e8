"""Finds out when calls start in another process, whose futures say so but tell nobody.

A pool starts its calls in about the order given, so only the oldest few are looked at. A watch
belongs to its loop's thread, and lasts while any of its calls is waiting.
"""

from collections import deque
from typing import Protocol
from weakref import WeakValueDictionary

from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.timer import call_at
from tickwell._util import process
from tickwell._util.clock import later
from tickwell._util.durations import SECOND

_FIRST_LOOK_NS = 10**6
_MOST_WAITING = 8  # A look ends once it has found so many that have not started.

_Key = tuple[JobLoop, int, int]


class Watched(Protocol):
    def is_seen_to_start(self) -> bool: ...


class StartWatch:
    def __init__(self, key: _Key) -> None:
        self.looked_at = 0
        self.runs: deque[Watched] = deque()
        self.longest_ns = SECOND  # Between two looks.
        self._key = key
        self._wait_ns = _FIRST_LOOK_NS

    def look(self) -> None:
        loop, waiting = self._key[0], list[Watched]()
        while self.runs and len(waiting) < _MOST_WAITING:
            if (run := self.runs.popleft()).is_seen_to_start():
                self._wait_ns = _FIRST_LOOK_NS
            else:
                waiting.append(run)
        self.runs.extendleft(reversed(waiting))
        _watches.pop(self._key, None)  # If what follows raises, the next call makes a new watch.
        if self.runs:
            self.looked_at = loop.now()
            call_at(loop, later(self.looked_at, self._wait_ns), self.look)
            self._wait_ns = min(2 * self._wait_ns, self.longest_ns)
            _watches[self._key] = self


_watches: WeakValueDictionary[_Key, StartWatch] = WeakValueDictionary()  # Its timer holds each.


def watch_for_start(loop: JobLoop, pool: object, run: Watched, timeout_ns: int) -> StartWatch:
    key = (loop, id(pool), process.forks)
    known = _watches.get(key)
    watch = StartWatch(key) if known is None else known
    watch.runs.append(run)
    watch.longest_ns = min(watch.longest_ns, max(timeout_ns, SECOND) // 10)
    if known is not None:
        run.is_seen_to_start()
    else:
        watch.look()
    return watch
