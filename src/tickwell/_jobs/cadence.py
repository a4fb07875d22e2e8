"""What a periodic job calls out to, when its next deadline is more than a sum."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from tickwell._util.clock import later
from tickwell._util.errors import ClaimOutcome, quote
from tickwell._util.states import BURST, DELAY, SKIP

if TYPE_CHECKING:
    from random import Random

Missed = Literal["skip", "burst", "delay"]


def read_missed(missed: object) -> int:
    policies = {"skip": SKIP, "burst": BURST, "delay": DELAY}
    policy = policies.get(missed.strip().lower()) if isinstance(missed, str) else None
    if policy is None:
        raise ValueError(f"unknown missed={quote(missed)}: use 'skip', 'burst' or 'delay'")
    return policy


def draw(random: Random | None, most: int) -> int:
    """From 0 to `most`. By default it is the system's: forked workers must not draw alike."""
    if random is None:
        from random import SystemRandom

        random = SystemRandom()
    return random.randint(0, most)


class Jitter:
    """Delays deadlines, and remembers the latest delay, so that the grid can ignore it."""

    def __init__(self, most_ns: int, random: Random | None) -> None:
        self._most_ns = most_ns
        self._random = random
        self._latest = (0, 0)

    def add(self, tick: int, not_before: int) -> int:
        deadline = max(later(tick, draw(self._random, self._most_ns)), not_before)
        self._latest = (deadline, tick)
        return deadline

    def tick_of(self, deadline: int) -> int:
        """A deadline that we did not write becomes the new grid."""
        written, tick = self._latest
        return tick if deadline == written else deadline


class Calendar:
    """When a cron job runs. All instants are on the wall clock, and NEVER means no more slots."""

    text: str  # What `schedule` shows.
    slot: datetime | None  # That of the latest scheduled run to begin.
    deadline: int  # The one that `begin` was given for that run.

    def first(self, now: int) -> int:
        """The deadline of a new job."""
        raise NotImplementedError

    def resume(self, now: int, name: str) -> int:
        """The deadline of a job that resumes."""
        raise NotImplementedError

    def begin(self, deadline: int, now: int) -> tuple[int, int]:
        """A run starts. Returns when it was due, and how many slots it passes over."""
        raise NotImplementedError

    def missed(self, now: int) -> int:
        """How many slots will be skipped if the run in progress ends now."""
        raise NotImplementedError

    def after(self, now: int) -> int:
        """The next slot, past those that `missed` counts, if the run in progress ends now."""
        raise NotImplementedError

    def rearm(self, now: int, name: str) -> int:
        """The run has ended. Returns the deadline for the slot that `after` gives."""
        raise NotImplementedError

    def stepped_back(self, deadline: int, now: int, name: str) -> int:
        """The deadline of a waiting job, now that the wall clock has stepped back."""
        raise NotImplementedError

    def time_of(self, deadline: int) -> datetime:
        """A deadline, in the job's zone."""
        raise NotImplementedError

    def settle(self, job: Any, outcome: ClaimOutcome) -> BaseException | None:
        """The error, if any, that a claimed run ends with. A `ClaimOutcome` means it was no run."""
        return outcome


class SlotCall:
    """Stands in for a cron job's callable in its scheduled runs. An extra run has no slot."""

    fn: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError
