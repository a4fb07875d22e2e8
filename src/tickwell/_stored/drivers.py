"""What calls a poller: a thread of its own in real time, and an executor's loop in virtual time."""

import threading
from collections.abc import Callable
from random import Random
from typing import Protocol

from tickwell._stored.clock import StoreClock, VirtualStoreClock
from tickwell._stored.cron_source import CronSource
from tickwell._stored.poller import Exchange, Poller
from tickwell._stored.row import FOREVER
from tickwell._stored.task_source import TaskSource
from tickwell._util.durations import SYSTEM_CLOCK, Clock
from tickwell._util.errors import log
from tickwell._util.threads import Wakeup, start_thread


class Driver(Protocol):
    poller: Poller
    cron_source: CronSource

    def new_task_source(self, concurrency: int) -> TaskSource: ...

    def join(self, action: Callable[[], object]) -> None:
        """Post an `action` that gives the poller work, and see that it is driven."""


class ThreadDriver:
    """Its thread lives for as long as the poller has a job or a lease."""

    def __init__(
        self,
        exchange: Exchange,
        check_durable: Callable[[], None],
        disconnect: Callable[[], None],
        poll_ns: int,
    ) -> None:
        self._disconnect = disconnect
        self._poll_ns = poll_ns
        self._horizon = 2 * poll_ns // 1000
        self._random = Random()
        self._wakeup = Wakeup()
        self._lock = threading.Lock()  # It settles the race of a new job with the thread's end.
        self._has_thread = False
        self.poller = poller = Poller(
            exchange, check_durable, StoreClock(SYSTEM_CLOCK), self._wakeup.set
        )
        self.cron_source = CronSource(poller.leases, poller.clock, self._horizon, self._random)

    def new_task_source(self, concurrency: int) -> TaskSource:
        poller = self.poller
        return TaskSource(poller.leases, poller.clock, self._horizon, self._random, concurrency)

    def join(self, action: Callable[[], object]) -> None:
        with self._lock:
            if not self._has_thread:
                start_thread("tickwell-claims", self._run)
                self._has_thread = True
            self.poller.post(action)

    def _run(self) -> None:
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
                log.exception("the poller of a store has failed, and goes on after a pause")
                wait_ns = self._poll_ns
            if (wait_ns := min(wait_ns, next_look - now())) > 0:
                self._wakeup.wait(wait_ns)

    def _retire(self) -> bool:
        self._disconnect()
        with self._lock:
            self._has_thread = not self.poller.is_idle()
            return not self._has_thread


class VirtualLoop(Protocol):
    """The loop of an executor in virtual time."""

    @property
    def clock(self) -> Clock: ...

    def call_later(self, delay_ns: int, fn: Callable[[], None]) -> Callable[[], object]:
        """From any thread. It returns what cancels the call, and does nothing after a shutdown."""

    def before_each_advance(self, fn: Callable[[], None]) -> Callable[[], object]:
        """Returns what stops those calls."""


class VirtualDriver:
    """Nothing polls: the store is read at each `advance`, and at the times that it knows of."""

    def __init__(
        self, exchange: Exchange, check_durable: Callable[[], None], loop: VirtualLoop
    ) -> None:
        self._loop = loop
        self._woken = False
        self._cancel_timer: Callable[[], object] | None = None
        self._stop_looking: Callable[[], object] | None = None
        clock = VirtualStoreClock(loop.clock)
        self.poller = Poller(exchange, check_durable, clock, self._wake)
        self.cron_source = CronSource(self.poller.leases, clock, 0, None)

    def new_task_source(self, concurrency: int) -> TaskSource:
        return TaskSource(self.poller.leases, self.poller.clock, FOREVER, None, concurrency)

    def join(self, action: Callable[[], object]) -> None:
        self._stop_looking = self._stop_looking or self._loop.before_each_advance(self._look)
        self.poller.post(action)

    def _look(self) -> None:
        self.poller.retry_now()
        self.poller.post(self.poller.look)

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._loop.call_later(0, self._step)

    def _step(self) -> None:
        self._woken = False
        if self._cancel_timer is not None:
            self._cancel_timer()
        wait = self.poller.step()
        self._cancel_timer = None
        if wait != FOREVER:
            self._cancel_timer = self._loop.call_later(wait * 1000, self._step)
        if self.poller.is_idle() and self._stop_looking is not None:
            self._stop_looking()
            self._stop_looking = None
