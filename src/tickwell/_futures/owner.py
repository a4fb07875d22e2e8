"""What a future knows of its executor. Compiled types cannot import each other in a cycle."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tickwell._util import native
from tickwell._util.atomic import Atomic
from tickwell._util.states import DAEMON, NEVER, OPEN, SCOPED

if TYPE_CHECKING:
    from random import Random

    from tickwell._futures.run import Run
    from tickwell._jobs.placement import Placement, RunInFlight
    from tickwell._jobs.task import Task
    from tickwell._jobs.timer import Timer
    from tickwell._util.durations import Clock


class Loop(Atomic):
    """The loop, as its futures and placements see it. Its word is its state of shutdown."""

    def __init__(self, clock: Clock, random: Random | None, awaits: bool, inline: bool) -> None:
        native.init(self, OPEN)
        self.is_open = True  # It is quicker to read than the word, and falls before that rises.
        self.clock = clock
        self.random = random  # Where jitter comes from, if not from the system.
        self.awaits = awaits  # Whether it can run coroutines.
        self.inline = inline  # Whether it ignores `run_on`, as it must in virtual time.
        self.halt_at = NEVER  # From this instant, jobs are cancelled instead of started.
        self.timer_cutoff = NEVER  # Shutdown cancels the timers that are due after this.
        self.exiting = False
        self.in_flight: dict[RunInFlight, Task] = {}  # Runs stay here until they are reported.
        self.run_of: dict[Task, RunInFlight] = {}  # And here until their job's next may begin.
        self.observers: list[Callable[[Run], object]] = []
        self._sequence = native.counter()  # Call order, which breaks ties between deadlines.
        self.reset_counts()

    def reset_counts(self) -> None:
        self._completed = native.counter()
        self._failed = native.counter()
        self._cancelled = native.counter()
        self._rejected = native.counter()

    def state(self) -> int:
        return native.load(self)  # type: ignore[no-any-return]

    def raise_state(self, state: int) -> None:
        self.is_open = False
        while (old := native.load(self)) < state and not native.swap(self, old, state):
            pass

    def halted(self) -> bool:
        return self.halt_at != NEVER and self.now() >= self.halt_at

    def now(self) -> int:
        raise NotImplementedError

    def in_loop(self) -> bool:
        raise NotImplementedError

    def post(self, message: Callable[[], object]) -> None:
        """Call `message` on the loop. It is never refused, and after Ctrl-C may be repeated."""
        raise NotImplementedError

    def accept(self, job: Task) -> None:
        """Take a new job, or raise."""
        raise NotImplementedError

    def update(self, timer: Timer, word: int) -> None:
        """Make the queue agree with a timer, now or soon. Its `word` has just been read."""
        raise NotImplementedError

    def retire(self, task: Task, state: int) -> None:
        """Stop counting a job that is ending in `state`. It can be repeated."""
        raise NotImplementedError

    if TYPE_CHECKING:  # These are rare enough to be looked up by name.

        def from_wall(self, wall_ns: int) -> int: ...
        def note_wall_clock(self) -> None: ...
        def wait(self, future: Any, timeout_ns: int) -> bool: ...
        def register(self, part: Task) -> None: ...
        def enqueue(self, part: Task) -> None: ...
        def call_at(self, deadline: int, message: Callable[[], object]) -> Timer: ...
        def interrupt(self, job: Task) -> bool: ...
        def add_run(self, run: RunInFlight, job: Task) -> None: ...
        def remove_run(self, run: RunInFlight) -> None: ...
        def report(self, run: Run, job: Task) -> None: ...


class ScopeState:
    """A scope's jobs. A job enters and then reads `closed`, and a closer does the reverse."""

    def __init__(self, error_handler: Callable[[Run], object] | None, daemon: bool) -> None:
        self.error_handler = error_handler
        self.flags = SCOPED | DAEMON if daemon else SCOPED
        self.members: dict[object, None] = {}  # Each stays until its last run has returned.
        self.closed = False
        self.gave_up = False  # Whether `close` has run out of time.
        self.on_empty: list[Callable[[], object]] = []

    def discard(self, member: object) -> None:
        self.members.pop(member, None)
        if self.closed and not self.members:
            for tell in list(self.on_empty):
                tell()


class Owner:
    """A job's loop, where it runs, and its scope. Jobs without options share their executor's."""

    __slots__ = ("loop", "placement", "scope")

    def __init__(self, loop: Loop, placement: Placement | None, scope: ScopeState | None) -> None:
        self.loop = loop
        self.placement = placement  # None is the loop itself.
        self.scope = scope
