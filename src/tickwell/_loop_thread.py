"""The thread of a ScheduledExecutor: how it starts, sleeps, is woken and ends."""

import sys
import threading
from contextlib import suppress
from typing import Any

from tickwell import _native
from tickwell._codes import ASAP
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._errors import log
from tickwell._lifecycle import Lifecycle
from tickwell._threads import start_thread
from tickwell._time import now_ns
from tickwell._watchers import new_bell, ring

_LONGEST_SLEEP_S = 86_400
_PASS_NS = 4000  # too little time for another empty pass


class LoopThread:
    def __init__(
        self, lifecycle: Lifecycle, name: str, workers: int, spin_ns: int, watchdog_ns: int | None
    ) -> None:
        self._lifecycle = lifecycle
        self._engine = lifecycle.engine
        self._name = name
        self._workers = workers
        self._spin_ns = spin_ns
        self._watchdog_ns = watchdog_ns
        self.reset()

    def reset(self) -> None:
        """Begin with no threads, as a forked child must too."""
        self._bell = new_bell()
        self._starting = threading.RLock()  # never taken once the thread has started
        self._started = False
        self._role = threading.Lock()  # held by the one thread that is the loop
        self._threads: list[threading.Thread] = []
        self._watchdog: Any = None
        if self._watchdog_ns is not None:  # now, so that no start or shutdown can miss it
            from tickwell._watchdog import Watchdog

            self._watchdog = Watchdog(self._engine, self._watchdog_ns)
        self._engine.thread = 0
        self._engine.guarded = True  # so that the first job calls `start`
        if self._workers:
            from tickwell._workers import Workers

            self._engine.dispatch.workers = Workers(self._engine, self._name, self._workers)

    def start(self) -> None:
        """Start whichever threads are missing, the loop last. If this raises, call it again."""
        if self._started:
            return
        try:
            self._starting.acquire()  # inside the `try`, or Ctrl-C could leave it held
            if not self._started:
                self._start_helpers()
                self._threads.append(start_thread(self._name, self._run))
                self._started = True
        finally:
            with suppress(RuntimeError):
                self._starting.release()

    def _start_helpers(self) -> None:
        workers = self._engine.dispatch.workers
        if workers is not None and not workers.threads:
            workers.grow()
        if self._watchdog is not None and not self._threads:
            self._threads.append(start_thread(f"{self._name}-watchdog", self._watchdog.run))

    def wake(self) -> None:
        sleep = self._engine.sleeps
        ring(self._bell)
        if self._started:
            self._engine.woken_from = sleep
        else:
            self._wake_unstarted()

    def _wake_unstarted(self) -> None:
        """Listeners and shutdown are never refused, and so have not been through `start`."""
        lifecycle = self._lifecycle
        if lifecycle.is_shutdown() and not self._threads and self._role.acquire(blocking=False):
            self._serve()  # it has no jobs or hooks, and needs no thread in order to end
            return
        try:
            self.start()
        except RuntimeError:
            if lifecycle.is_shutting_down() and self._role.acquire(blocking=False):
                self._started = True  # this thread stands in
                lifecycle.shutdown(cancel_futures=True)
                self._serve()
            else:
                log.exception("%s cannot start its thread", self._name)

    def orphan(self) -> None:
        """The executor has been dropped. This is a finalizer, so it must not start a thread."""
        self._lifecycle.orphan()
        if self._started:
            self._engine.post(nothing)

    def join(self) -> None:
        workers = self._engine.dispatch.workers
        for threads in (self._threads, workers.threads if workers else []):
            for thread in copy_of(threads):
                if thread is not threading.current_thread():
                    thread.join()
            threads.clear()

    def _run(self) -> None:
        if self._role.acquire(blocking=False):  # an interrupted `start` may have made two of us
            _sharpen_timers()
            self._serve()

    def _serve(self) -> None:
        engine, lifecycle, bell = self._engine, self._lifecycle, self._bell
        self._started = True
        engine.thread = engine.runner.thread = threading.get_ident()
        if not engine.closing:
            engine.guarded = False
            _native.fence()
            if engine.closing:  # shutdown raised it just before: put it back before any pass
                engine.guarded = True
        deadline, last_stretch = ASAP, min(self._spin_ns, _PASS_NS)
        while not engine.terminated:
            try:
                engine.wake_at = ASAP
                while 0 < deadline - (now := now_ns()) < last_stretch:
                    pass
                lifecycle.turn(now)
                if self._bell is not bell:
                    return  # a job forked, and this is the child, which has another loop
                # To spin is to make empty passes, which keeps the path to the job in cache.
                if not (0 < deadline - now <= self._spin_ns or engine.terminated):
                    deadline = engine.plan_sleep()
                    self._sleep_until(deadline - self._spin_ns)
            except Exception:
                log.exception("%s hit an error of its own, and carries on", self._name)
        engine.thread = 0  # idents are reused
        for helper in (engine.dispatch.workers, self._watchdog):
            if helper is not None:
                helper.stop()

    def _sleep_until(self, instant: int) -> None:
        left = instant - now_ns()
        if left > 0:
            self._bell.acquire(timeout=min(left / 1e9, _LONGEST_SLEEP_S))


def _sharpen_timers() -> None:
    """Linux lets a thread oversleep by 50 µs, unless it asks otherwise."""
    if sys.platform == "linux":
        path = f"/proc/{threading.get_native_id()}/timerslack_ns"
        with suppress(OSError), open(path, "wb", buffering=0) as slack:
            slack.write(b"1")
