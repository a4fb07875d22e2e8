"""What an event loop is built with: a driver, which sleeps and is woken, and its options."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from tickwell._futures.state import FutureState
from tickwell._futures.waiting import block
from tickwell._jobs.run import Observer
from tickwell._loop.runner import Spawn
from tickwell._util.checks import check_callback, whole_number
from tickwell._util.durations import Duration, positive_ns
from tickwell._util.process import FIRST
from tickwell._util.states import NEVER

if TYPE_CHECKING:
    from random import Random

L = TypeVar("L")


class Driver(Generic[L]):
    """A thread of our own, the user's loop, virtual time, or asyncio. It drives an `L`."""

    owns_thread = False
    binds_thread = True  # Whether it calls `bind_thread`. If not, it is asked `in_loop`.
    inline = False  # Whether every job runs on the loop, whatever its `run_on`.
    random: Random | None = None
    spawn: Spawn | None = None

    def start(self, loop: L) -> None:
        """Make sure that something will make passes, or raise."""

    def wake(self, loop: L) -> None:
        """Have a pass made soon. It never blocks, and is never lost."""

    def in_loop(self, loop: L) -> bool:
        raise NotImplementedError

    def wait(self, loop: L, future: FutureState, timeout_ns: int) -> bool:
        return block(future, timeout_ns)

    def after_fork(self, loop: L) -> None:
        """In the child, where the parent's threads are gone."""

    def resume_after_fork(
        self, loop: L, then: Callable[[], None], is_forking: Callable[[], bool]
    ) -> None:
        """In the child, which has jobs that survive: call `then` once a thread may be started."""
        then()

    def after_termination(self) -> None:
        """Let go of whatever the user gave."""


class LoopOptions:
    """The options that all the shipped executors have, checked."""

    def __init__(
        self,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = None,
        exit_timeout_ns: int | None = None,  # None: the loop is not ours to wait for.
        exit_wave: int = FIRST,
        quiet: bool = False,  # Whether to spare the user our advice at exit.
    ) -> None:
        if error_handler is not None:
            check_callback(error_handler, "error_handler=fn")
        if max_pending is not None:
            max_pending = min(whole_number(max_pending, "max_pending", least=1), NEVER)
        self.error_handler = error_handler
        self.max_pending = NEVER if max_pending is None else max_pending
        self.slow_ns = NEVER if slow_job is None else positive_ns(slow_job, "slow_job")
        self.exit_timeout_ns = exit_timeout_ns
        self.exit_wave = exit_wave
        self.quiet = quiet
