"""One lease of this process's, from the poller's side."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Protocol

from tickwell._stored.held import HeldTry
from tickwell._stored.job import Job
from tickwell._stored.row import FOREVER, Row, Swapped
from tickwell._stored.rules import Settled

_SHORTEST_WAIT, _WAIT_WHILE_AT_STAKE = 100_000, 1_000_000


class Taker(Protocol):
    """Whoever chose to take a job."""

    def has_room(self) -> bool:
        """Whether a try may start, whose taking was in doubt for a while."""

    def on_started(self, held: HeldTry) -> None: ...

    def on_returned(self, held: HeldTry) -> None:
        """It comes after each `on_started`, and before the outcome is written."""

    def on_lost_race(self, held: HeldTry, swapped: Swapped) -> None: ...

    def on_released(self, held: HeldTry, row: Row | None) -> None:
        """`row` is the latest that we know of."""


class Phase(Enum):
    TAKING = auto()  # The store has yet to confirm it.
    RUNNING = auto()  # The scheduler has the try.
    LOST = auto()  # Another process has the job. It is kept so that we never overlap our own try.
    ENDING = auto()  # The outcome has yet to be written.


class Holding:
    """`row` and `job` are what we last wrote or read. `before` is what we took."""

    def __init__(
        self, held: HeldTry, taker: Taker, before: Row, settled: Settled, job: Job, row: Row
    ) -> None:
        self.held = held
        self.taker = taker
        self.before = before
        self.settled = settled
        self.job = job
        self.row = row
        self.phase = Phase.TAKING
        self.since = held.lease.started  # When it began taking, or ending.
        self.in_doubt = False  # The row must be read before anything else is done.
        self.busy_until = 0
        self.start_by = FOREVER
        self._let_close: Callable[[], None] | None = held.launcher.hold()

    def next_time(self) -> int:
        """When it next needs the store."""
        if self.phase is Phase.LOST:
            return FOREVER
        renew_at = self.held.lease.expires - self.held.terms.lease * 2 // 3
        urgent = self.in_doubt or self.phase is not Phase.RUNNING
        return max(0 if urgent else renew_at, self.busy_until)

    def abandon_at(self) -> int:
        return self.start_by if self.phase is Phase.RUNNING and self.held.is_waiting() else FOREVER

    def longest_wait(self, now: int) -> int:
        """How long a store that is down may be left alone.

        We must be back before the lease lapses, or within the third of one that others then wait.
        A process that starts afterwards waits little over a second, so for a while we are quicker.
        """
        lease, left = self.held.terms.lease, self.held.lease.expires - now
        at_stake = self.held.started and left > -10 * lease
        wait = min(lease // 6, _WAIT_WHILE_AT_STAKE) if at_stake else lease // 6
        return max(min(wait, max(left // 2, _SHORTEST_WAIT)) if left > 0 else wait, 1000)

    def is_awaited(self) -> bool:
        """Whether no try is in progress, and the write that frees the job is worth waiting for."""
        return self._let_close is not None and (self.phase is Phase.TAKING or self.held.is_over)

    def stop_holding_close(self) -> None:
        let_close, self._let_close = self._let_close, None
        then, self.held.then = self.held.then, None
        for call in filter(None, (then, let_close)):
            call()
