"""What the shipped executors share: a loop, its shutdown, and ways to watch it."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from tickwell._executors.event_executor import Executing
from tickwell._executors.scheduled_event_executor import AbstractScheduledEventExecutor, repeating
from tickwell._futures.future import Future
from tickwell._jobs.config import JobConfig, Placement
from tickwell._jobs.run import Observer
from tickwell._jobs.timer import ScheduledFuture, unfinished_timers, waiting_timers
from tickwell._loop.driver import Driver, LoopOptions
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.run_on import HasLoops
from tickwell._util.attributes import set_by_init
from tickwell._util.checks import check_callback, checked_flag
from tickwell._util.durations import Clock, Duration, nonnegative_ns
from tickwell._util.process import FIRST
from tickwell._util.public import public, refuse_copy
from tickwell._util.states import SHUTTING_DOWN


# Annotations are not postponed here, as NamedTuple would compile them and so slow the start-up.
class Stats(NamedTuple):
    """What `stats()` returns."""

    pending: int  #: unfinished jobs
    completed: int  #: good runs
    failed: int  #: failed runs
    cancelled: int  #: cancelled jobs
    rejected: int  #: refused calls


def load_ahead() -> None:
    """Load what a shutdown, exit or a signal handler may need, as an import can fail or hang there.

    The process-wide executors give no warnings, and do without this until their `start()`.
    """
    repeating()
    for late in "_jobs.wall_timer", "_loop.advice":
        import_module(f"tickwell.{late}")


@public()
class BaseExecutor(Executing, HasLoops, AbstractScheduledEventExecutor):
    """The loop never refers back to its executor, so that dropping one can end it."""

    __reduce_ex__ = refuse_copy
    _job_config: JobConfig = set_by_init()
    _loop: EventLoop = set_by_init()

    def __init__(
        self,
        clock: Clock | None,
        driver: Driver[EventLoop],
        placement: Placement | None,
        options: LoopOptions,
    ) -> None:
        super().__init__(clock)
        if options.exit_wave == FIRST:
            load_ahead()
        self._loop = EventLoop(self.clock, driver, placement, options)
        self._job_config = self._loop.config

    @property
    def _event_loop(self) -> EventLoop:
        self._loop.in_loop()  # It notices a host loop that has closed.
        return self._loop

    def _loops(self) -> list[EventLoop]:
        return [self._event_loop]

    def _first_loop(self) -> EventLoop:
        return self._loop

    def in_event_loop(self) -> bool:
        """Whether this is the loop thread."""
        return self._loop.in_loop()

    # Shutdown.

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new work, cancel periodic jobs, and let one-shots run when they are due.

        `cancel_futures=True` cancels all that has not started.
        """
        wait = checked_flag(wait, "wait")
        self._event_loop.shutdown.request(checked_flag(cancel_futures, "cancel_futures"))
        if wait and not self.termination_future._needs_this_thread():
            self._join()

    def _join(self) -> None:
        if self.is_terminated():  # As it is for a finalizer at exit, which could not import.
            return
        from tickwell._loop import advice

        advice.warn_long_wait(self._event_loop)
        if not self.await_termination(advice.LONG_WAIT_S):
            advice.warn_still_running(self._event_loop)
            self.await_termination()

    def shutdown_gracefully(
        self, quiet_period: Duration = 0, timeout: Duration = 15
    ) -> Future[None]:
        """Cancel timers, and run tasks until none has come for `quiet_period`. Does not block.

        After `timeout`, all that has not started is cancelled.
        """
        self._event_loop.shutdown.request_gracefully(
            nonnegative_ns(quiet_period, "quiet_period"), nonnegative_ns(timeout, "timeout")
        )
        return self.termination_future

    def __exit__(self, exc_type: object, *_: object) -> None:
        if exc_type is None:
            self._warn_never_ran()
        self.shutdown(cancel_futures=exc_type is not None)

    def _warn_never_ran(self) -> None:
        if (loop := self._event_loop).pending():
            from tickwell._loop import advice

            runs_itself = loop.driver.owns_thread or loop.inline
            advice.warn_never_ran(loop, "leaving the `with` block", runs_itself)

    @property
    def termination_future(self) -> Future[None]:
        """Done once the executor has terminated. It cannot be cancelled."""
        return self._event_loop.shutdown.termination

    def is_shutting_down(self) -> bool:
        """Whether any kind of shutdown has been asked for."""
        return self._event_loop.state() >= SHUTTING_DOWN

    def is_shutdown(self) -> bool:
        """Whether new work is refused."""
        return self._event_loop.shutdown.is_shutdown()

    def is_terminated(self) -> bool:
        """Whether the last job, hook and listener have run."""
        return self.termination_future.done()

    def await_termination(self, timeout: Duration | None = None) -> bool:
        """Wait for termination. Returns False if time ran out."""
        return self.termination_future._done_within(timeout)

    def add_shutdown_hook(self, fn: Callable[[], object]) -> None:
        """Call `fn()` on the loop, after the last job and before termination."""
        check_callback(fn, "add_shutdown_hook(fn)")
        self._event_loop.shutdown.add_hook(fn)

    # Watching.

    def stats(self) -> Stats:
        """The counts so far. Safe from any thread."""
        return Stats(*self._event_loop.counts())

    def timers(self) -> list[ScheduledFuture[Any]]:
        """The futures of the waiting timers, in deadline order. Safe from any thread."""
        return waiting_timers(self._event_loop.jobs())

    def jobs(self) -> list[ScheduledFuture[Any]]:
        """The futures of all unfinished timers and periodic jobs: waiting, running or paused."""
        return unfinished_timers(self._event_loop.jobs())

    def add_observer(self, fn: Observer) -> None:
        """Call `fn(run)` on the loop thread after every run."""
        check_callback(fn, "add_observer(fn)")
        self._event_loop.observers.append(fn)

    def remove_observer(self, fn: Observer) -> None:
        """Undo one `add_observer(fn)`."""
        with suppress(ValueError):
            self._event_loop.observers.remove(fn)
