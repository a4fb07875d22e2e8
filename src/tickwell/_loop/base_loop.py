# cython: nonecheck=False
"""The scheduling core: lists the live jobs, keeps timers in order, and says which are due.

On its own it serves an executor that brings its own loop, and crosses threads through that
executor's `execute`. `EventLoop` extends it with an inbox and a pass.

A job's word is the truth, and the registries list every job that has not ended, so the queues can
be built again from them. The queues belong to the loop thread. There are two, so that a step of
the wall clock costs nothing: calendar jobs are simply compared with another clock.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from tickwell._futures.owner import Loop, Owner
from tickwell._futures.run import Run, running_on
from tickwell._jobs import timer as timers
from tickwell._jobs.placement import Placement, RunInFlight
from tickwell._jobs.task import Task
from tickwell._jobs.timer import ScheduledFuture, Timer
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._loop.reporter import Reporter
from tickwell._loop.runner import Runner
from tickwell._loop.timer_queue import TimerQueue
from tickwell._util import clock, native
from tickwell._util.durations import SECOND, SYSTEM_CLOCK, Clock, clamp
from tickwell._util.errors import log, quote
from tickwell._util.process import ORIGIN_NS
from tickwell._util.states import (
    ASAP,
    INTERNAL,
    NEVER,
    ON_WALL,
    PERIODIC,
    TIMER,
    UNFILED,
)
from tickwell._util.threads import threads_are_green

WALL_CHECK_NS = 10 * SECOND  # How long we trust the wall clock not to step.

_late: dict[int, deque[Callable[[], object]]] = {}  # By thread: see `call_late`.


class BaseLoop(Loop):
    def __init__(
        self, source: Clock, driver: Driver, placement: Placement | None, options: LoopOptions
    ) -> None:
        Loop.__init__(self, source, driver.random, driver.awaits, driver.inline)
        self.driver = driver
        self._executor = driver.executor
        self.owner = Owner(self, placement, None)
        self.reporter = Reporter(self, options.error_handler, options.slow_ns)
        self.runner = Runner(self, driver, self.reporter)
        self._jobs = native.registry()
        self._internal = native.registry()  # Extra runs, and timers of our own.
        self._timers = TimerQueue()
        self._wall_timers = TimerQueue()
        self._system_clock = source is SYSTEM_CLOCK
        self._green = threads_are_green()
        self._wall_offset = 0
        self._checked_offset = ASAP  # The wall clock less ours, when the loop last compared them.

    def now(self) -> int:
        if self._system_clock:
            return native.monotonic_ns() - ORIGIN_NS
        return self.clock.now_ns()

    def from_wall(self, wall_ns: int) -> int:
        """What `now()` will read when the wall clock reads `wall_ns`."""
        offset = self.clock.wall_ns() - self.now()
        if not self._system_clock or abs(offset - self._wall_offset) > 1_000_000:
            self._wall_offset = offset  # Two readings never quite agree, and that noise is ignored.
        return NEVER if wall_ns == NEVER else clamp(wall_ns - self._wall_offset)

    def in_loop(self) -> bool:
        return self._executor.in_event_loop()

    def wait(self, future: Any, timeout_ns: int) -> bool:
        return self.driver.wait(self, future, timeout_ns)

    # From any thread.

    def accept(self, job: Task) -> None:
        task = job
        try:
            native.enter(self._jobs, task)
            if task._flags & TIMER:
                self._file(task)  # type: ignore[arg-type]
            else:
                self.enqueue(task)
        except BaseException:
            task._withdraw()
            raise

    def register(self, part: Task) -> None:
        native.enter(self._internal, part)
        if part._owner.scope is not None:
            part._owner.scope.members[part] = None

    def retire(self, task: Task, state: int) -> None:
        native.leave(self._internal if task._flags & INTERNAL else self._jobs, task)

    def enqueue(self, task: Task) -> None:
        self._executor.execute(self._start, task)

    def post(self, message: Callable[[], object]) -> None:
        try:
            self._executor.execute(message)
        except Exception:  # The loop is gone, and a message is never refused.
            call_late(message)

    def call_at(self, deadline: int, message: Callable[[], object]) -> Timer:
        """Post `message` at `deadline`. The timer holds up nothing, and users never see it."""
        alarm: Timer = timers.new_timer(ScheduledFuture, self.owner, deadline, INTERNAL, None, ())
        alarm._message = message  # type: ignore[attr-defined]
        self.register(alarm)
        self.update(alarm, deadline)
        return alarm

    def update(self, timer: Any, word: int) -> None:
        try:
            self._file(timer)
        except Exception as refusal:  # An ended timer is dropped anyway when its place comes up.
            if not timer.done():
                log.exception("execute() refused the news that %s has moved", quote(timer))
                if timer._flags & PERIODIC and timer._load() >= ASAP:
                    timer._end_now(refusal)

    def _file(self, timer: Timer) -> None:
        queue = self._wall_timers if timer._flags & ON_WALL else self._timers
        if not queue.busy and self.in_loop():
            queue.file(timer)
        else:
            self._executor.execute(self._file_later, timer)

    def _file_later(self, timer: Timer) -> None:
        self._catch_up()
        self._file(timer)

    def interrupt(self, job: Task) -> bool:
        """`cancel()` has found `job` running. Returns whether it was between tries."""
        run = self.run_of.get(job)
        if run is not None and run.cancel_next_try():
            return True
        if self.awaits or job._owner.placement is not None:
            self.stop(job)
        return False

    def stop(self, job: Task) -> None:
        """Ask `job` to stop, if it is a running coroutine."""
        self.post(partial(self._stop, job))

    def _stop(self, job: Task) -> None:
        if (run := self.run_of.get(job)) is not None:
            run.stop()

    def add_run(self, run: RunInFlight, job: Task) -> None:
        self.in_flight[run], self.run_of[job] = job, run

    def remove_run(self, run: RunInFlight) -> None:
        self.in_flight.pop(run, None)

    def report(self, run: Run, job: Task) -> None:
        self.reporter.report(run, job)

    def jobs(self) -> list[Task]:
        """The jobs that have not ended, and perhaps one that is just ending."""
        return native.members(self._jobs)

    def internal_tasks(self) -> list[Task]:
        return native.members(self._internal)

    # On the loop thread.

    def _catch_up(self) -> bool:
        """Make the queues fit to read. False if we have interrupted a change to them."""
        if self._timers.damaged or self._wall_timers.damaged:
            self._rebuild()
        return not (self._timers.busy or self._wall_timers.busy)

    def _rebuild(self) -> None:
        try:
            self._timers.clear()
            self._wall_timers.clear()
            for job in self.jobs() + self.internal_tasks():
                if job._flags & TIMER:
                    timer: Any = job
                    (self._wall_timers if timer._flags & ON_WALL else self._timers).file(timer)
        except BaseException:
            self._timers.damaged = self._timers.busy = True
            raise

    def next_deadline(self, wall_check_ns: int, exact: bool) -> int:
        """When the next timer is due, or the wall clock should be read again; or NEVER."""
        if not self._catch_up():
            return ASAP
        deadline = self._timers.next_deadline(exact)
        if self._wall_timers.size:
            self._check_wall_clock()
            on_wall = self._wall_timers.next_deadline(exact)
            if on_wall != NEVER:
                deadline = min(deadline, self._wall_deadline(on_wall, wall_check_ns))
        return deadline

    def _wall_deadline(self, wall_ns: int, wall_check_ns: int) -> int:
        left = min(max(wall_ns - self.clock.wall_ns(), 0), wall_check_ns)
        return clock.later(self.now(), left)

    def _check_wall_clock(self) -> None:
        before = self.now()
        wall = self.clock.wall_ns()
        stepped_back = wall - before + SECOND < self._checked_offset
        self._checked_offset = wall - self.now()  # A pause between readings is then not a step.
        if stepped_back:
            for job in self.jobs():
                if job._flags & PERIODIC:
                    job._stepped_back(wall)  # type: ignore[attr-defined]

    def note_wall_clock(self) -> None:
        """A cron job has been aimed by the wall clock, which may be corrected before we look."""
        self._checked_offset = max(self._checked_offset, self.clock.wall_ns() - self.now())

    def poll(self, by: int) -> Timer | None:
        """Remove and return the earliest timer that is due by `by`."""
        if not self._catch_up():
            return None
        if self._wall_timers.size:
            self._check_wall_clock()
            on_wall = self._wall_timers.next_deadline(True)
            if on_wall != NEVER and self._wall_deadline(on_wall, NEVER) <= max(by, self.now()):
                return self._poll_either(by, on_wall)
        return self._timers.take_first(by)

    def _poll_either(self, by: int, on_wall: int) -> Timer | None:
        firsts = (self._timers.take_first(by), self._wall_timers.take_first(on_wall))
        both = sorted(filter(None, firsts), key=Timer._sort_key)
        for later_one in both[1:]:
            later_one._refresh()
        return both[0] if both else None

    def _start(self, task: Task) -> None:
        self.start_here(task, ASAP, self.in_loop())  # A subclass's `execute` may use any thread.

    def start_here(self, task: Task, word: int, in_loop: bool) -> None:
        """Start a task or a polled timer outside a pass."""
        runner, thread = self.runner, threading.get_ident() if self._green else native.thread_key()
        outer = running_on.get(thread)
        if outer is not None or not in_loop:
            runner = Runner(self, self.driver, self.reporter)
        try:
            running_on[thread] = runner
            runner.now = self.now()
            if task._flags & TIMER:
                self._fire(task, word, runner)  # type: ignore[arg-type]
            else:
                runner.dispatch(task, word)
        except BaseException as error:
            runner.recover(error)
            task._refresh()
            raise
        finally:
            if outer is None:
                running_on.pop(thread, None)
            else:
                running_on[thread] = outer

    def _fire(self, timer: Timer, deadline: int, runner: Runner) -> None:
        """Start a timer that was taken from its queue at `deadline`, unless it has moved since."""
        moved = timer._slot != UNFILED or timer._sequence != timer._filed_sequence
        if moved or (timer._flags & ON_WALL and self.clock.wall_ns() < deadline):
            timer._update()
        elif not timer._flags & INTERNAL:
            runner.dispatch(timer, deadline)
        elif native.load(timer) == deadline:
            self.post(timer._message)  # type: ignore[attr-defined]
            timer._withdraw()


def call_late(message: Callable[[], object]) -> None:
    """Deliver a message here, as there is no loop left. Chains of them queue instead of nesting."""
    thread = threading.get_ident()
    if thread in _late:
        _late[thread].append(message)
        return
    try:
        messages = _late[thread] = deque([message])
        while messages:
            messages.popleft()()
        del _late[thread]
    except BaseException:
        _late.pop(thread, None)
        raise
