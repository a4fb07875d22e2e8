"""A try that the loop goes on without: on a worker, on another executor, or in an asyncio task.

    ASAP --start--> RUNNING --end--> SUCCEEDED, whatever its outcome
                       `--time out--> FAILED

Its state settles whether it ends in time. It stays in the loop's `in_flight`, and in its scope,
until its function has returned.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs import timer, tries
from tickwell._jobs.job_loop import RunInFlight
from tickwell._jobs.results import PLAIN_TYPES, refuse_unfinished
from tickwell._jobs.run import Run
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._util import clock, native
from tickwell._util.errors import wait_for_memory
from tickwell._util.states import (
    ASAP,
    FAILED,
    INTERNAL,
    NEVER,
    RUNNING,
    SUCCEEDED,
    TRIGGERED,
    WITHDRAWN,
)


def succeed_quickly(task: Task, value: Any, started: int, now: int) -> bool:
    """End a good run that nobody needs a `Run` of. Returns whether it was one."""
    config = task._config
    if task._flags & (INTERNAL | TRIGGERED) or config.loop.observers:
        return False
    if config.scope is not None and config.scope.observers:
        return False
    if config.loop.recorders:
        task._measure(started, now, True)
    task._succeed(value, now)
    return True


class TryInFlight(RunInFlight):
    __slots__ = ("_alarm", "_deadline", "_returned", "started", "task")

    if TYPE_CHECKING:
        task: Task | None  # It is cleared at the end, since others may hold on to us for a while.
        started: int
        _deadline: int
        _alarm: Timer | None
        _returned: Promise[None] | None

    def enter(self, task: Task, now: int) -> None:
        native.init(self, ASAP)
        self.started, self.thread = now, 0
        self._deadline, self._alarm, self._returned = NEVER, None, None
        self.task = task
        task._config.loop.in_flight[self] = task
        task._config.loop.run_of[task] = self

    def start(self, now: int) -> bool:
        """Its function has started, so its time counts from here. False if that was known."""
        task = self.task
        if task is None or not native.swap(self, ASAP, RUNNING):
            return False
        self.started = now
        self._deadline = clock.later(now, task._config.timeout_ns)
        return True

    def arm(self) -> None:
        """Have the loop time it out."""
        task = self.task
        if self._deadline != NEVER and task is not None:
            alarm = self._alarm = timer.call_at(task._config.loop, self._deadline, self._time_out)
            if native.load(self) != RUNNING:
                alarm._cancel(WITHDRAWN)

    def has_started(self) -> bool:
        return native.load(self) != ASAP

    def current(self) -> Run | None:
        task = self.task
        return None if task is None else task._describe(self.started)

    def _time_out(self) -> None:
        task = self.task
        if task is None or native.load(self) != RUNNING:
            return
        scope = task._config.scope
        returned = self._returned = new_promise(Promise, task._config.loop)
        if scope is not None:  # A one-shot leaves its scope as it fails.
            scope.add(self)
        if not native.swap(self, RUNNING, FAILED):
            if scope is not None:
                scope.discard(self)
            return
        try:
            tries.end_try(
                task, None, tries.timeout_error(task, self.started), self.started, returned
            )
        except BaseException as fault:
            wait_for_memory()
            returned.add_done_callback(partial(tries.recover_on_loop, task, fault, self.started))
        finally:
            self.stop()

    def end(self, value: Any, error: BaseException | None, abort: bool = False) -> None:
        """Its function has returned, or with `abort`, has been cancelled and has no outcome."""
        task = self.task
        if task is None:
            return
        self.task, loop = None, task._config.loop
        try:
            loop.run_of.pop(task, None)
            if native.swap(self, ASAP, SUCCEEDED) or native.swap(self, RUNNING, SUCCEEDED):
                self._end_in_time(task, value, error, abort)
            else:
                refuse_unfinished(task._name, value, False)
                self._end_late(task)
        except BaseException as fault:
            wait_for_memory()  # Compiled, even passing a number needs some.
            tries.recover_on_loop(task, fault if error is None else error, self.started)
        finally:
            loop.remove_run(self)

    def _end_in_time(
        self, task: Task, value: Any, error: BaseException | None, abort: bool
    ) -> None:
        if self._alarm is not None:
            self._alarm._cancel(WITHDRAWN)
        if abort:
            task._abort()
            task._returned()
            return
        now = task._config.loop.now()
        if now > self._deadline:  # The loop has not yet got round to it.
            value, error = None, tries.timeout_error(task, self.started, value)
        is_plain = error is None and (value is None or type(value) in PLAIN_TYPES)
        if not (is_plain and succeed_quickly(task, value, self.started, now)):
            tries.end_try(task, value, error, self.started)

    def _end_late(self, task: Task) -> None:
        try:
            if self._returned is not None:
                self._returned.try_set_result(None)
        finally:
            if task._config.scope is not None:
                task._config.scope.discard(self)
