# cython: nonecheck=False
"""The loop of an executor that brings its own, and is reached through that one's `execute`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from tickwell._futures.state import FutureState
from tickwell._futures.waiting import block
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._loop.base_loop import BaseLoop, call_late
from tickwell._loop.runner import USERS_LOOP, Runner
from tickwell._util import native
from tickwell._util.durations import Clock
from tickwell._util.errors import log, quote
from tickwell._util.states import ASAP, INTERNAL, NEVER


class Host(Protocol):
    def execute(self, fn: Callable[..., object], /, *args: Any) -> None: ...
    def in_event_loop(self) -> bool: ...


class SubclassLoop(BaseLoop):
    def __init__(self, source: Clock, host: Host) -> None:
        BaseLoop.__init__(self, source, Runner(USERS_LOOP), None, None, NEVER)
        self._host = host

    def in_loop(self) -> bool:
        return self._host.in_event_loop()

    def wait(self, future: FutureState, timeout_ns: int) -> bool:
        return block(future, timeout_ns)

    def accept(self, job: Task) -> None:
        task = job
        try:
            native.enter(self._jobs, task)
            if isinstance(task, Timer):
                self._queue(task)
            else:
                self.enqueue(task)
        except BaseException:
            task._withdraw()
            raise

    def retire(self, job: Task, state: int) -> None:
        task = job
        native.leave(self._internal if task._flags & INTERNAL else self._jobs, task)

    def enqueue(self, task: Task) -> None:
        self._host.execute(self._start, task)

    def _start(self, task: Task) -> None:
        self.start_here(None, task, ASAP, self.in_loop())  # Its `execute` may use any thread.

    def post(self, message: Callable[[], object]) -> None:
        try:
            self._host.execute(message)
        except Exception:  # The loop is gone, and a message is never refused.
            call_late(message)

    def update(self, timer: Timer, state: int) -> None:
        try:
            self._queue(timer)
        except Exception as refusal:  # An ended timer is dropped anyway when its place comes up.
            if not timer.done():
                log.exception("execute() refused the news that %s has moved", quote(timer))
                timer._refused(refusal)

    def _queue(self, timer: Timer) -> None:
        queue = self._queue_of(timer)
        if not queue.busy and self.in_loop():
            queue.update(timer)
        else:
            self._host.execute(self._queue_later, timer)

    def _queue_later(self, timer: Timer) -> None:
        self._catch_up()
        self._queue(timer)
