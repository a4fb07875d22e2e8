"""The thread of a ScheduledExecutor: how it starts, sleeps, is woken, retires and ends.

Whichever thread holds `_role` is the loop, so starting one too many is harmless. Starting and
retiring both happen under `_starting`, which callers take only when they find no thread.
"""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from tickwell._jobs.run import running_on
from tickwell._loop.base_loop import WALL_CHECK_NS
from tickwell._loop.driver import Driver
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.idle import IdlePolicy
from tickwell._util import native
from tickwell._util.clock import later, system_now
from tickwell._util.errors import log
from tickwell._util.sleep import LoopWakeup
from tickwell._util.states import NEVER, OPEN, SHUTTING_DOWN
from tickwell._util.threads import START_PATIENCE_S, spawn_unless, start_thread, threads_are_green

if TYPE_CHECKING:
    from tickwell._placement.watchdog import Watchdog
    from tickwell._placement.workers import WorkerPool

_PASS_NS = 3000  # This is too little time for another empty pass.
_LOOK_AGAIN_NS = 10_000_000


def _watchdog_maker(patience_ns: int) -> Callable[[EventLoop], Watchdog]:
    from tickwell._placement.watchdog import Watchdog  # Here, as our threads must not import.

    return lambda loop: Watchdog(loop, patience_ns)


