"""When a periodic job runs next. A cadence only does arithmetic."""

from datetime import datetime
from typing import Any, Literal, Protocol, get_args

from tickwell._time import later

Missed = Literal["skip", "burst", "delay"]


class Cadence(Protocol):
    period_ns: int | None  # None for a calendar, whose instants are on the wall clock

    def from_now(self, now: int) -> int:
        """The first run of a job that starts, or resumes, at `now`."""

    def begin(self, due: int, now: int) -> tuple[int, int]:
        """The run that starts at `now` if one was due at `due`, and how many it passes over."""

    def after(self, due: int, now: int, jitter: int) -> tuple[int, int]:
        """The run after the one due at `due` and ended at `now`, and how many it passes over."""

    def slot(self, due: int) -> datetime | None:
        """The run's name on the calendar."""


class FixedDelay:
    def __init__(self, period_ns: int) -> None:
        self.period_ns: Any = period_ns

    def from_now(self, now: int) -> int:
        return later(now, self.period_ns)

    def begin(self, due: int, now: int) -> tuple[int, int]:
        return due, 0

    def after(self, due: int, now: int, jitter: int) -> tuple[int, int]:
        return self.from_now(now), 0

    def slot(self, due: int) -> None:
        return None


class FixedRate(FixedDelay):
    """With a period of 100, when the run due at 100 ends at 350:

    skip    400, 500
    burst   200, 300 (both at once), 400
    delay   450, 550
    """

    def __init__(self, period_ns: int, missed: object) -> None:
        super().__init__(period_ns)
        self._missed = missed.strip().lower() if isinstance(missed, str) else missed
        if self._missed not in get_args(Missed):
            raise ValueError(f"unknown missed={missed!r}: use 'skip', 'burst' or 'delay'")

    def after(self, due: int, now: int, jitter: int) -> tuple[int, int]:
        period = self.period_ns
        following = later(due, period)
        behind = now - jitter - following  # the lateness that we added ourselves misses nothing
        if behind <= 0 or self._missed == "burst":
            return following, 0
        if self._missed == "delay":
            return later(now, period), 0
        skipped = -(-behind // period)
        return following + skipped * period, skipped
