"""What calls a poller: a thread of its own in real time, and an executor's loop in virtual time."""

import threading
import time
from collections.abc import Callable
from random import Random
from typing import Protocol
from weakref import WeakSet

from tickwell._stored.claimed import ClaimedJob
from tickwell._stored.clock import StoreClock, VirtualStoreClock
from tickwell._stored.cron_source import CronSource
from tickwell._stored.launcher import Launcher
from tickwell._stored.leases import Leases
from tickwell._stored.poller import Backend, Patience, Poller
from tickwell._stored.row import FOREVER
from tickwell._stored.rules import Terms
from tickwell._stored.task_source import TaskSource
from tickwell._util import process
from tickwell._util.durations import SYSTEM_CLOCK, Clock
from tickwell._util.errors import log
from tickwell._util.threads import Wakeup, start_thread

_LINGER_NS = 1_000_000
REAL_TIME = Patience(closing=5_000_000, starting=1_500_000)


class PollerDriver:
    """A poller and its sources. `add_job` and `add_task` are actions for `join`."""

    def __init__(self, poller: Poller, horizon: int, random: Random | None) -> None:
        self.poller = poller
        self.cron_source = CronSource(poller.leases, poller.clock, random)
        self._horizon = horizon
        self._random = random

    def new_task_source(self, concurrency: int) -> TaskSource:
        poller = self.poller
        return TaskSource(poller.leases, poller.clock, self._horizon, self._random, concurrency)

    def add_job(self, job: ClaimedJob) -> None:
        self.cron_source.add(job)
        self.poller.add(self.cron_source)

    def add_task(self, source: TaskSource, name: str, terms: Terms, launcher: Launcher) -> None:
        source.add(name, terms, launcher)
        self.poller.add(source)

    def join(self, launcher: Launcher, action: Callable[[], object]) -> None:
        """From any thread: post an `action` that adds `launcher`, and see that the poller runs."""
        raise NotImplementedError


class PollerThread(PollerDriver):
    """Its thread lives for as long as the poller has a job or a lease."""

    def __init__(self, store: Backend, poll_ns: int) -> None:
        self._wakeup = Wakeup()
        poller = Poller(store, StoreClock(SYSTEM_CLOCK), self._wakeup.set, REAL_TIME)
        super().__init__(poller, 2 * poll_ns // 1000, Random())
        self._store = store
        self._poll_ns = poll_ns
        self._lock = threading.RLock()  # It settles the race of a new job with the thread's end.
        self._thread: threading.Thread | None = None
        self._needs_thread = True
        self._launchers: WeakSet[Launcher] = WeakSet()
        self._at_exit = _AtExit(poller.leases)

    def join(self, launcher: Launcher, action: Callable[[], object]) -> None:
        with self._lock:
            if self._needs_thread:
                self._thread = start_thread("tickwell-claims", self._run)
                self._needs_thread = False
            self._launchers.add(launcher)
            self.poller.post(action)

    def ending_thread(self) -> threading.Thread | None:
        """Its thread, if that has no job left and is about to end."""
        with self._lock:
            if not self._needs_thread and (
                self.poller.leases or any(launcher.is_open() for launcher in self._launchers)
            ):
                return None
            return self._thread

    def _run(self) -> None:
        with self._lock:  # Whoever starts us holds it until the first job is posted.
            now, next_look = SYSTEM_CLOCK.now_ns, 0
        while True:
            if now() >= next_look:
                next_look = now() + self._poll_ns
                self.poller.look()
            try:
                wait_ns = self.poller.step() * 1000
                if self.poller.is_idle() and self._retire():
                    return
            except Exception:
                self.poller.leases.doubt_all()
                log.exception("the poller of a store has failed, and goes on after a pause")
                wait_ns = self._poll_ns
            self._sleep(min(now() + wait_ns, next_look))

    def _sleep(self, until: int) -> None:
        """Runs that are quick are given a moment to end together, so that they share a commit."""
        now = SYSTEM_CLOCK.now_ns
        linger, woken = now() + _LINGER_NS, False
        while self.poller.leases.expects_returns() and (left := linger - now()) > 0:
            woken |= self._wakeup.wait(left)
        if not woken and (left := until - now()) > 0:
            self._wakeup.wait(left)

    def _retire(self) -> bool:
        self._store.disconnect()
        with self._lock:
            self._needs_thread = self.poller.is_idle()
            return self._needs_thread


class _AtExit(process.Handler):
    """Exit waits for the last writes, which an executor whose asyncio loop has gone cannot."""

    wave = process.LAST + 1

    def __init__(self, leases: Leases) -> None:
        self._leases: Leases | None = leases
        self._give_up = 0
        process.register(self)

    def terminated(self) -> bool:
        return self._leases is None

    def after_fork(self) -> None:
        self._leases = None

    def begin_exit(self) -> None:
        self._give_up = SYSTEM_CLOCK.now_ns() + REAL_TIME.closing * 1000

    def finish_exit(self) -> bool:
        unwritten = self._leases is not None and self._leases.has_unwritten()
        if unwritten and SYSTEM_CLOCK.now_ns() < self._give_up:
            return False
        if unwritten:
            log.warning("exiting before a store has recorded how a run ended: it may be repeated")
        return True

    def pause(self) -> None:
        time.sleep(0.002)


class VirtualLoop(Protocol):
    """The loop of an executor in virtual time."""

    clock: Clock

    def call_soon(self, fn: Callable[[], None]) -> None:
        """From any thread. The call is made even during a shutdown."""

    def call_later(self, delay_ns: int, fn: Callable[[], None]) -> Callable[[], object]:
        """Returns what cancels the call."""

    def before_each_advance(self, fn: Callable[[], None]) -> Callable[[], object]:
        """Returns what stops those calls."""


class PollerTimers(PollerDriver):
    """Nothing polls: the store is read at each `advance`, and at the times that it knows of.

    A close does not wait for a store that is down, since nothing could mend it meanwhile.
    """

    def __init__(self, store: Backend, loop: VirtualLoop) -> None:
        super().__init__(
            Poller(store, VirtualStoreClock(loop.clock), self._wake, Patience()), FOREVER, None
        )
        self.loop = loop
        self._woken = False
        self._cancel_timer: Callable[[], object] | None = None
        self._stop_looking: Callable[[], object] | None = None

    def join(self, launcher: Launcher, action: Callable[[], object]) -> None:
        self._stop_looking = self._stop_looking or self.loop.before_each_advance(self._look)
        self.poller.post(action)

    def _look(self) -> None:
        self.poller.retry_now()
        self.poller.post(self.poller.look)

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self.loop.call_soon(self._step)

    def _step(self) -> None:
        self._woken = False
        if self._cancel_timer is not None:
            self._cancel_timer()
        wait, self._cancel_timer = self.poller.step(), None
        if self.poller.is_idle():
            if self._stop_looking is not None:
                self._stop_looking()
            self._stop_looking = None
        elif wait == 0:
            self._wake()
        elif wait != FOREVER:
            self._cancel_timer = self.loop.call_later(wait * 1000, self._step)
