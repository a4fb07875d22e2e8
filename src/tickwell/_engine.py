"""The engine of the shipped executors: an inbox, one pass of the loop, and whether to wake it.

Any thread appends to `_tasks` or `_inbox`. That append is a call's one commit point. The loop
removes a task only once it has run, so that neither Ctrl-C nor `snapshot` can miss one. Nothing
here takes a lock.

Two races are settled the same way, by each side writing first and then reading the other's:

    a caller appends, then reads `wake_at`    the loop sets `wake_at`, then reads the inbox
    a caller appends, then reads `guarded`    shutdown sets `guarded`, then the loop reads the inbox
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from tickwell import _native
from tickwell._codes import ASAP, CHORE, EXECUTED, NEVER, ON_WALL, ON_WORKER, RUNNING, UNSEEN
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._errors import QueueFullError
from tickwell._inbox import TimerInbox
from tickwell._run import here
from tickwell._runner import Runner
from tickwell._task import Task, TaskFuture, new_task
from tickwell._timer import Timer
from tickwell._timetable import WALL_CHECK_NS, Timetable
from tickwell._watchers import call_late

_BREATH = 255  # a mask: jobs between two chances for other threads and signal handlers to run
_AHEAD = 8  # due timers that are fetched into the cache while the ones before them run


class Engine(Timetable):
    # Interpreted, an object with over 30 entries in its __dict__ makes every method call slower.
    __slots__ = (
        "_due",
        "_forks",
        "_inbox",
        "_tasks",
        "guarded",
        "passing",
        "rooted",
        "sleeps",
        "wake_at",
        "woken_from",
    )

    def __init__(self, clock: Any) -> None:
        Timetable.__init__(self, clock)
        self.runner = Runner(self, self.ledger, self.dispatch, False)
        self.max_pending = NEVER
        self.wake: Callable[[], object] = nothing  # never blocks, and is never lost
        self.wake_at = NEVER  # when the loop will look at us of its own accord
        self.sleeps = 0  # how many the loop has planned
        # `wake` may set this to spare later callers, but only afterwards: a signal handler that
        # trusted a wake-up yet to be made could wait for the loop forever.
        self.woken_from = -1
        self.alarm = NEVER  # when shutdown wants it to
        self.gate: Any = None  # the lifecycle
        self.guarded = False  # whether the gate wants to see every job
        self.rooted = False  # whether a thread keeps us alive for as long as a job is pending
        self.terminated = False
        self.passing = False
        self._tasks: deque[Task] = deque()
        self._inbox = TimerInbox(self.timers, self.calendar)
        self._due: list[Any] = []  # the timers of this pass; None where one has run
        self._send_task = self._tasks.append  # looked up once
        self._forks = 0

    # Taking jobs in, from any thread.

    def add_task(self, task: Task) -> None:
        try:
            if self.ask_in_loop is not None:
                self.in_loop()  # which notices a host loop that has closed
            self._admit(task)
            if not (task._traits & ON_WORKER and self.dispatch.workers.put(task, ASAP, False)):
                self._send_task(task)
                self._rouse()
            if self.guarded:
                self.gate.vet(task)
        except BaseException:
            task._withdraw()
            raise

    def add_timer(self, timer: Timer) -> None:
        try:
            self._admit(timer)
            self.arm(timer)
            if self.guarded:
                self.gate.vet(timer)
        except BaseException:
            timer._withdraw()
            raise

    def add_periodic(self, job: Any) -> None:
        try:
            self._admit(job)
            job._launch()
            if self.guarded:
                self.gate.vet(job)
        except BaseException:
            job._withdraw()
            raise

    def _admit(self, task: Task) -> None:
        task._counted = True
        _native.enter(self.ledger.pending, task)
        if self.rooted:  # then a pending job is not garbage, and a million would slow every search
            _native.hide(task)
        if self.guarded:
            self.gate.vet(task)
        if _native.size(self.ledger.pending) > self.max_pending and task._withdraw():
            self.ledger.count_refusal()
            raise QueueFullError(
                f"max_pending={self.max_pending} jobs are already unfinished: "
                "wait for some, cancel some, or raise the limit"
            )

    def arm(self, timer: Timer) -> None:
        queue = self.calendar if timer._traits & ON_WALL else self.timers
        if self.in_loop() and not queue.busy:
            queue.file(timer)
            if self.passing:
                return
        elif not self.terminated:
            self._inbox.add(timer)
        deadline = _native.load(timer)
        if RUNNING < deadline < NEVER:
            if timer._traits & ON_WALL:
                deadline = self.wall_deadline(deadline, WALL_CHECK_NS)
            if deadline < self.wake_at and self.woken_from != self.sleeps:
                self.wake()

    def changed(self, timer: Any) -> None:
        known = timer
        queue = self.calendar if known._traits & ON_WALL else self.timers
        if _native.load(known) > RUNNING:
            self.arm(known)
            self._inbox.note_move()
        elif known._shelf != UNSEEN and self.in_loop() and not queue.busy:
            queue.file(known)
        elif not self.terminated:
            self._inbox.discard(known)
        if self.closing:
            self.post(nothing)  # this may be what termination was waiting for
        elif self._inbox.piled_up():
            self._rouse()

    def post(self, chore: Callable[[], Any]) -> None:
        if self.terminated:
            call_late(chore)
        elif chore is nothing and self._tasks:
            self._rouse()  # another pass is coming anyway
        else:
            task = new_task(TaskFuture, self, CHORE, chore, ())
            try:
                self._send_task(task)
                self._rouse()
            except BaseException:
                self.wake()
                raise
            if self.terminated and task._withdraw():
                call_late(chore)

    def hand_over(self, chore: Callable[[], Any]) -> None:
        self.post(chore)

    def _rouse(self) -> None:
        asleep = self.wake_at != ASAP and self.woken_from != self.sleeps
        if asleep and not (self.passing and self.in_loop()):
            self.wake()

    def retire(self, task: Any, cancelled: bool) -> None:
        job = task
        if job._counted:
            _native.leave(self.ledger.pending, job)
            job._counted = False
            if self.rooted:
                _native.unhide(job)
            if cancelled:
                _native.bump(self.ledger.cancelled)
                if job._traits & EXECUTED:
                    self.gate.note_dropped(job._name)

    def _survey(self) -> list[Any]:
        arriving = [*self._tasks.copy(), *self._inbox.snapshot()]
        filed = Timetable._survey(self)
        due = filter(None, copy_of(self._due))
        # The inbox again, since a worker sends back a timer that was moved while it waited.
        return [*arriving, *filed, *due, *self.dispatch.away(), *self._inbox.snapshot()]

    # The loop.

    def catch_up(self) -> bool:
        if self._inbox.busy or self.timers.busy or self.calendar.busy:
            return False
        self._inbox.deliver()
        return True

    def run_pass(self, now: int) -> int:
        """Run the tasks that are ready, then the timers due by `now`. Returns how many jobs."""
        runner = self.runner
        before = runner.jobs_run
        if self.passing:
            return 0
        outer = here.runner
        try:
            self.passing = True
            here.runner = runner
            ready = len(self._tasks)
            if self.catch_up():
                self._collect(now)
                runner.now = self.now()
                self._run_ready(ready)
            self.passing, here.runner = False, outer
        except BaseException:  # Ctrl-C: the rest wait for the next pass
            for timer in filter(None, self._due):
                self.arm(timer)
            self._due.clear()
            self.passing, here.runner = False, outer
            raise
        return runner.jobs_run - before

    def _collect(self, now: int) -> None:
        self.timers.take(now, NEVER, self._due)
        if self.calendar.first(NEVER - 1) is not None:
            plain = len(self._due)
            self.calendar.take(self.clock.wall_ns(), NEVER, self._due)
            if 0 < plain < len(self._due):
                self._due[:] = sorted(self._due, key=Timer._sort_key)

    def _run_ready(self, ready: int) -> None:
        runner = self.runner
        forks = self._forks
        tasks, done_with = self._tasks, self._tasks.popleft
        for turn in range(ready):
            runner.run(tasks[0], ASAP)
            if self._forks != forks:
                return  # that job forked, and this is the child
            done_with()
            if turn & _BREATH == _BREATH:
                self._breathe()
        due = self._due
        for turn in range(len(due)):
            if turn & (_AHEAD - 1) == 0:
                _native.prefetch(due, turn + _AHEAD, _AHEAD)
            self.fire(due[turn], runner)
            if self._forks != forks:
                return
            due[turn] = None
            if turn & _BREATH == _BREATH:
                self._breathe()
        due.clear()

    def _breathe(self) -> None:
        nothing()  # compiled code yields the GIL only when it calls interpreted code
        self.runner.now = self.now()

    def plan_sleep(self, wall_check_ns: int = WALL_CHECK_NS) -> int:
        """Say when the loop must next make a pass. Whatever is due sooner will call `wake`."""
        if self.terminated:
            return NEVER
        self.catch_up()  # the bulk of it, while callers still spare us their wake-ups
        self.sleeps += 1
        self.wake_at = NEVER
        _native.fence()
        deadline = ASAP if self._tasks else min(self.next_deadline(wall_check_ns), self.alarm)
        if self._inbox.has_litter():
            deadline = ASAP
        self.wake_at = deadline
        return deadline

    def has_tasks(self) -> bool:
        return bool(self._tasks)

    def has_timers(self) -> bool:
        return not self.catch_up() or not (
            self.timers.first(NEVER) is None and self.calendar.first(NEVER) is None
        )

    def finish_chores(self) -> None:
        """Empty the inbox at the end. A job in it came too late: its caller will take it back."""
        _native.fence()
        self._inbox.clear()
        while self._tasks:
            task = self._tasks[0]
            if task._traits & CHORE:
                self.runner.run_now(task)
            self._tasks.popleft()

    def start_afresh(self) -> None:
        """In a forked child: forget every job, in whatever state the parent's threads left it."""
        for task in self.snapshot():
            task._disown()
        for part in (self._tasks, self._inbox, self._due, self.polled, self.dispatch.flights):
            part.clear()
        self.timers.clear()
        self.calendar.clear()
        self.ledger.reset()
        self.runner.forget()
        if here.runner is self.runner:  # a job forked: this thread is no longer in our pass
            here.runner = None
        self._witnesses.clear()
        self.wake_at, self.woken_from = NEVER, -1
        self.passing = False
        self._forks += 1

    def recount(self, job: Task) -> None:
        """Count a job that survived the fork."""
        job._counted = True
        _native.enter(self.ledger.pending, job)
