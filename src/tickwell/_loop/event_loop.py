# cython: nonecheck=False
"""The loop of the shipped executors: an inbox, one pass, and whether to wake the driver.

Any thread appends to `_ready` or `_inbox`, and nothing here takes a lock. Three races are settled
the same way, by each side writing first and then reading what the other writes:

    a caller appends, then reads `wake_at`    the loop sets `wake_at`, then reads the inbox
    a caller appends, then reads the state    shutdown raises it, then the loop reads the inbox
    a caller registers, then reads `started`  a thread that retires clears it, then counts the jobs

`run_once` and `plan_sleep` are the boundary for every error. They end the run that it hit, put
back what was taken from the queues, and have the driver wait a little before it tries again.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from tickwell._futures.state import FutureState
from tickwell._jobs.config import Placement
from tickwell._jobs.run import running_on
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._loop.base_loop import WALL_CHECK_NS, BaseLoop, call_late
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._loop.exit import ExitHandler
from tickwell._loop.fork import ForkHandler
from tickwell._loop.inbox import MOST_BACKLOG, TimerInbox
from tickwell._loop.ready_queue import ReadyQueue
from tickwell._loop.runner import OWN_LOOP, USERS_LOOP, Runner
from tickwell._loop.shutdown import Shutdown
from tickwell._util import native
from tickwell._util.durations import Clock
from tickwell._util.states import (
    ASAP,
    EXECUTED,
    FAILED,
    INTERNAL,
    NEVER,
    ON_LOOP,
    ON_WALL,
    OPEN,
    TERMINATED,
    TIMER,
    UNSEEN,
    URGENT,
    WITHDRAWN,
)
from tickwell._util.threads import threads_are_green, yield_gil

_BACKOFF_NS = 50_000_000  # How long the loop rests after an error of its own.


class EventLoop(BaseLoop):
    # Interpreted, an object with over 30 entries in its __dict__ makes every method call slower.
    __slots__ = (
        *("wake_at", "sleeps", "woken_from", "started", "passing", "wake_when_idle"),
        *("_ready", "_inbox", "_due", "_thread", "_fault", "_max_pending"),
        *("_owns_thread", "_binds_thread", "host_hook", "shutdown", "exit", "_jobs", "is_open"),
        *("driver", "runner", "_timers", "_wall_timers", "_green", "_system_clock", "halt_at"),
    )

    def __init__(
        self,
        source: Clock,
        driver: Driver[EventLoop],
        placement: Placement | None,
        options: LoopOptions,
    ) -> None:
        slow_ns, handler = options.slow_ns, options.error_handler
        runner = Runner(OWN_LOOP if driver.owns_thread else USERS_LOOP, slow_ns, driver.spawn)
        BaseLoop.__init__(
            self, source, runner, placement, handler, slow_ns, driver.random, driver.inline
        )
        self.driver = driver
        self.wake_at = NEVER  # When the loop will next look of its own accord.
        self.sleeps = 0  # How many it has planned.
        # A driver may set this to spare later callers, but only after it has woken the loop: a
        # signal handler that trusted a wake-up yet to be made could wait for the loop forever.
        self.woken_from = -1
        self.started = not driver.owns_thread  # Whether callers can do without `driver.start`.
        self.passing = False
        self.wake_when_idle = False  # Whether the driver wants to hear of the last job's end.
        self._ready = ReadyQueue(self, self.runner, self.reporter)
        self._inbox = TimerInbox(self._timers, self._wall_timers)
        self._due: list[Timer] = []  # The timers of this pass that have yet to run.
        self._thread = 0
        self._fault: BaseException | None = None  # An error that is yet to be recovered from.
        self._max_pending = options.max_pending
        self._owns_thread = driver.owns_thread
        self._binds_thread = driver.binds_thread
        self.host_hook = -1  # The id of an asyncio host's hook: see `AsyncioDriver.in_loop`.
        self.shutdown = Shutdown(self, self)
        self.exit = ExitHandler(self, self.shutdown, ForkHandler(self, self), options)

    def bind_thread(self, thread: int) -> None:
        """Say which thread is the loop, or 0 for none."""
        self._green = threads_are_green()
        self._thread = self.runner.thread = thread

    def in_loop(self) -> bool:
        if not self._binds_thread:
            return native.asyncgen_hook() == self.host_hook or self.driver.in_loop(self)
        if self._green:
            return threading.get_ident() == self._thread
        return native.thread_id() == self._thread

    def wait(self, future: FutureState, timeout_ns: int) -> bool:
        return self.driver.wait(self, future, timeout_ns)

    # From any thread.

    def accept(self, job: Task) -> None:
        task = job
        scope = task._config.scope
        try:
            if not self._binds_thread:
                self.in_loop()  # It notices a host loop that has closed.
            native.enter(self._jobs, task)
            if self._owns_thread:  # A pending job is not garbage, and a million slow each search.
                native.hide(task)
            if scope is not None:
                scope.add(task)
            native.fence()
            if (
                (self._max_pending != NEVER and self._is_over_the_limit())
                or not self.is_open
                or (scope is not None and scope.closed)
            ) and not self.shutdown.admit(task, self._max_pending):
                return
            if not self.started:
                self.driver.start(self)
            if task._flags & TIMER:
                timer: Any = task
                self._arm(timer, timer._deadline)
            elif task._config.placement is None or not self._offer(task):
                self._ready.append(task)
                self._rouse()
            if not self.is_open:
                self.shutdown.admit(task, NEVER)
        except BaseException:
            task._withdraw()
            raise

    def _is_over_the_limit(self) -> bool:
        return native.size(self._jobs) + self.reporter.backlog() > self._max_pending

    def _offer(self, task: Task) -> bool:
        """During shutdown every task goes through the loop, which times the quiet period."""
        placement = task._config.placement
        if placement is None or task._flags & ON_LOOP or not self.is_open:
            return False
        return placement.from_any_thread and placement.start(task, ASAP)

    def _arm(self, timer: Timer, deadline: int) -> None:
        """If `deadline` is stale, whoever has changed it will do this again."""
        queue = self._wall_timers if timer._flags & ON_WALL else self._timers
        if self.in_loop() and not queue.busy:
            queue.update(timer)
            may_sleep = not self.passing
        else:
            if self.is_open or native.load(self) != TERMINATED:
                self._inbox.add(timer)
            native.fence()
            may_sleep = True
        if may_sleep and deadline != NEVER:
            if timer._flags & ON_WALL:
                deadline = self._wall_deadline(deadline, WALL_CHECK_NS)
            if deadline < self.wake_at and self.woken_from != self.sleeps:
                self.driver.wake(self)

    def update(self, timer: Timer, state: int) -> None:
        known = timer
        queue = self._wall_timers if known._flags & ON_WALL else self._timers
        if state >= ASAP:
            self._arm(known, state)
            if known._bucket == UNSEEN:
                self._inbox.note_move()
        elif known._bucket != UNSEEN and self.in_loop() and not queue.busy:
            queue.update(known)
        elif self.is_open or native.load(self) != TERMINATED:
            self._inbox.discard(known, state)
        if not self.is_open:
            self.request_pass()  # This may be what termination was waiting for.
        elif self._inbox.backlog >= MOST_BACKLOG:
            self._inbox.backlog = 0
            self._rouse()  # It frees their memory.

    def retire(self, job: Task, state: int) -> None:
        task = job
        if task._flags & INTERNAL:
            native.leave(self._internal, task)
        elif native.leave(self._jobs, task):
            if self._owns_thread:
                native.unhide(task)
            if FAILED < state < WITHDRAWN:
                native.bump(self._cancelled)
                if task._flags & EXECUTED:
                    self.shutdown.note_dropped(task._name)
            if self.wake_when_idle and not native.size(self._jobs):
                self._rouse()

    def enqueue(self, task: Task) -> None:
        if task._flags & URGENT:
            self.runner.urgent.append(task)
            self.runner.urgent_at = ASAP
        self._ready.append(task)
        self._rouse()
        if native.load(self) == TERMINATED:
            task._close()

    def post(self, message: Callable[[], object]) -> None:
        if native.load(self) != TERMINATED:
            try:
                self._ready.append(message)
                self._rouse()
            except BaseException:
                self._rouse()
                raise
            if native.load(self) != TERMINATED or not self._ready.take_back(message):
                return
        call_late(message)

    def request_pass(self) -> None:
        if native.load(self) == TERMINATED or not self.started:
            return
        if not self._ready.entries:
            self._ready.append(yield_gil)
        self._rouse()

    def _rouse(self) -> None:
        native.fence()
        asleep = self.wake_at != ASAP and self.woken_from != self.sleeps
        if asleep and not (self.passing and self.in_loop()):
            self.driver.wake(self)

    def start(self) -> None:
        if not self.started:
            self.driver.start(self)

    def has_ready(self) -> bool:
        return bool(self._ready.entries)

    # On the loop thread.

    def _catch_up(self) -> bool:
        if self._inbox.busy or not BaseLoop._catch_up(self):
            return False
        self._inbox.deliver()
        return True

    def is_changing(self) -> bool:
        """Whether a job, a signal handler or a finalizer is asking, from inside the loop's work."""
        return self.passing or not self._catch_up()

    def run_once(self, awake: bool) -> int:
        """One pass, and the next step of shutdown. Returns the number of jobs run.

        With `awake`, callers need not wake the driver until it has called `plan_sleep`.
        """
        if self.passing or (not self.is_open and self.shutdown.running_hooks):
            return 0
        runner = self.runner
        before = runner.jobs_run
        thread, outer = 0, None
        try:
            if not self._owns_thread:
                thread = threading.get_ident() if self._green else native.thread_key()
                outer = running_on.get(thread)
                running_on[thread] = runner
            self.passing = True
            if awake:
                self.wake_at = ASAP
            elif self.wake_at <= self.now():
                self.wake_at = NEVER  # That time has been served.
            if self._fault is not None:
                self._recover()
            self._run_pass()
            self.passing = False
            if native.load(self) != OPEN:
                self.exit.fork.release()  # Or a child that ends at once would make no final run.
                self.shutdown.advance()
        except BaseException as error:
            self._survive(error)
        finally:
            self.passing = False
            if outer is not None:
                running_on[thread] = outer
            elif not self._owns_thread:
                running_on.pop(thread, None)
        return runner.jobs_run - before

    def drain(self) -> None:
        """Make passes until termination, or until only work off the loop is left."""
        self.run_once(False)
        while self.has_ready() and self._fault is None and not self.shutdown.running_hooks:
            self.run_once(False)

    def _run_pass(self) -> None:
        """Run the tasks that are ready, then the timers that are due."""
        due, runner = self._due, self.runner
        count = len(self._ready.entries)
        runner.now = self.now()
        if not self._catch_up():
            return
        self._take_due(runner.now, due)
        if len(due) > 64:
            runner.now = self.now()
        if count:
            self._ready.run(count)
        if due:
            self._fire_all(due, runner)

    def _survive(self, error: BaseException) -> None:
        self._fault = error
        if not self._owns_thread and isinstance(error, (KeyboardInterrupt, SystemExit)):
            self._recover()
            raise error
        try:
            self.reporter.log_own_error(error)
        except MemoryError:
            pass

    def _recover(self) -> None:
        if self._fault is not None:
            self.runner.recover(self._fault)
        for timer in self._due:
            timer._refresh()
        self._due.clear()
        if native.load(self) != OPEN:
            self.request_pass()
        self._fault = None

    def plan_sleep(self, exact: bool, wall_check_ns: int) -> int:
        """Nanoseconds until the next pass, or NEVER. What is due sooner wakes the driver."""
        if native.load(self) == TERMINATED:
            return NEVER
        try:
            if self._fault is None:
                return self._plan_sleep(exact, wall_check_ns)
        except BaseException as error:
            self._survive(error)
        self.wake_at = ASAP
        return _BACKOFF_NS

    def _plan_sleep(self, exact: bool, wall_check_ns: int) -> int:
        if self._ready.entries:
            self.wake_at = ASAP
            return 0
        self._catch_up()  # This is the bulk of it, while callers still spare us their wake-ups.
        self.sleeps += 1
        self.wake_at = NEVER
        native.fence()
        deadline = ASAP if self._ready.entries else self.next_deadline(wall_check_ns, exact)
        if self._inbox.has_cancelled():
            deadline = ASAP
        elif native.load(self) != OPEN:
            deadline = min(deadline, self.shutdown.alarm)
        now = self.now()
        if deadline <= now:
            self.wake_at = ASAP
            return 0
        self.wake_at = deadline
        return NEVER if deadline == NEVER else deadline - now

    def empty(self) -> None:
        native.fence()
        self._inbox.clear()
        self._ready.empty()
        self.runner.urgent.clear()

    def after_termination(self) -> None:
        """Finished futures keep the loop alive, so it must keep nothing of the user's."""
        self.reporter.flush()
        self.reporter.error_handler = None
        self.observers.clear()
        self.recorders.clear()
        self.driver.after_termination()
        if self.config.placement is not None:
            self.config.placement.after_termination()

    def start_afresh(self) -> None:
        """In a forked child: forget the parent's work, in whatever state its threads left it."""
        for part in (self._ready.entries, self._due, self.runner.urgent):
            part.clear()
        for runs in (self.waiting, self.in_flight, self.next_try, self.run_of):
            runs.clear()
        self._inbox.clear()
        self._timers.clear()
        self._wall_timers.clear()
        self.reset_counts()
        self.reporter.reset()
        self.runner.forget()
        self.wake_at, self.woken_from, self._fault = NEVER, -1, None
        self.passing = self.wake_when_idle = False
        self.runner.forks += 1
        self.shutdown.reset()
        self.driver.after_fork(self)

    def resume(self, then: Callable[[], None], is_forking: Callable[[], bool]) -> None:
        """In a forked child, which has jobs that survive."""
        self.driver.resume_after_fork(self, then, is_forking)
