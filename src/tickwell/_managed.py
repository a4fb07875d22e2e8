"""What the shipped executors share: an engine, a lifecycle, and ways to watch them."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVarTuple, Unpack

from tickwell._abstract import execute
from tickwell._advice import (
    LONG_WAIT_S,
    waiting_timers,
    warn_long_wait,
    warn_never_ran,
    warn_still_running,
)
from tickwell._codes import NEVER
from tickwell._engine import Engine
from tickwell._errors import check_callback, whole_number
from tickwell._future import Future
from tickwell._lifecycle import Lifecycle
from tickwell._monitor import Observer
from tickwell._resident import AFTER_ITS_USERS, Resident
from tickwell._scheduled import AbstractScheduledEventExecutor
from tickwell._time import Duration, nonnegative_ns, positive_ns
from tickwell._timer import ScheduledFuture

if TYPE_CHECKING:
    from tickwell._protocols import Clock

Ts = TypeVarTuple("Ts")


class Stats(NamedTuple):
    """What `stats()` returns."""

    pending: int  #: unfinished jobs
    completed: int  #: good runs
    failed: int  #: failed runs
    cancelled: int  #: cancelled jobs
    rejected: int  #: refused calls


class ManagedExecutor(AbstractScheduledEventExecutor):
    """A subclass decides how the loop sleeps and is woken."""

    _core: Engine  # which never refers back to the executor, so that dropping one can end it

    def __init__(
        self,
        clock: "Clock | None",
        error_handler: Observer | None,
        max_pending: int | None,
        slow_job: Duration | None,
    ) -> None:
        super().__init__(clock)
        self._core = engine = Engine(self.clock)
        if error_handler is not None:
            check_callback(error_handler, "error_handler=fn")
            engine.dispatch.monitor.error_handler = error_handler
        if max_pending is not None:
            engine.max_pending = min(whole_number(max_pending, "max_pending", least=1), NEVER)
        if slow_job is not None:
            engine.runner.slow_ns = positive_ns(slow_job, "slow_job")
        self._resident = Resident(Lifecycle(engine))

    @property
    def _lifecycle(self) -> Lifecycle:
        self._core.in_loop()  # which notices a host loop that has closed
        return self._resident.lifecycle

    def _will_serve(self) -> None:
        """Called when this becomes another executor's `run_on`."""
        self._resident.exit_wave = max(self._resident.exit_wave, AFTER_ITS_USERS)

    def execute(self, fn: Callable[[Unpack[Ts]], object], /, *args: Unpack[Ts]) -> None:
        """Call `fn(*args)` on the loop thread. A failure goes to the error handler."""
        execute(self._core, fn, args)

    def in_event_loop(self) -> bool:
        """Whether this is the loop thread."""
        return self._core.in_loop()

    # Lifecycle.

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new work, cancel periodic jobs, and let one-shots run when they are due.

        `cancel_futures=True` cancels all that has not started.
        """
        self._lifecycle.shutdown(cancel_futures)
        if wait and not self._lifecycle.termination._needs_this_thread():
            warn_long_wait(self._core)
            self._join()

    def _join(self) -> None:
        if not self.await_termination(LONG_WAIT_S):
            warn_still_running(self._core)
            self.await_termination()

    def shutdown_gracefully(
        self, quiet_period: Duration = 0, timeout: Duration = 15
    ) -> Future[None]:
        """Cancel timers, and run tasks until none has come for `quiet_period`. Does not block.

        After `timeout`, all that has not started is cancelled.
        """
        self._lifecycle.shutdown_gracefully(
            nonnegative_ns(quiet_period, "quiet_period"), nonnegative_ns(timeout, "timeout")
        )
        return self.termination_future

    def __exit__(self, exc_type: object, *_: object) -> None:
        self._leave_block(failed=exc_type is not None)
        self.shutdown(cancel_futures=exc_type is not None)

    def _leave_block(self, failed: bool) -> None:
        if not failed:
            warn_never_ran(self._core, "leaving the `with` block")

    @property
    def termination_future(self) -> Future[None]:
        """Done once the executor has terminated. It cannot be cancelled."""
        return self._lifecycle.termination

    def is_shutting_down(self) -> bool:
        """Whether any kind of shutdown has been asked for."""
        return self._lifecycle.is_shutting_down()

    def is_shutdown(self) -> bool:
        """Whether new work is refused."""
        return self._lifecycle.is_shutdown()

    def is_terminated(self) -> bool:
        """Whether the last job, hook and listener have run."""
        return self.termination_future.done()

    def await_termination(self, timeout: Duration | None = None) -> bool:
        """Wait for termination. Returns False if time ran out."""
        return self.termination_future._wait(timeout)

    def add_shutdown_hook(self, fn: Callable[[], object]) -> None:
        """Call `fn()` on the loop, after the last job and before termination."""
        check_callback(fn, "add_shutdown_hook(fn)")
        self._lifecycle.add_hook(fn)

    # Watching.

    def stats(self) -> Stats:
        """The counts so far. Safe from any thread."""
        return Stats(*self._lifecycle.engine.ledger.counts())

    def timers(self) -> list[ScheduledFuture[Any]]:
        """The futures of the waiting timers, in deadline order. Safe from any thread."""
        return waiting_timers(self._lifecycle.engine)

    def add_observer(self, fn: Observer) -> None:
        """Call `fn(run)` on the loop thread after every run."""
        check_callback(fn, "add_observer(fn)")
        self._core.ledger.observers.append(fn)

    def remove_observer(self, fn: Observer) -> None:
        """Undo one `add_observer(fn)`."""
        with suppress(ValueError):
            self._core.ledger.observers.remove(fn)
