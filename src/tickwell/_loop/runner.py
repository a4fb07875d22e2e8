# cython: nonecheck=False
"""Starts runs on one thread: a loop, or a worker.

It has no guard of its own. If anything raises, its caller calls `recover`, which ends the run of
the task that was `held`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from types import CoroutineType
from typing import Any

from tickwell._jobs import in_flight
from tickwell._jobs.in_flight import TryInFlight
from tickwell._jobs.job_loop import JobLoop, RunInFlight
from tickwell._jobs.results import PLAIN_TYPES, is_awaitable
from tickwell._jobs.run import Run
from tickwell._jobs.task import Task
from tickwell._jobs.tries import call_for, end_try, timeout_error
from tickwell._util import native
from tickwell._util.states import ASAP, INTERNAL, NEVER, ON_LOOP, PERIODIC, UNREAD
from tickwell._util.threads import yield_gil

# It goes on with a try whose function has returned an awaitable, in the context and from the time.
Spawn = Callable[[Task, Any, Context, int], object]

# Whose thread a runner is on. On the user's, Ctrl-C and sys.exit() must get out of a pass.
OWN_LOOP, USERS_LOOP, WORKER = range(3)


class Runner(RunInFlight):
    def __init__(self, kind: int, slow_ns: int = NEVER, spawn: Spawn | None = None) -> None:
        self.now = 0  # The last reading of the clock: one job's end is the next one's start.
        self.jobs_run = 0
        self.thread = 0
        self.forks = 0  # How often this process has become a child.
        self.held: Task | None = None
        self.urgent: list[Task] = []  # These go before the next job. Each is also queued as usual.
        self.urgent_at = NEVER  # Whoever adds one then lowers this, and we do the reverse.
        self._alarm: tuple[int, Callable[[], None]] = (NEVER, yield_gil)
        self._is_worker = kind == WORKER
        self._is_borrowed = kind == USERS_LOOP
        self._slow_ns = slow_ns
        self._spawn = spawn
        self._limit: TryInFlight | None = None  # On a worker, the try that the loop may time out.
        self._blank: Context | None = None  # One that was left empty is as good as fresh.
        self._calling: list[Task | None] = [None]  # A list, so that any thread may read it.
        self._raised: list[BaseException | None] = [None]

    def calling(self) -> Task | None:
        """The task whose function this thread is in."""
        return list(self._calling)[0]  # noqa: RUF015  # Without the GIL, only a copy is safe.

    def current(self) -> Run | None:
        task = self.calling()
        return None if task is None else task._describe(self.now)

    def dispatch(self, task: Task, state: int) -> None:
        """On the loop: start `task` wherever it belongs, if its state is still `state`."""
        if self.now >= self.urgent_at:
            self._dispatch_urgent()
        placement = task._config.placement
        if placement is None and not task._flags & (PERIODIC | INTERNAL):
            self.held = task  # It has nothing to reserve.
            if not self.run(task, state):
                task._update()
        elif native.load(task) != state:
            task._update()
        elif task._reserve():
            self.held = task
            loop = task._config.loop
            if placement is None or task._flags & ON_LOOP or self.now >= loop.halt_at:
                self.run(task, state)
                return
            if task._flags & PERIODIC:
                task._watch_for_overrun()
            if not placement.start(task, state):
                self.run(task, state)
                return
            self.held = None
            self.jobs_run += 1
            self.now = loop.now()

    def call_between_jobs(self, at: int, action: Callable[[], None]) -> None:
        """For what cannot wait for the end of a long pass. Set a timer for it too."""
        self._alarm = (at, action)
        self.urgent_at = ASAP

    def _dispatch_urgent(self) -> None:
        self.urgent_at = NEVER
        at, action = self._alarm
        if self.now >= at:
            at, self._alarm = NEVER, (NEVER, yield_gil)
            action()
        while self.urgent:
            self.urgent_at = NEVER
            self.dispatch(self.urgent.pop(), ASAP)
        self.urgent_at = min(self.urgent_at, at)

    def run(self, task: Task, state: int) -> bool:
        """Make one try of the task that is `held`, here. Returns whether it began."""
        config = task._config
        loop = config.loop
        if self.now >= loop.halt_at:
            task._close()
        if not task._begin(state, self.now):
            task._release(self.now)
            self.held = None
            return False
        self.jobs_run += 1
        started, context = self.now, task._context
        if context is None:
            context = native.new_context() if self._blank is None else self._blank
            self._blank = None
        elif task._flags & PERIODIC or config.retry is not None:
            context = context.copy()
        self._calling[0] = task
        if config.around or (self._is_worker and config.timeout_ns != NEVER):
            value = self._call_with_options(task, context)
        else:
            value = native.call(context, task._fn, task._args, self._raised)
        self._calling[0] = None
        now = loop.now()
        if now - started > self._slow_ns:
            loop.reporter.warn_slow(task, now - started)

        error = self._raised[0]
        if self._limit is not None:
            context = None
            self._end_limit(value, error)
        elif value is not None and self._is_unfinished(task, value):
            self._go_on(task, value, context, started, now)
        else:
            self._blank = None if context else context
            context = None  # It is let go before anybody is told.
            if now - started > config.timeout_ns:  # It held the thread that would have noticed.
                end_try(task, None, timeout_error(task, started), started)
            elif error is not None or not in_flight.succeed_quickly(task, value, started, now):
                end_try(task, value, error, started)
            elif task._side is None:
                self.held, self.now = None, now
                return True
        self.held = self._raised[0] = None
        if self._is_borrowed and isinstance(error, (KeyboardInterrupt, SystemExit)):
            raise error
        self.now = loop.now()  # Callbacks took time, which is not the next job's.
        return True

    def _call_with_options(self, task: Task, context: Context) -> Any:
        fn, args = task._fn, task._args  # First, since a one-shot that times out drops them.
        if task._config.around:
            fn, args = call_for(task, self._spawn is not None)
        if self._is_worker and task._config.timeout_ns != NEVER:
            limit = TryInFlight.__new__(TryInFlight)
            limit.enter(task, self.now)
            self._limit = limit
            limit.start(self.now)
            limit.arm()
        return native.call(context, fn, args, self._raised)

    def _end_limit(self, value: Any, error: BaseException | None) -> None:
        limit = self._limit
        self._limit = self.held = None  # It recovers by itself.
        if limit is not None:
            limit.end(value, error)

    def _is_unfinished(self, task: Task, value: Any) -> bool:
        """Whether `value` may be work that is yet to be done."""
        if type(value) is CoroutineType:
            return True
        looks = self._spawn is not None or task._flags & UNREAD != 0
        return looks and type(value) not in PLAIN_TYPES

    def _go_on(self, task: Task, value: Any, context: Context, started: int, now: int) -> None:
        if self._spawn is not None and (type(value) is CoroutineType or is_awaitable(value)):
            self._spawn(task, value, context, started)
        elif now - started > task._config.timeout_ns:
            end_try(task, None, timeout_error(task, started, value), started)
        else:
            end_try(task, value, None, started)

    def yield_gil(self, loop: JobLoop) -> None:
        yield_gil()
        self.now = loop.now()

    def recover(self, error: BaseException) -> None:
        """It can be repeated, if it raises too."""
        task = self.held
        self._calling[0] = None
        if self._raised[0] is not None:
            error = self._raised[0]
        if self._limit is not None:
            self._end_limit(None, error)
        elif task is not None and task not in task._config.loop.run_of:
            task._recover(error, self.now)
            if self._is_worker and native.load(task) == ASAP:  # It has left the workers' queue.
                task._config.loop.enqueue(task)
        self.forget()

    def forget(self) -> None:
        self.held = self._limit = self._calling[0] = self._raised[0] = None
