"""The hooks on interpreter exit and fork. This is all that `import tickwell` itself sets up."""

from __future__ import annotations

import _thread
import atexit
import logging  # noqa: F401  # It comes first, so that its exit handler closes the log after ours.
import os
import sys
import threading
import weakref
from importlib.machinery import BuiltinImporter, ModuleSpec

TYPE_CHECKING = False  # Importing `typing` would take longer than the rest put together.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# A copy of the `time` module that is ours alone, which freezegun neither finds nor replaces.
_time: Any = BuiltinImporter.create_module(ModuleSpec("time", None))
BuiltinImporter.exec_module(_time)
# It is the monotonic clock, except on Windows before Python 3.13, where that ticks too coarsely.
monotonic_ns: Callable[[], int] = _time.perf_counter_ns

ORIGIN_NS = monotonic_ns()
FREE_THREADED = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version
DAEMONS_ALLOWED: bool = getattr(_thread, "daemon_threads_allowed", lambda: True)()


# At exit, an executor outlasts those whose last jobs and hooks may need it.
FIRST, AFTER_ITS_USERS, LAST = range(3)


class Handler:
    """What exit and fork call, for one executor."""

    wave = FIRST

    def terminated(self) -> bool:
        raise NotImplementedError

    def announce_exit(self) -> None:
        """Say what exit is about to cancel. Nothing in its wave has been cancelled yet."""

    def begin_exit(self) -> None:
        """Shut down, without waiting."""

    def finish_exit(self) -> bool:
        """Returns False while there is more to wait for. In the end it abandons what is left."""
        return True

    def pause(self) -> None:
        """Wait briefly for termination."""

    def after_fork(self) -> None:
        """In the child: forget the parent's work and threads."""

    def resume_after_fork(self, forker: FrameType | None) -> None:
        """Every executor has been reset, which matters since one's job may run on another."""


forks = 0  # How many lie between the first process and this one.
exiting = False
kept: list[Handler] = []  # These have hooks for exit, and nothing else keeps them alive.

_handlers: set[weakref.ref[Handler]] = set()
_exited = False
_told_multiprocessing = False
_child_exit: Any = None


def wall_ns() -> int:
    """The real wall clock. time-machine replaces the C function itself, in our copy too.

    A cron job that followed it into the future would be silent until then.
    """
    travel = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    try:
        source = travel.time if travel is not None and travel.is_travelling() else _time
        return source.time_ns()  # type: ignore[no-any-return]
    except ValueError:  # The travel has just ended.
        return _time.time_ns()  # type: ignore[no-any-return]


def register(handler: Handler) -> None:
    _handlers.add(weakref.ref(handler, _handlers.discard))


def _alive() -> list[Handler]:
    handlers = (ref() for ref in _handlers.copy())
    return [handler for handler in handlers if handler is not None and not handler.terminated()]


def has_exited() -> bool:
    return _exited or sys.is_finalizing()


def _exit() -> None:
    global exiting, _exited
    exiting = True
    seen: set[Handler] = set()
    while waiting := [handler for handler in _alive() if handler not in seen]:
        soonest = min(handler.wave for handler in waiting)
        wave = [handler for handler in waiting if handler.wave == soonest]
        seen.update(wave)
        for handler in wave:
            handler.announce_exit()
        for handler in wave:
            handler.begin_exit()
        while wave := [handler for handler in wave if not handler.finish_exit()]:
            wave[0].pause()
    _exited = True


def _after_fork() -> None:
    global forks
    forks += 1
    for handler in _alive():
        handler.after_fork()
    for handler in _alive():
        handler.resume_after_fork(sys._getframe().f_back)


def arrange_exit_in_child(_: object = None) -> None:
    """The forked children of `multiprocessing` skip our atexit handler: use its own."""
    global _child_exit, _told_multiprocessing
    if "multiprocessing.util" not in sys.modules:
        return
    import multiprocessing.util

    if not _told_multiprocessing:  # A new child forgets its finalizers, and then calls this.
        _told_multiprocessing = True
        multiprocessing.util.register_after_fork(_exit, arrange_exit_in_child)
    forked = multiprocessing.parent_process() and multiprocessing.get_start_method(True) != "spawn"
    if forked and not (_child_exit and _child_exit.still_active()):
        _child_exit = multiprocessing.util.Finalize(None, _exit_when_alone, exitpriority=100)


def _exit_when_alone() -> None:
    def others() -> list[threading.Thread]:
        me = threading.current_thread()
        return [t for t in threading.enumerate() if t is not me and t.is_alive() and not t.daemon]

    def wait_and_exit() -> None:
        while threads := others():
            threads[0].join()
        _exit()

    if others():  # They are joined after this returns, and so is one more.
        threading.Thread(target=wait_and_exit, name="tickwell-exit", daemon=False).start()
    else:
        _exit()


atexit.register(_exit)
if not DAEMONS_ALLOWED:  # An isolated subinterpreter joins our threads, so they must end before.
    threading._register_atexit(_exit)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
