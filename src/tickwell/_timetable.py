"""The scheduling core: makes jobs, keeps timers in order, and says which are due.

On its own it serves an executor that brings its own loop, and crosses threads through that
executor's `execute`. `Engine` extends it with an inbox of its own.

The queues belong to the loop thread. There are two, so that a step of the wall clock costs
nothing: calendar jobs are simply compared with another clock.
"""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from sys import get_asyncgen_hooks
from typing import Any

from tickwell import _native, _task, _time
from tickwell._codes import ASAP, CHORE, ELSEWHERE, NEVER, ON_WALL, RUNNING, UNFILED
from tickwell._completion import Owner
from tickwell._dispatch import Dispatch
from tickwell._errors import log
from tickwell._flight import Errand
from tickwell._ledger import Ledger
from tickwell._process import ORIGIN_NS
from tickwell._queue import DeadlineQueue
from tickwell._run import here
from tickwell._runner import Runner
from tickwell._task import Task, TaskFuture, new_task
from tickwell._timer import Timer
from tickwell._watchers import call_late

WALL_CHECK_NS = 10 * 10**9  # how long we trust the wall clock not to step


class Timetable(Owner):
    def __init__(
        self,
        clock: Any,
        in_loop: Callable[[], bool] | None = None,
        execute: Callable[..., None] | None = None,
    ) -> None:
        Owner.__init__(self, clock)
        self.ledger = Ledger()
        self.dispatch = Dispatch(self, self.ledger)
        self.default_place = 0  # the traits of a job without a `run_on`
        self.thread = 0  # the loop thread, unless `ask_in_loop` knows better
        self.ask_in_loop = in_loop
        self.host_mark: list[object] = []  # see `LoopGuest.in_loop`
        self.repeating: dict[Any, None] = {}  # periodic jobs, until their last run ends
        self.polled: set[tuple[Timer, int]] = set()  # by `poll`, at that rank; not yet run
        self.random: Any = None  # where jitter comes from, if not from the system
        self._witnesses: dict[int, list[Timer]] = {}  # one for each `snapshot` under way
        self.timers = DeadlineQueue(self.clock.now_ns(), self._witnesses)
        self.calendar = DeadlineQueue(0, self._witnesses)
        self._execute: Any = execute
        self._system_clock = clock is _time.SYSTEM_CLOCK
        self._wall_offset = 0

    def now(self) -> int:
        if self._system_clock:
            return _native.monotonic_ns() - ORIGIN_NS
        now: int = self.clock.now_ns()
        return now

    def from_wall(self, wall_ns: int) -> int:
        offset = self.clock.wall_ns() - self.now()
        if not self._system_clock or abs(offset - self._wall_offset) > 1_000_000:
            self._wall_offset = offset  # two readings never quite agree: ignore that noise
        return NEVER if wall_ns == NEVER else _time.clamp(wall_ns - self._wall_offset)

    def in_loop(self) -> bool:
        if self.ask_in_loop is None:
            return _native.thread_id() == self.thread
        if self.host_mark and get_asyncgen_hooks()[0] is self.host_mark[0]:
            return True
        return bool(self.ask_in_loop())

    # Taking jobs in, from any thread.

    def equip(self, task: Task, name: Any, run_on: Any, context: Any) -> None:
        """Check a new job's options, and give them to it."""
        if name is None:
            task._name = _task.name_of(task._fn)
        elif isinstance(name, str):
            task._name = str.__str__(name)
        else:
            raise TypeError(f"name must be a string, not {name!r:.60}")
        if context is None:
            task._context = _native.capture_context()
        elif isinstance(context, Context):
            task._context = context.copy()
        else:
            raise TypeError(f"context must come from contextvars.copy_context(), not {context!r}")
        if run_on is None:
            task._traits |= self.default_place
        elif (target := self.dispatch.target(run_on)) is not None:
            task._traits |= ELSEWHERE
            task._fn = Errand(target, task._fn)

    def add_task(self, task: Task) -> None:
        """Accept a task, or raise."""
        self._execute(self._run_task, task)

    def add_timer(self, timer: Timer) -> None:
        """Accept a timer, or raise."""
        try:
            self.arm(timer)
        except BaseException:
            timer._withdraw()
            raise

    def add_periodic(self, job: Any) -> None:
        """Accept a periodic job, or raise."""
        try:
            job._launch()
        except BaseException:
            job._withdraw()
            raise

    def arm(self, timer: Timer) -> None:
        """Bring the queue up to date with `timer`, now or soon."""
        queue = self.queue_of(timer)
        if self.in_loop() and not queue.busy:
            queue.file(timer)
        else:
            self._execute(self.arm, timer)

    def changed(self, timer: Any) -> None:
        try:
            self.arm(timer)
        except Exception:  # a cancelled timer is dropped anyway when its place comes up
            if not timer.cancelled():
                log.exception("execute() refused the news that %r has moved", timer)

    def hand_over(self, chore: Callable[[], Any]) -> None:
        """`post`, for a chore that is of no use off the loop: raises if there is none."""
        self.add_task(new_task(TaskFuture, self, CHORE, chore, ()))

    def post(self, chore: Callable[[], Any]) -> None:
        try:
            self.hand_over(chore)
        except Exception:  # the loop is gone, and a chore is never refused
            call_late(chore)

    def retire(self, task: Any, cancelled: bool) -> None:
        """Only the shipped executors keep count."""

    def interrupt(self, task: Any) -> None:
        if self.dispatch.spawn is not None or task._traits & ELSEWHERE:
            self.post(partial(self.dispatch.stop, task))

    def snapshot(self) -> list[Any]:
        """Every job and chore we hold, perhaps more than once. Safe from any thread."""
        filed_meanwhile: list[Timer] = []  # these may have gone where we had already looked
        key = id(filed_meanwhile)
        try:
            self._witnesses[key] = filed_meanwhile
            jobs = self._survey()
            self._witnesses.pop(key, None)
        except BaseException:  # not `finally`, whose own line Ctrl-C could hit
            self._witnesses.pop(key, None)
            raise
        return jobs + filed_meanwhile

    def _survey(self) -> list[Any]:
        """Look in each place, in the order in which jobs travel."""
        filed = self.timers.snapshot() + self.calendar.snapshot()
        return [*filed, *(timer for timer, _ in self.polled.copy()), *self.dispatch.away()]

    # Giving them out, on the loop thread.

    def queue_of(self, timer: Timer) -> DeadlineQueue:
        return self.calendar if timer._traits & ON_WALL else self.timers

    def catch_up(self) -> bool:
        """File what other threads have sent. False if we interrupted a change to the queues."""
        return not (self.timers.busy or self.calendar.busy)

    def next_deadline(self, wall_check_ns: int) -> int:
        """When the next timer is due, or the wall clock should be read again; or NEVER."""
        if not self.catch_up():
            return ASAP
        first = self.timers.first(NEVER - 1)
        deadline = NEVER if first is None else first._key
        first = self.calendar.first(NEVER - 1)
        if first is not None:
            deadline = min(deadline, self.wall_deadline(first._key, wall_check_ns))
        return deadline

    def wall_deadline(self, wall_ns: int, wall_check_ns: int) -> int:
        left = min(max(wall_ns - self.clock.wall_ns(), 0), wall_check_ns)
        return _time.later(self.now(), left)

    def poll(self, by: int) -> Timer | None:
        """Remove and return the earliest timer that is due by `by`."""
        if not self.catch_up():
            return None
        first = self.timers.first(by)
        dated = self.calendar.first(NEVER - 1)
        if (
            dated is not None
            and self.wall_deadline(dated._key, NEVER) <= max(by, self.now())
            and (first is None or dated._sort_key() < first._sort_key())
        ):
            first = dated
        taken: list[Timer] = []
        if first is not None:
            self.queue_of(first).take(first._key, 1, taken)
        for timer in taken:
            self.polled.add((timer, timer._rank))
        return taken[0] if taken else None

    def run_polled(self, timer: Timer, rank: int) -> None:
        if (timer, rank) in self.polled:
            self.polled.discard((timer, rank))
            if timer._rank == rank:
                self._run_task(timer)

    def _run_task(self, task: Task) -> None:
        runner = Runner(self, self.ledger, self.dispatch, False)
        outer = here.runner
        try:
            here.runner = runner
            runner.now = self.now()
            if isinstance(task, Timer):
                self.fire(task, runner)
            else:
                runner.run(task, ASAP)
        finally:
            here.runner = outer

    def fire(self, timer: Timer, runner: Runner) -> None:
        """Run a timer that was taken from its queue, unless it has moved since."""
        deadline = timer._key  # first: a signal handler may move and file it on any later line
        if timer._index != UNFILED:
            return
        if (
            timer._order != timer._rank
            or (timer._traits & ON_WALL and self.clock.wall_ns() < deadline)
            or not runner.run(timer, deadline)
        ) and _native.load(timer) > RUNNING:
            self.arm(timer)
