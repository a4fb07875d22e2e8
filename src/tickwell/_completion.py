"""The heart of every future: one atomic word, and a value.

    waiting --swap--> RUNNING --swap--> SUCCEEDED, FAILED or CANCELLED
       `-----swap--> CANCELLED

Whoever swaps the word out of waiting owns the future, and alone writes `_value`. Others read
`_value` only once the word says done.

Waiters and callbacks live in a side object that is made on first use. The completer writes the
word and then reads `_watched`; a watcher writes `_watched` and then reads the word. So at least
one sees the other.
"""

from collections.abc import Callable
from typing import Any

from tickwell import _native
from tickwell._atomic import Atomic
from tickwell._codes import ASAP, CANCELLED, FAILED, NEVER, RUNNING
from tickwell._watchers import Watchers


class Owner:
    """All that a future knows of its executor."""

    def __init__(self, clock: Any) -> None:
        self.clock = clock
        self.ranks = _native.counter()  # call order, which breaks ties between deadlines
        self.closing = False  # once set, the loop must hear of everything that ends
        self.frozen = False  # once set, timers can no longer be moved
        self.halt_at = NEVER  # from this instant, jobs are cancelled instead of started
        self.wait: Callable[[Any, int], bool] = block

    def next_rank(self) -> int:
        return _native.bump(self.ranks)

    def now(self) -> int:
        raise NotImplementedError

    def from_wall(self, wall_ns: int) -> int:
        """What `now()` will read when the wall clock reads `wall_ns`."""
        raise NotImplementedError

    def in_loop(self) -> bool:
        raise NotImplementedError

    def post(self, chore: Callable[[], Any]) -> None:
        """Call `chore` on the loop. This is never refused."""
        raise NotImplementedError

    def changed(self, timer: Any) -> None:
        """`timer` was cancelled or moved, and the queue should learn of it."""
        raise NotImplementedError

    def retire(self, task: Any, cancelled: bool) -> None:
        """`task` is no longer pending."""
        raise NotImplementedError

    def interrupt(self, task: Any) -> None:
        """Ask `task`, which is running, to stop if it is a coroutine."""
        raise NotImplementedError


def block(future: Any, timeout_ns: int) -> bool:
    """The usual way to wait. An executor with its own idea of time replaces it."""
    done: bool = future._block(timeout_ns)
    return done


class Completion(Atomic):
    __slots__ = ("_owner", "_side", "_value", "_watched")

    def _adopt(self, owner: Owner) -> None:
        """Begin as a future that is not a job."""
        _native.init(self, ASAP)
        self._owner = owner
        self._value: Any = None
        self._watched = False

    def done(self) -> bool:
        """Whether the future has succeeded, failed or been cancelled."""
        return bool(_native.load(self) < RUNNING)

    def cancelled(self) -> bool:
        """Whether the future was cancelled."""
        return bool(_native.load(self) == CANCELLED)

    def running(self) -> bool:
        """Whether the job has started and not yet finished."""
        return bool(_native.load(self) == RUNNING)

    def _waiting(self) -> bool:
        return bool(_native.load(self) > RUNNING)

    def _error(self) -> BaseException | None:
        return self._value if _native.load(self) == FAILED else None

    def _seize(self, state: int) -> bool:
        """Swap a waiting word for `state`, however often the deadline moves meanwhile."""
        while True:
            word = _native.load(self)
            if word <= RUNNING:
                return False
            if _native.swap(self, word, state):
                return True

    def _publish(self, state: int, value: Any) -> None:
        """End a RUNNING future."""
        self._value = value
        if _native.swap(self, RUNNING, state) and self._watched:
            self._notify()

    def _settle(self, state: int, value: Any) -> None:
        """Publish an outcome that was agreed elsewhere. Several threads may help."""
        try:
            self._seize(RUNNING)
            if _native.load(self) == RUNNING:
                self._publish(state, value)
        except BaseException:  # Ctrl-C
            self._seize(RUNNING)
            self._publish(state, value)
            self._notify()
            raise

    def _watchers(self) -> Watchers:
        if not self._watched:
            _native.attach(self, Watchers())
            self._watched = True
        _native.fence()
        side: Watchers = self._side  # type: ignore[attr-defined]  # no C field, to save 16 bytes
        return side

    def _notify(self) -> None:
        """Tell the watchers who have not been told."""
        if self._watched:
            self._watchers().notify(self)
