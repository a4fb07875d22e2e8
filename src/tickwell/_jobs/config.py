"""A job's options that the engine acts on: its loop, its placement, its scope and its tries."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any

from tickwell._jobs.job_loop import Job, JobLoop
from tickwell._jobs.run import Observer
from tickwell._util import native
from tickwell._util.atomic import Atomic
from tickwell._util.attributes import set_by_init
from tickwell._util.states import DAEMON, NEVER

if TYPE_CHECKING:
    from random import Random

Around = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
# `call_inside(awaits, fn, args)` makes one try inside a scope's `around`.
CallInside = Callable[[bool, Any, Any], Any]


class RetryPolicy:
    """The engine's view of a `Retry`, whose code is loaded by whoever makes one."""

    _attempts: int = set_by_init()

    def _next_wait_ns(
        self, error: BaseException, attempt: int, random: Random | None
    ) -> int | None:
        """None if there is to be no other try. The user's predicate or `wait` may raise."""
        raise NotImplementedError


class Placement:
    """Where a job runs, when that is not the loop: our workers, or another executor."""

    __slots__ = ("awaits", "from_any_thread")

    def __init__(self, from_any_thread: bool, awaits: bool) -> None:
        self.from_any_thread = from_any_thread  # Whether a new task need not pass through the loop.
        self.awaits = awaits  # Whether it can run coroutines.

    def start(self, job: Job, state: int) -> bool:
        """See that `job` begins if its state is then still `state`, and that it is released.

        False means that the program is exiting, and the loop must run the job itself.
        """
        raise NotImplementedError

    def hasten(self, job: Job) -> None:
        """Make sure that a job in its loop's `waiting` is in line for a worker."""

    def for_scope(self, scope: ScopeState) -> Placement:
        return self

    def free_workers(self) -> int:
        """How many more jobs it could start at once."""
        raise NotImplementedError

    def after_termination(self) -> None:
        """For an executor's own placement: let go of whatever the user gave."""


class ScopeState:
    """A scope, as its jobs see it. A job enters and then reads `closed`; a closer, the reverse."""

    def __init__(
        self, name: str, error_handler: Observer | None, around: CallInside | None, daemon: bool
    ) -> None:
        self.name = name
        self.error_handler = error_handler
        self.around = around
        self.observers: list[Observer] = []
        self.flags = DAEMON if daemon else 0
        self.share: Placement | None = None  # Its part of `blocking()`.
        self.closed = False
        self.gave_up = False  # Whether `close` has run out of time.
        self.on_empty: list[Callable[[], object]] = []
        self._members = native.registry()  # Each stays until its last run has returned.

    def members(self) -> list[Atomic]:
        return native.members(self._members)

    def is_empty(self) -> bool:
        return native.size(self._members) == 0

    def add(self, member: Atomic) -> None:
        native.enter_second(self._members, member)

    def discard(self, member: Atomic) -> None:
        native.leave_second(self._members, member)
        if self.closed:
            self.check_empty()

    def check_empty(self) -> None:
        """Once it is closed and empty, it keeps nothing of the user's, who often holds it."""
        if self.is_empty():
            self.error_handler = self.around = None
            self.observers.clear()
            for tell in list(self.on_empty):
                tell()


class JobConfig:
    """It never changes. Jobs without options share their executor's or their scope's."""

    __slots__ = ("around", "loop", "placement", "retry", "scope", "timeout_ns")

    if TYPE_CHECKING:
        loop: JobLoop
        placement: Placement | None  # None is the loop itself.
        scope: ScopeState | None
        around: bool  # Whether the scope has one.
        timeout_ns: int
        retry: RetryPolicy | None


def new_config(
    loop: JobLoop,
    placement: Placement | None,
    scope: ScopeState | None = None,
    timeout_ns: int = NEVER,
    retry: RetryPolicy | None = None,
) -> JobConfig:
    config: JobConfig = JobConfig.__new__(JobConfig)
    config.loop = loop
    config.placement = placement
    config.scope = scope
    config.around = scope is not None and scope.around is not None
    config.timeout_ns = timeout_ns
    config.retry = retry
    return config


def without_retry(config: JobConfig) -> JobConfig:
    """For a try whose successor, if it has one, comes from outside the engine."""
    return new_config(config.loop, config.placement, config.scope, config.timeout_ns)
