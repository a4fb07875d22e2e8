"""The hooks on interpreter exit and fork. This is all that `import tickwell` itself sets up."""

from __future__ import annotations

import atexit
import logging  # noqa: F401  # first, so that its exit handler closes the log after ours
import os
import sys
import threading
import time
import weakref

TYPE_CHECKING = False  # importing `typing` would take longer than the rest put together
if TYPE_CHECKING:
    from typing import Any

ORIGIN_NS = time.monotonic_ns()

_residents: set[weakref.ref[Any]] = set()  # see `_resident`
forks = 0  # how many lie between the first process and this one
exiting = False
_exited = False
_told_multiprocessing = False
_child_exit: Any = None


def register(resident: Any) -> None:
    _residents.add(weakref.ref(resident, _residents.discard))


def _alive() -> list[Any]:
    residents = (ref() for ref in _residents.copy())
    return [r for r in residents if r is not None and not r.lifecycle.termination.done()]


def has_exited() -> bool:
    return _exited or sys.is_finalizing()


def _exit() -> None:
    global exiting, _exited
    exiting = True
    seen: set[Any] = set()
    while waiting := [resident for resident in _alive() if resident not in seen]:
        soonest = min(resident.exit_wave for resident in waiting)
        wave = [resident for resident in waiting if resident.exit_wave == soonest]
        seen.update(wave)
        for resident in wave:
            resident.begin_exit()
        for resident in wave:
            resident.finish_exit()
    _exited = True


def _after_fork() -> None:
    global forks
    forks += 1
    residents = _alive()
    for resident in residents:
        resident.after_fork()
    for resident in residents:  # only now, since one's job may run on another
        resident.revive()


def arrange_exit_in_child(_: object = None) -> None:
    """The forked children of `multiprocessing` skip our atexit handler: use its own."""
    global _child_exit, _told_multiprocessing
    if "multiprocessing.util" not in sys.modules:
        return
    import multiprocessing.util

    if not _told_multiprocessing:  # a new child forgets the finalizers it has, and then calls this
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

    if others():  # they are joined after this returns, and so is one more
        threading.Thread(target=wait_and_exit, name="tickwell-exit", daemon=False).start()
    else:
        _exit()


atexit.register(_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
