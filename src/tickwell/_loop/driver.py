"""What a loop is built with: a driver, which sleeps and is woken, and its options."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any

from tickwell._util.checks import check_callback, whole_number
from tickwell._util.durations import Duration, positive_ns
from tickwell._util.states import NEVER

if TYPE_CHECKING:
    from random import Random

    from tickwell._executors.abstract import AbstractEventExecutor
    from tickwell._futures.future import Future
    from tickwell._futures.run import Run
    from tickwell._jobs.task import Task
    from tickwell._loop.event_loop import EventLoop

# At exit, an executor outlasts those whose last jobs and hooks may need it.
FIRST, AFTER_ITS_USERS, LAST = range(3)


class Driver:
    """A thread of our own, the user's loop, virtual time, asyncio, or a subclass's `execute`."""

    owns_thread = False  # If it does not, Ctrl-C and sys.exit() must get out of a pass.
    binds_thread = True  # Whether it calls `bind_thread`. If not, it is asked `in_loop`.
    awaits = False  # Whether it has `spawn`.
    inline = False  # Whether every job runs on the loop, whatever its `run_on`.
    random: Random | None = None
    executor: AbstractEventExecutor = None  # type: ignore[assignment]  # Only for a BaseLoop.

    def start(self, loop: EventLoop) -> None:
        """Make sure that something will make passes, or raise."""

    def wake(self, loop: EventLoop) -> None:
        """Have a pass made soon. It never blocks, and is never lost."""

    def in_loop(self, loop: Any) -> bool:
        raise NotImplementedError

    def spawn(
        self, job: Task, coroutine: Coroutine[Any, Any, Any], context: Context, started: int
    ) -> None:
        """Go on with a run whose function has returned a coroutine."""
        raise NotImplementedError

    def wait(self, loop: Any, future: Future[Any], timeout_ns: int) -> bool:
        return future._block(timeout_ns)

    def after_fork(self, loop: EventLoop) -> None:
        """In the child, where the parent's threads are gone."""

    def after_termination(self) -> None:
        """Let go of whatever the user gave."""


class LoopOptions:
    """The options that all the shipped executors have, checked."""

    def __init__(
        self,
        error_handler: Callable[[Run], object] | None = None,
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
