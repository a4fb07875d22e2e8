"""What a job needs of its loop, and the lists in which the loop finds a run that has left it.

    waiting      handed to one of our workers, which has yet to take it
    in_flight    on a worker, on another executor, or in an asyncio task
    next_try     between its tries, or in a later one

A run enters the next list before it leaves the last, so whoever reads them in that order sees it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from tickwell._futures.state import FutureLoop
from tickwell._jobs.run import Observer, Run
from tickwell._util import native
from tickwell._util.atomic import Atomic
from tickwell._util.durations import Clock
from tickwell._util.states import NEVER, OPEN
from tickwell._util.throttle import Throttle

if TYPE_CHECKING:
    from random import Random

Job = Any  # A `Task` points to its loop, and so cannot be named here. `BaseLoop` names it.
Report = Callable[[], object]


class Reporter(Protocol):
    slow_ns: int
    warnings: Throttle

    def prepare(self, run: Run, job: Job, observed: bool = True) -> Report: ...
    def send(self, report: Report) -> None: ...
    def warn_slow(self, job: Job, took_ns: int) -> None: ...
    def wait_for_room(self) -> None: ...


class Recorder:
    """Hears of each finished run of an executor, on the thread that ended it. It never raises."""

    def record(
        self,
        name: str,
        recurring: bool,
        lateness_ns: int,
        duration_ns: int,
        finished_ns: int,
        ok: bool,
    ) -> None:
        """A periodic job or a stored task is `recurring`. With no deadline, lateness is -1."""
        raise NotImplementedError


class RunInFlight(Atomic):
    """A try that has begun somewhere other than on its loop."""

    __slots__ = ("thread",)

    if TYPE_CHECKING:
        thread: int  # A thread of this process that is in the try, or is ending it; or 0.

    def current(self) -> Run | None:
        """The run, for `current_run()` and the watchdog."""
        return None

    def stop(self) -> None:
        """On the loop: ask a coroutine to stop."""

    def abandon(self) -> None:
        """Exit has stopped waiting for it."""

    def on_loop_closed(self) -> None:
        """The asyncio loop of its executor has closed."""


class JobLoop(FutureLoop):
    """Its atomic value is its state of shutdown."""

    if TYPE_CHECKING:
        reporter: Reporter

    def __init__(self, clock: Clock, random: Random | None, awaits: bool, inline: bool) -> None:
        native.init(self, OPEN)
        self.is_open = True  # It is quicker to read than the state, and falls before that rises.
        self.clock = clock
        self.random = random  # Where jitter comes from, if not from the system.
        self.awaits = awaits  # Whether it can run coroutines.
        self.inline = inline  # Whether it ignores `run_on`, as it must in virtual time.
        self.halt_at = NEVER  # From this instant, jobs are cancelled instead of started.
        self.timer_cutoff = NEVER  # Shutdown cancels the timers that are due after this.
        self.exiting = False
        self.is_behind = False  # Whether so many reports are queued that workers should wait.
        self.waiting: dict[Job, int] = {}  # With its state. Whoever removes one releases it.
        self.in_flight: dict[RunInFlight, Job] = {}
        self.next_try: dict[Job, Job] = {}
        self.run_of: dict[Job, RunInFlight] = {}  # The tries in flight that end themselves.
        self.observers: list[Observer] = []
        self.recorders: list[Recorder] = []
        self._sequence = native.counter()  # Call order, which breaks ties between deadlines.
        self.reset_counts()

    def reset_counts(self) -> None:
        self._completed = native.counter()
        self._failed = native.counter()
        self._cancelled = native.counter()
        self._rejected = native.counter()

    def state(self) -> int:
        return native.load(self)

    def raise_state(self, state: int) -> None:
        self.is_open = False
        while (old := native.load(self)) < state and not native.swap(self, old, state):
            pass

    def halted(self) -> bool:
        return self.halt_at != NEVER and self.now() >= self.halt_at

    def is_virtual(self) -> bool:
        return self.inline

    def is_idle(self) -> bool:
        """Whether no run has left the loop."""
        return not (self.waiting or self.in_flight or self.next_try)

    def remove_run(self, run: RunInFlight) -> None:
        self.in_flight.pop(run, None)
        if not self.is_open:
            self.request_pass()

    def now(self) -> int:
        raise NotImplementedError

    def from_wall(self, wall_ns: int) -> int:
        """What `now()` will read when the wall clock reads `wall_ns`."""
        raise NotImplementedError

    def note_wall_clock(self) -> None:
        """A job has been aimed by the wall clock, which may be corrected before we look."""

    def in_loop(self) -> bool:
        raise NotImplementedError

    def accept(self, job: Job) -> None:
        """Take a new job, or raise."""
        raise NotImplementedError

    def register(self, part: Job) -> None:
        """Take a task of our own, which is neither counted nor refused, without queuing it."""
        raise NotImplementedError

    def enqueue(self, task: Job) -> None:
        """Start a task in the next pass."""
        raise NotImplementedError

    def update(self, timer: Job, state: int) -> None:
        """Make the queue agree with a timer, now or soon. Its `state` has just been read."""
        raise NotImplementedError

    def retire(self, job: Job, state: int) -> None:
        """Stop counting a job that is ending in `state`. It can be repeated."""
        raise NotImplementedError

    def request_pass(self) -> None:
        """Something has ended that termination may have been waiting for."""
