"""Starting a thread of our own, and waking one.

Names in `threading` are looked up at each use, since gevent may replace them after our import.
"""

import sys
import threading
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import BuiltinFunctionType, FrameType
from typing import Any

from tickwell._util.errors import ShutdownError, log
from tickwell._util.process import DAEMONS_ALLOWED, arrange_exit_in_child, has_exited

# On Windows a lock wait is deaf to Ctrl-C, so it is cut into slices.
_LONGEST_WAIT_S = 0.2 if sys.platform == "win32" else 86_400

_greenlets: dict[int, Any] = {}  # Our threads under gevent, by ident.

# How long to wait for whoever is starting a thread, before going ahead. A finalizer may be asking
# from that very thread, which has to get past it before `Thread.start` returns.
START_PATIENCE_S = 1


class Wakeup:
    """A token that one thread sleeps on. Setting it never blocks, and is never lost."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self, _: object = None) -> None:
        try:
            self._lock.release()
        except RuntimeError:
            pass  # It was set already.

    def wait(self, ns: int) -> bool:
        """Returns whether it was set, and clears it."""
        seconds = ns / 1e9
        while seconds > _LONGEST_WAIT_S:
            if self._lock.acquire(True, _LONGEST_WAIT_S):
                return True
            seconds -= _LONGEST_WAIT_S
        return self._lock.acquire(True, seconds)


def threads_are_green() -> bool:
    return not isinstance(threading.get_ident, BuiltinFunctionType)


def yield_gil() -> None:
    """Compiled code lets other threads and signal handlers run only inside interpreted code."""


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    if has_exited():  # The thread would never run, and starting it can hang.
        raise ShutdownError(
            "cannot schedule new futures after interpreter shutdown: "
            "import tickwell before you register the atexit handler that uses it"
        )
    arrange_exit_in_child()
    real: Any = type(threading.main_thread()).__mro__[-2]  # `threading.Thread` may be a mock.
    if threads_are_green() and (green := sys.modules.get("gevent.threading")) is not None:
        real, target = green.Thread, partial(_run_as_greenlet, target)
        if not sys.modules["gevent"].get_hub().main_hub:
            log.warning(
                "%s is starting as a greenlet outside the main thread, where it may never run: "
                "have gevent patch before the first job, and schedule from the main thread",
                name,
            )
    # It is a daemon, since the others are joined before atexit, and we must outlive them.
    thread: threading.Thread = real(target=target, name=name, daemon=DAEMONS_ALLOWED)
    Context().run(thread.start)  # A free-threaded Python would hand it the caller's context.
    if thread.ident is None:
        raise RuntimeError("a thread did not start: is threading.Thread.start replaced by a mock?")
    return thread


def _run_as_greenlet(target: Callable[[], object]) -> None:
    try:
        _greenlets[threading.get_ident()] = sys.modules["gevent"].getcurrent()
        target()
    finally:
        _greenlets.pop(threading.get_ident(), None)
        # In a forked child `threading` has forgotten us, and would fail to forget us again.
        threading.current_thread()


def spawn_unless(too_soon: Callable[[], bool], target: Callable[[], object]) -> None:
    """Under gevent: run `target` in a greenlet, once it is no longer `too_soon`."""
    gevent = sys.modules["gevent"]
    if too_soon():
        gevent.get_hub().loop.timer(0.001).start(spawn_unless, too_soon, target)
    else:
        gevent.spawn(target)


def frame_of(thread: int) -> FrameType | None:
    """Where another thread is."""
    greenlet = _greenlets.get(thread)
    return sys._current_frames().get(thread) if greenlet is None else greenlet.gr_frame
