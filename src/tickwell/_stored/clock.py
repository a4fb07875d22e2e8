"""The time by which a store's jobs are due, between two readings of the store's own clock."""

from typing import NamedTuple, Protocol

from tickwell._util.durations import Clock

_TRUSTED_FOR = 60_000_000  # Two clocks drift apart by a few milliseconds at most in that time.
_PRECISE = 50_000


class Instant(NamedTuple):
    """Both of the host's clocks, in microseconds."""

    monotonic: int
    wall: int


class Timekeeper(Protocol):
    def instant(self) -> Instant:
        """What to give to `note`, taken before the store is asked."""

    def note(self, asked: Instant, store_now: int) -> None:
        """The store has just answered."""

    def earliest(self) -> int:
        """The store's clock reads at least this. It decides what is due."""

    def latest(self) -> int:
        """And at most this. It decides whether our lease still holds."""

    def is_precise(self) -> bool:
        """Whether those two are close enough for a new job's time to be counted from them."""


class StoreClock:
    """Extends the last reading by the host's clocks. Until there is one, it gives the host's time.

    Any thread may use it: a reading is replaced whole.
    """

    def __init__(self, host: Clock) -> None:
        self._host = host
        now = self.instant()
        self._reading = (now, now.wall, now.monotonic)  # When asked, the answer, when answered.
        self._has_read = False

    def instant(self) -> Instant:
        return Instant(self._host.now_ns() // 1000, self._host.wall_ns() // 1000)

    def note(self, asked: Instant, store_now: int) -> None:
        self._reading = (asked, store_now, self._host.now_ns() // 1000)
        self._has_read = True

    def earliest(self) -> int:
        _, store_now, answered = self._reading
        return store_now + self._host.now_ns() // 1000 - answered

    def latest(self) -> int:
        asked, store_now, _ = self._reading
        now = self.instant()
        # The monotonic clock stands still during a suspend, and the wall clock may step back.
        return store_now + max(now.monotonic - asked.monotonic, now.wall - asked.wall)

    def is_precise(self) -> bool:
        earliest = self.earliest()
        recent = earliest - self._reading[1] < _TRUSTED_FOR
        return self._has_read and recent and self.latest() - earliest < _PRECISE


class VirtualStoreClock:
    """In virtual time the executor's wall clock stands in for the store's."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def instant(self) -> Instant:
        return Instant(self._clock.now_ns() // 1000, self.earliest())

    def note(self, asked: Instant, store_now: int) -> None:
        pass

    def earliest(self) -> int:
        return self._clock.wall_ns() // 1000

    latest = earliest

    def is_precise(self) -> bool:
        return True
