"""The sleep of a loop's thread, which a step of the wall clock must not lengthen."""

import sys
from functools import cache
from typing import Any

from tickwell._util.process import monotonic_ns
from tickwell._util.states import NEVER
from tickwell._util.threads import Wakeup, threads_are_green

# Linux ends a sleep up to this much late, and mostly uses all of it. To ask the kernel for less
# would be inherited by every process that a job starts, so we ask for a shorter sleep instead.
_SLACK_NS = 50_000 if sys.platform == "linux" else 0
_CLOCK_MONOTONIC = 1


@cache
def _c_library() -> Any:
    """It is None unless this Python times its locks by the wall clock, as conda-forge's do.

    They are built for an old C library, but mostly run on one that has the call that they lack.
    """
    import sysconfig

    if sys.platform != "linux" or sysconfig.get_config_var("HAVE_SEM_CLOCKWAIT"):
        return None
    try:
        import ctypes

        library = ctypes.CDLL(None)
    except (ImportError, OSError):
        return None
    return library if hasattr(library, "sem_clockwait") else None


class _Semaphore:
    """A descriptor would do too, until a daemon closed it."""

    def __init__(self, library: Any) -> None:
        import ctypes

        self._library = library
        self._memory = (ctypes.c_long * 8)()
        self._timespec = ctypes.c_long * 2
        library.sem_init(self._memory, 0, 0)

    def post(self) -> None:
        self._library.sem_post(self._memory)

    def wait_until(self, deadline: int) -> None:
        until = self._timespec(*divmod(deadline, 10**9))
        self._library.sem_clockwait(self._memory, _CLOCK_MONOTONIC, until)


class LoopWakeup(Wakeup):
    """Where a lock's timeout is on the wall clock, it sleeps on a semaphore instead."""

    __slots__ = ("_semaphore",)

    def __init__(self) -> None:
        Wakeup.__init__(self)
        # It imports, so it is not left to the loop's thread: a fork could cut that short.
        library = None if threads_are_green() else _c_library()  # gevent has its own timers.
        self._semaphore = None if library is None else _Semaphore(library)

    def set(self, _: object = None) -> None:
        try:
            self._lock.release()
        except RuntimeError:
            pass  # It was set already.
        if self._semaphore is not None:
            self._semaphore.post()

    def sleep(self, ns: int) -> bool:
        """As `wait`, but it may end a little early."""
        if ns == NEVER:
            return self._lock.acquire()
        ns = ns - _SLACK_NS if ns > _SLACK_NS else min(ns, 1000)
        if self._semaphore is None:
            return self.wait(ns)
        deadline = monotonic_ns() + ns
        while not self._lock.acquire(False):
            if monotonic_ns() >= deadline:
                return False
            self._semaphore.wait_until(deadline)
        return True
