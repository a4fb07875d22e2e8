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

from tickwell._futures.run import running_on
from tickwell._jobs.placement import Placement, RunInFlight
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._loop.base_loop import WALL_CHECK_NS, BaseLoop, call_late
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._loop.exit import ExitHandler
from tickwell._loop.inbox import MOST_BACKLOG, TimerInbox
from tickwell._loop.ready_queue import ReadyQueue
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
    SCOPED,
    TERMINATED,
    TIMER,
    UNSEEN,
    WITHDRAWN,
)
from tickwell._util.threads import threads_are_green, yield_gil

_BACKOFF_NS = 50_000_000  # How long the loop rests after an error of its own.


class EventLoop(BaseLoop):
    # Interpreted, an object with over 30 entries in its __dict__ makes every method call slower.
    __slots__ = (
        *("wake_at", "sleeps", "woken_from", "started", "passing", "wake_when_idle", "has_served"),
        *("_ready", "_inbox", "_due", "_thread", "_fault", "_max_pending"),
        *("_owns_thread", "_binds_thread", "host_hook", "shutdown", "exit", "_jobs", "is_open"),
    )

    def __init__(
        self, source: Clock, driver: Driver, placement: Placement | None, options: LoopOptions
    ) -> None:
        BaseLoop.__init__(self, source, driver, placement, options)
        self.wake_at = NEVER  # When the loop will next look of its own accord.
        self.sleeps = 0  # How many it has planned.
        # A driver may set this to spare later callers, but only after it has woken the loop: a
        # signal handler that trusted a wake-up yet to be made could wait for the loop forever.
        self.woken_from = -1
        self.started = not driver.owns_thread  # Whether callers can do without `driver.start`.
        self.passing = False
        self.wake_when_idle = False  # Whether the driver wants to hear of the last job's end.
        self.has_served = False  # Whether anything but a scope has given it a job.
        self._ready = ReadyQueue(self, self.runner, self.reporter)
        self._inbox = TimerInbox(self._timers, self._wall_timers)
        self._due: list[Any] = []  # The timers of this pass, with None where one has run.
        self._thread = 0
        self._fault: BaseException | None = None  # An error that is yet to be recovered from.
        self._max_pending = options.max_pending
        self._owns_thread = driver.owns_thread
        self._binds_thread = driver.binds_thread
        self.host_hook = -1  # The id of an asyncio host's hook: see `AsyncioDriver.in_loop`.
        self.shutdown = Shutdown(self)
        self.exit = ExitHandler(self, options)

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

    def counts(self) -> tuple[int, int, int, int, int]:
        return (
            native.size(self._jobs),
            native.count(self._completed),
            native.count(self._failed),
            native.count(self._cancelled),
            native.count(self._rejected),
        )

    def pending(self) -> int:
        return native.size(self._jobs)

    def count_refusal(self) -> None:
        native.bump(self._rejected)

    # From any thread.

    def accept(self, job: Task) -> None:
        task = job
        scope = task._owner.scope
        try:
            if not self._binds_thread:
                self.in_loop()  # It notices a host loop that has closed.
            native.enter(self._jobs, task)
            if self._owns_thread:  # A pending job is not garbage, and a million slow each search.
                native.hide(task)
            if scope is not None:
                scope.members[task] = None
            elif not task._flags & SCOPED:
                self.has_served = True
            native.fence()
            if (
                native.size(self._jobs) > self._max_pending
                or not self.is_open
                or (scope is not None and scope.closed)
            ) and not self.shutdown.admit(task, self._max_pending):
                return
            if not self.started:
                self.driver.start(self)
            if task._flags & TIMER:
                timer: Any = task
                self._arm(timer, timer._deadline)
            elif task._owner.placement is None or not self._offer(task):
                self._ready.append(task)
                self._rouse()
            if not self.is_open:
                self.shutdown.admit(task, NEVER)
        except BaseException:
            task._withdraw()
            raise

    def _offer(self, task: Task) -> bool:
        """During shutdown every task goes through the loop, which times the quiet period."""
        if task._flags & ON_LOOP or not self.is_open:
            return False
        return task._owner.placement.offer(task)  # type: ignore[union-attr]

    def _arm(self, timer: Timer, deadline: int) -> None:
        """If `deadline` is stale, whoever has changed it will do this again."""
        queue = self._wall_timers if timer._flags & ON_WALL else self._timers
        if self.in_loop() and not queue.busy:
            queue.file(timer)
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

    def update(self, timer: Any, word: int) -> None:
        known = timer
        queue = self._wall_timers if known._flags & ON_WALL else self._timers
        if word >= ASAP:
            self._arm(known, word)
            if known._slot == UNSEEN:
                self._inbox.note_move()
        elif known._slot != UNSEEN and self.in_loop() and not queue.busy:
            queue.file(known)
        elif self.is_open or native.load(self) != TERMINATED:
            self._inbox.discard(known, word)
        if not self.is_open:
            self.request_pass()  # This may be what termination was waiting for.
        elif self._inbox.backlog >= MOST_BACKLOG:
            self._inbox.backlog = 0
            self._rouse()  # It frees their memory.

    def retire(self, task: Task, state: int) -> None:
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

    def remove_run(self, run: RunInFlight) -> None:
        self.in_flight.pop(run, None)
        if not self.is_open:
            self.request_pass()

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
        if self.passing or self.shutdown.running_hooks:
            return 0
        runner = self.runner
        before = runner.jobs_run
        thread = outer = None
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
                self.shutdown.advance()
        except BaseException as error:
            self._survive(error)
        finally:
            self.passing = False
            if outer is not None:
                running_on[thread] = outer  # type: ignore[index]
            elif thread is not None:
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
        count, forks = len(self._ready.entries), runner.forks
        runner.now = self.now()
        if not self._catch_up():
            return
        self._timers.take_due(runner.now, due)
        if self._wall_timers.size:
            self._take_wall_timers()
        if len(due) > 64:
            runner.now = self.now()
        if count:
            self._ready.run(count)
        for turn in range(len(due)):
            native.prefetch(due, turn + 8, 1)
            timer = due[turn]
            self._fire(timer, timer._filed_deadline, runner)
            if runner.forks != forks:
                return  # That job forked, and this is the child.
            due[turn] = None
            if turn & 255 == 255:
                runner.yield_gil()
        if due:
            due.clear()

    def _take_wall_timers(self) -> None:
        plain = len(self._due)
        self._check_wall_clock()
        self._wall_timers.take_due(self.clock.wall_ns(), self._due)
        if 0 < plain < len(self._due):
            self._due[:] = sorted(self._due, key=Timer._sort_key)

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
        self.runner.recover(self._fault)  # type: ignore[arg-type]
        for timer in self._due:
            if timer is not None:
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

    def start_afresh(self) -> None:
        """In a forked child: forget the parent's work, in whatever state its threads left it."""
        for part in (self._ready.entries, self._due, self.in_flight, self.run_of):
            part.clear()
        self._inbox.clear()
        self._timers.clear()
        self._wall_timers.clear()
        self.reset_counts()
        self.reporter.reset()
        self.runner.forget()
        self.wake_at, self.woken_from, self._fault = NEVER, -1, None
        self.passing = self.wake_when_idle = False
        self.runner.forks += 1
