"""The sleep of a loop's thread, which a step of the wall clock must not lengthen."""

import os
import sys
from collections.abc import Callable
from functools import cache

from tickwell._util.durations import now_ns
from tickwell._util.states import NEVER
from tickwell._util.threads import Wakeup, threads_are_green

# Linux ends a sleep up to this much late, and mostly uses all of it. To ask the kernel for less
# would be inherited by every process that a job starts, so we ask for a shorter sleep instead.
_SLACK_NS = 50_000 if sys.platform == "linux" else 0
_SELECT_LIMIT = 1024
_DAY_NS = 86_400 * 10**9


@cache
def _locks_follow_the_wall_clock() -> bool:
    """They do on a Python that was built for an old C library, as conda-forge's are."""
    import sysconfig

    return sys.platform == "linux" and not sysconfig.get_config_var("HAVE_SEM_CLOCKWAIT")


class LoopWakeup(Wakeup):
    """Where a lock's timeout is on the wall clock, it sleeps on a descriptor instead.

    The sleeper publishes the descriptor and then tries the lock, and `set` does the reverse.
    """

    __slots__ = ("_descriptor", "_trusts_lock")

    def __init__(self) -> None:
        self._descriptor = -1
        self._trusts_lock = threads_are_green()  # gevent has its own timers.
        Wakeup.__init__(self)

    def set(self, _: object = None) -> None:
        try:
            self._lock.release()
        except RuntimeError:
            pass  # It was set already.
        if self._descriptor >= 0:
            os.eventfd_write(self._descriptor, 1)

    def sleep(self, ns: int) -> bool:
        """As `wait`, but it may end a little early."""
        if ns == NEVER:
            return self.wait(ns)
        ns = ns - _SLACK_NS if ns > _SLACK_NS else min(ns, 1000)
        if not self._trusts_lock and self._descriptor < 0:
            self._choose()
        return self.wait(ns) if self._descriptor < 0 else self._wait_on_descriptor(ns)

    def _choose(self) -> None:
        self._trusts_lock = not _locks_follow_the_wall_clock()
        try:
            if not self._trusts_lock:
                self._descriptor = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        except OSError:
            pass  # The process has no descriptor to spare, so this one sleep is on the lock.

    def _wait_on_descriptor(self, ns: int) -> bool:
        import select

        deadline = now_ns() + ns
        while not self._lock.acquire(False):
            if (left := deadline - now_ns()) <= 0:
                return False
            seconds = min(left, _DAY_NS) * 0.998 / 1e9  # These calls oversleep by a thousandth.
            if self._descriptor < _SELECT_LIMIT:
                readable = bool(select.select([self._descriptor], [], [], seconds)[0])
            else:  # This rounds up to a millisecond.
                poll = select.poll()
                poll.register(self._descriptor, select.POLLIN)
                readable = bool(poll.poll(seconds * 1000))
            if readable:
                os.eventfd_read(self._descriptor)
        return True

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)
