"""Drives our loop from an asyncio loop, and stands in for that once it has closed."""

from __future__ import annotations

import asyncio
import sys
import threading
from asyncio import _get_running_loop
from functools import partial

from tickwell._executors.aio_passes import HostPasses
from tickwell._futures.state import FutureState
from tickwell._futures.waiting import block, deadlock
from tickwell._loop.base_loop import WALL_CHECK_NS
from tickwell._loop.driver import Driver
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.coroutines import spawn
from tickwell._util import native
from tickwell._util.clock import later, system_now
from tickwell._util.states import NEVER, SHUTDOWN

_LOOK_AGAIN_NS = 5 * 10**8  # A loop does not announce that it has closed.


class AsyncioDriver(Driver[EventLoop]):
    binds_thread = False

    def __init__(self, host: asyncio.AbstractEventLoop, wall_can_step: bool) -> None:
        self.spawn = partial(spawn, host)
        self._host = host
        self._passes = HostPasses(host, WALL_CHECK_NS if wall_can_step else NEVER, self._stand_in)
        self._passes.thread = native.thread_id() if _get_running_loop() is host else 0
        vars(self)["wake"] = self._passes.wake  # It is compiled, and called for most jobs.
        self._hook: object = None  # It is kept so that nothing else gets its id.
        self._closed = False  # Whether somebody has acted on the host's closing.
        self._pass_wanted = False
        self._role = threading.Lock()  # It is held by the thread that stands in for a closed host.
        self._stand_in_thread = 0

    def in_loop(self, loop: EventLoop) -> bool:
        if _get_running_loop() is self._host:
            # Asking that costs a system call on Python 3.11. A loop puts a hook of its own on its
            # thread for as long as it runs there, so ours looks for that before it asks us.
            hook = sys.get_asyncgen_hooks()[0]
            if getattr(hook, "__self__", None) is self._host:
                loop.host_hook = id(hook)
                self._hook = hook
            return True
        if not self._host.is_closed():
            return False
        if not self._closed:
            self._stand_in(loop)
        loop.raise_state(SHUTDOWN)  # Another thread that stands in may not have got that far.
        return self._stand_in_thread == threading.get_ident()

    def wait(self, loop: EventLoop, future: FutureState, timeout_ns: int) -> bool:
        self.in_loop(loop)
        stopped_here = self._passes.thread == native.thread_id() and not self._host.is_running()
        if stopped_here and not self._closed and timeout_ns and not future.done():
            raise deadlock(future)
        deadline = later(system_now(), timeout_ns)
        while not block(future, min(timeout_ns, _LOOK_AGAIN_NS)):
            if (timeout_ns := deadline - system_now()) <= 0:
                return False
        return True

    def _stand_in(self, loop: EventLoop) -> None:
        """The host has closed, so whoever needs a pass makes it, or leaves it to one who is.

        The first cancels everything. Runs that are off the loop end later, and need passes too.
        """
        self._pass_wanted = True
        while self._pass_wanted and self._role.acquire(blocking=False):
            try:
                self._stand_in_thread, self._pass_wanted = threading.get_ident(), False
                if not self._closed:
                    self._closed = True
                    loop.sleeps += 1  # The host may have dropped a wake-up.
                    loop.shutdown.request(cancel_futures=True)
                    for run in list(loop.in_flight):
                        run.on_loop_closed()
                loop.drain()
            finally:
                self._stand_in_thread = 0
                self._role.release()
