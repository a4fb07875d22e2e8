"""What the poller needs of the scheduler that runs a job, and what that needs of a try."""

from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Protocol

from tickwell._stored.job import Owed
from tickwell._stored.row import RowId


class Request(Protocol):
    """One try. The scheduler calls these from any thread."""

    id: RowId
    run: Owed
    args: tuple[object, ...]
    extra: bool  #: whether it is for this process's `run_now()`

    def planned_time(self) -> datetime | None:
        """Its slot, in its job's zone."""

    def may_start(self, wanted: bool = True) -> bool:
        """Asked before the function is called, and perhaps twice."""

    def turned_away(self) -> None:
        """Its function will not be called after all. `ended` follows, with the refusal."""

    def cancelled(self) -> None:
        """It has been cancelled since it began. `ended` follows."""

    def stop_requested(self) -> bool: ...

    def ended(self, error: BaseException | None, timed_out: bool = False) -> bool:
        """Returns whether this is the outcome of a run, to be counted and reported."""

    def returned(self, then: Callable[[], None] | None = None) -> None:
        """Called once, and last, when the function has returned or will never be called.

        It calls `then` once the outcome is stored, or the store has been waited for long enough.
        """


class Launcher(Protocol):
    """A claimed cron job, or a task that is being served."""

    @property
    def pool(self) -> Hashable:
        """Equal for launchers that share their workers."""

    @property
    def audience(self) -> Hashable:
        """Equal for launchers that share an error handler."""

    def is_open(self) -> bool:
        """False for good once its job is cancelled, or its scope or executor is ending."""

    def is_paused(self) -> bool: ...

    def free_workers(self) -> int: ...

    def start(self, request: Request, late: int) -> int:
        """Offer a try that was due `late` microseconds ago. Returns how long it may wait to start.

        If this raises, the request hears nothing more.
        """

    def retry_wait(self, error: BaseException, failures: int) -> int | None:
        """Microseconds until the next try, or None for none. The user's code in it may raise."""

    def hold(self) -> Callable[[], None]:
        """Make a close or a shutdown wait, until the result is called."""

    def report(self, error: BaseException, key: str = "") -> None:
        """Tell the error handler of something that is not the outcome of a run."""