class ThreadDriver(Driver[EventLoop]):
    owns_thread = True

    def __init__(
        self,
        name: str,
        workers: WorkerPool | None,
        idle: IdlePolicy,
        spin_ns: int,
        slack_ns: int,
        watchdog_ns: int | None,
    ) -> None:
        self.idle = idle
        self._name = name
        self.workers = workers
        self._spin_ns = spin_ns
        self._slack_ns = slack_ns
        self._make_watchdog = None if watchdog_ns is None else _watchdog_maker(watchdog_ns)
        self._reset()

    def _reset(self) -> None:
        self._green = threads_are_green()
        self._wakeup = LoopWakeup()
        self._starting = threading.RLock()
        self._role = threading.Lock()
        self._threads: list[weakref.ref[threading.Thread]] = []  # `threading` holds the live ones.

    def after_fork(self, loop: EventLoop) -> None:
        inherited = self._wakeup
        self._reset()
        self.idle.hurry.clear()
        loop.bind_thread(0)
        loop.started = False
        inherited.set()  # A green thread outlives a fork, and must see that it is not the loop.
        if self.workers is not None:
            self.workers.after_fork()

    def resume_after_fork(
        self, loop: EventLoop, then: Callable[[], None], is_forking: Callable[[], bool]
    ) -> None:
        if threads_are_green() and "gevent" in sys.modules:
            spawn_unless(is_forking, then)  # gevent's own hook expects to find no new thread.
            return
        if "gevent.monkey" in sys.modules:  # It may patch next, which would strand a real thread.
            import_module("gevent.events").subscribers.append(partial(self._on_gevent, loop))
        then()

    def _on_gevent(self, loop: EventLoop, event: object) -> None:
        if type(event).__name__ == "GeventWillPatchAllEvent" and not self._green:
            threads, wakeup = [ref() for ref in self._threads], self._wakeup
            self._reset()
            wakeup.set()
            for thread in filter(None, threads):
                thread.join(START_PATIENCE_S)
            loop.started = False
        elif type(event).__name__ == "GeventDidPatchAllEvent" and not loop.started:
            self.wake(loop)

    def after_termination(self) -> None:
        if self.workers is not None:
            self.workers.stop()

    def start(self, loop: EventLoop) -> None:
        """If this raises, call it again."""
        if self._green != threads_are_green() and not loop.started:
            self._reset()  # gevent has patched since, and our locks would block all its greenlets.
        try:  # The lock is taken inside it, or Ctrl-C could leave it held.
            self._starting.acquire(timeout=START_PATIENCE_S)
            if not loop.started:
                if self.workers is not None:
                    self.workers.ensure_first()
                self._threads[:] = [ref for ref in self._threads if ref()]
                self._start_thread(self._name, partial(self._run, loop))
                loop.started = True
        finally:
            with suppress(RuntimeError):
                self._starting.release()

    def _start_thread(self, name: str, target: Callable[[], object]) -> None:
        self._threads.append(weakref.ref(start_thread(name, target)))

    def keep(self, loop: EventLoop) -> None:
        """Start the loop and one worker, for good."""
        self.idle.pinned = True
        self.start(loop)
        if self.workers is not None:
            self.workers.ensure_first()

    def wake(self, loop: EventLoop) -> None:
        sleep = loop.sleeps
        self._wakeup.set()
        if loop.started:
            loop.woken_from = sleep
        else:
            self._wake_unstarted(loop)

    def _wake_unstarted(self, loop: EventLoop) -> None:
        """Listeners and shutdown are never refused, and so have not been through `start`."""
        shutdown = loop.shutdown
        unused = not (loop.pending() or shutdown.has_hooks()) and loop.is_idle()
        if unused and shutdown.is_shutdown() and self._role.acquire(blocking=False):
            self._serve(loop)  # It needs no thread in order to end.
            return
        try:
            self.start(loop)
        except RuntimeError:
            if loop.state() >= SHUTTING_DOWN and self._role.acquire(blocking=False):
                loop.started = True  # This thread stands in.
                shutdown.request(cancel_futures=True)
                self._serve(loop)
            else:
                log.exception("%s cannot start its thread", self._name)

    def threads(self) -> list[threading.Thread]:
        workers = [] if self.workers is None else self.workers.threads()
        own = filter(None, [ref() for ref in list(self._threads)])
        return [thread for thread in [*own, *workers] if thread is not threading.current_thread()]

    def wake_threads(self) -> None:
        """Have each look again at how long it may stay idle."""
        self._wakeup.set()
        if self.workers is not None:
            self.workers.wake_all()

    def _run(self, loop: EventLoop) -> None:
        if not self._role.acquire(blocking=False):
            return
        watchdog = None
        if self._make_watchdog is not None:
            watchdog = self._make_watchdog(loop)
            try:
                self._start_thread(f"{self._name}-watchdog", watchdog.run)
            except Exception:
                log.exception("%s cannot start its watchdog", self._name)
        self._serve(loop)
        if watchdog is not None:
            watchdog.stop()

    def _serve(self, loop: EventLoop) -> None:
        thread, wakeup = threading.get_ident(), self._wakeup
        outer, running_on[thread] = running_on.get(thread), loop.runner
        loop.started = True
        loop.bind_thread(thread)
        while wakeup is self._wakeup and not loop.shutdown.termination.done():
            try:
                if self._make_passes(loop, wakeup) and self._retire(loop):
                    break
            except MemoryError:
                time.sleep(0.05)
        if loop.runner.thread == thread:
            loop.bind_thread(0)  # Idents are reused.
        if outer is None:
            running_on.pop(thread, None)
        else:
            running_on[thread] = outer

    def _make_passes(self, loop: EventLoop, wakeup: LoopWakeup) -> bool:
        """Returns True once the loop has been idle for long enough."""
        green, spin_ns, slack_ns = threads_are_green(), self._spin_ns, self._slack_ns
        ends_when_idle = self.idle.timeout_ns(False) != NEVER
        while wakeup is self._wakeup:
            loop.run_once(True)
            if wakeup is not self._wakeup:
                return False  # A job forked, and this is the child, which has another loop.
            sleep_ns = loop.plan_sleep(False, WALL_CHECK_NS)
            if sleep_ns == 0:
                if green:
                    time.sleep(0)  # Nothing else would make way for the other greenlets.
                continue
            if sleep_ns == NEVER and loop.shutdown.termination.done():
                return False
            if ends_when_idle and (timeout_ns := self._idle_timeout(loop)) <= sleep_ns:
                if not wakeup.wait(timeout_ns) and timeout_ns != NEVER:
                    return True
            elif sleep_ns > spin_ns:
                wakeup.sleep(sleep_ns - spin_ns if spin_ns else later(sleep_ns, slack_ns))
            else:
                self._spin(loop, system_now() + sleep_ns)
        return False

    def _spin(self, loop: EventLoop, deadline: int) -> None:
        """To spin is to make empty passes, which keeps the path to the job in cache."""
        deadline = min(deadline, max(loop.wake_at, deadline - _PASS_NS))
        while deadline - system_now() > _PASS_NS and not loop.run_once(False):
            if self._wakeup.wait(0):
                return
        while 0 < deadline - system_now() <= _PASS_NS:
            pass

    def _idle_timeout(self, loop: EventLoop) -> int:
        timeout_ns = self.idle.timeout_ns(True) if loop.state() == OPEN else NEVER
        loop.wake_when_idle = timeout_ns != NEVER
        native.fence()
        if timeout_ns == NEVER or loop.pending():
            return NEVER
        loop.wake_when_idle = False
        return timeout_ns if loop.is_idle() else max(timeout_ns, _LOOK_AGAIN_NS)

    def _retire(self, loop: EventLoop) -> bool:
        loop.reporter.flush()
        if not self._starting.acquire(blocking=False):
            return False
        try:
            thread = loop.runner.thread
            loop.bind_thread(0)
            self._role.release()
            loop.started = False
            loop.sleeps += 1  # A wake-up that came too late must not spare the next caller its own.
            native.fence()
            # In this order: work that ends off the loop queues its report, and then leaves.
            unused = not loop.pending() and loop.is_idle() and not loop.has_ready()
            if unused and loop.state() == OPEN and not self.idle.pinned:
                return True
            if not self._role.acquire(blocking=False):  # A finalizer has started another.
                return True
            loop.bind_thread(thread)
            loop.started = True
            return False
        finally:
            self._starting.release()
