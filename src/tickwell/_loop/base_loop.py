# cython: nonecheck=False
"""The scheduling core: lists the live jobs, keeps timers in order, and says which are due.

`EventLoop` adds an inbox and a pass. `SubclassLoop` adds neither, and crosses threads through the
`execute` of an executor that brings its own loop.

A job's state is the truth, and the registries list every job that has not ended, so the queues can
be built again from them. The queues belong to the loop thread. There are two, so that a step of
the wall clock costs nothing: calendar jobs are simply compared with another clock.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from tickwell._futures.state import FutureState
from tickwell._jobs import config as configs
from tickwell._jobs import task as tasks
from tickwell._jobs.config import Placement
from tickwell._jobs.job_loop import JobLoop, RunInFlight
from tickwell._jobs.run import Observer, current_run, running_on
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._loop.reporter import Reporter
from tickwell._loop.runner import USERS_LOOP, Runner
from tickwell._loop.timer_queue import TimerQueue
from tickwell._util import clock, native
from tickwell._util.durations import SECOND, SYSTEM_CLOCK, Clock, clamp
from tickwell._util.process import ORIGIN_NS
from tickwell._util.states import (
    ALARM,
    ASAP,
    NEVER,
    ON_WALL,
    UNQUEUED,
)
from tickwell._util.threads import threads_are_green

if TYPE_CHECKING:
    from random import Random

WALL_CHECK_NS = 10 * SECOND  # How long we trust the wall clock not to step.

_late: dict[int, deque[Callable[[], object]]] = {}  # By thread: see `call_late`.


class BaseLoop(JobLoop):
    if TYPE_CHECKING:
        reporter: Reporter
        waiting: dict[Task, int]
        in_flight: dict[RunInFlight, Task]
        next_try: dict[Task, Task]

    def __init__(
        self,
        source: Clock,
        runner: Runner,
        placement: Placement | None,
        error_handler: Observer | None,
        slow_ns: int,
        random: Random | None = None,
        inline: bool = False,
    ) -> None:
        JobLoop.__init__(self, source, random, runner._spawn is not None, inline)
        self.config = configs.new_config(self, placement)
        self.reporter = Reporter(self, error_handler, slow_ns)
        self.runner = runner
        self.poller = 0  # The thread that has shown that it is the loop, while timers are due.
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
        offset = self.clock.wall_ns() - self.now()
        if not self._system_clock or abs(offset - self._wall_offset) > 1_000_000:
            self._wall_offset = offset  # Two readings never quite agree, and that noise is ignored.
        return NEVER if wall_ns == NEVER else clamp(wall_ns - self._wall_offset)

    def needs_this_thread(self, future: FutureState) -> bool:
        run = current_run()
        return self.in_loop() or (run is not None and run.future is future)

    # From any thread.

    def register(self, part: Task) -> None:
        task = part
        native.enter(self._internal, task)
        if task._config.scope is not None:
            task._config.scope.add(task)

    def jobs(self) -> list[Task]:
        """The jobs that have not ended, and perhaps one that is just ending."""
        return native.members(self._jobs)

    def internal_tasks(self) -> list[Task]:
        return native.members(self._internal)

    def running_tasks(self) -> list[Task]:
        """Those with a try in progress, even if they have been cancelled or have timed out."""
        here = self.runner.calling()
        return [*([] if here is None else [here]), *list(self.in_flight.values())]

    def pending(self) -> int:
        return native.size(self._jobs)

    def counts(self) -> tuple[int, int, int, int, int]:
        return (
            native.size(self._jobs),
            native.count(self._completed),
            native.count(self._failed),
            native.count(self._cancelled),
            native.count(self._rejected),
        )

    def count_refusal(self) -> None:
        native.bump(self._rejected)

    # On the loop thread.

    def _queue_of(self, timer: Timer) -> TimerQueue:
        return self._wall_timers if timer._flags & ON_WALL else self._timers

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
                if isinstance(job, Timer):
                    self._queue_of(job).update(job)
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
                if isinstance(job, Timer) and job._flags & ON_WALL:
                    job._stepped_back(wall)

    def note_wall_clock(self) -> None:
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

    def run_timers(self, by: int) -> int:
        """Outside a pass: run the timers that are due by `by`, and not those that they add."""
        due: list[Timer] = []
        if not self._catch_up():
            return 0
        try:
            self._take_due(by, due)
            return self.start_here(due, None, ASAP, True)
        except BaseException:
            for timer in due:
                timer._refresh()
            raise

    def _take_due(self, by: int, due: list[Timer]) -> None:
        self._timers.take_due(by, due)
        if self._wall_timers.size:
            plain = len(due)
            self._check_wall_clock()
            self._wall_timers.take_due(self.clock.wall_ns(), due)
            if 0 < plain < len(due):
                due[:] = sorted(due, key=Timer._sort_key)

    def start_here(
        self, timers: list[Timer] | None, task: Task | None, state: int, in_loop: bool
    ) -> int:
        """Outside a pass: start `timers`, or a task or polled timer. Returns how many ran."""
        runner, thread = self.runner, threading.get_ident() if self._green else native.thread_key()
        outer = running_on.get(thread)
        if outer is not None or not in_loop:
            runner = Runner(USERS_LOOP, runner._slow_ns, runner._spawn)
        before = runner.jobs_run
        try:
            running_on[thread] = runner
            runner.now = self.now()
            if timers is not None:
                self._fire_all(timers, runner)
            elif isinstance(task, Timer):
                self._fire(task, state, runner)
            elif task is not None:
                runner.dispatch(task, state)
        except BaseException as error:
            runner.recover(error)
            if task is not None:
                task._refresh()
            raise
        finally:
            if outer is None:
                running_on.pop(thread, None)
            else:
                running_on[thread] = outer
        return runner.jobs_run - before

    def _fire_all(self, due: list[Timer], runner: Runner) -> None:
        """Each leaves the list once it has run, since it may be all that keeps a result alive."""
        forks = runner.forks
        due.reverse()
        while due:
            last = len(due) - 1
            native.prefetch(due, last - 8, 1)
            timer = due[last]
            self._fire(timer, timer._queued_deadline, runner)
            if runner.forks != forks:
                return  # That job forked, and this is the child.
            native.pop(due)
            if last & 255 == 255:
                runner.yield_gil(self)

    def _fire(self, timer: Timer, deadline: int, runner: Runner) -> None:
        """Start a timer that was taken from its queue at `deadline`, unless it has moved since."""
        moved = timer._bucket != UNQUEUED or timer._sequence != timer._queued_sequence
        if moved or (timer._flags & ON_WALL and timer._is_early(deadline)):
            timer._update()
        elif not timer._flags & ALARM:
            runner.dispatch(timer, deadline)
        elif (message := tasks.call_of(timer)) is not None:
            self.post(message)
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
