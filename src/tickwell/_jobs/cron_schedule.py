"""A cron job's way through its slots.

A deadline is a slot plus its jitter. Only `begin` moves the job on, and one run begins at a time.
The other methods may be called from any thread, and their caller may then lose its swap.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from tickwell._cron.cron import Cron
from tickwell._jobs.jitter import draw
from tickwell._util.errors import log
from tickwell._util.states import ASAP, NEVER

if TYPE_CHECKING:
    from random import Random


class CronSchedule:
    """All instants are on the wall clock, and NEVER means that no slot is left."""

    def __init__(self, cron: Cron, jitter_ns: int, random: Random | None) -> None:
        self._jitter_ns = jitter_ns
        self.cron = cron
        self.text = self.cron.text
        self.slot: datetime | None = None  # That of the latest scheduled run to begin.
        self.deadline = NEVER  # The one that `begin` was given for that run.
        self._random = random
        self._ran = ASAP  # The slot of the latest run, which a step back must not bring again.
        self._following = NEVER  # The slot after that one.
        self._most_missed = (NEVER, 0)  # A value of `_following`, and a count from there.
        self._jittered = (NEVER, NEVER)  # The latest deadline that we drew, and its slot.
        self._warned_after = ASAP

    def first(self, now: int) -> int:
        self._following = self.cron.next_slot(now)
        return self._add_jitter(self._following)

    def resume(self, now: int, name: str) -> int:
        return self._add_jitter(self._coming(now, name))

    def begin(self, deadline: int, now: int) -> tuple[int, int]:
        """A run starts. Returns when it was due, and how many slots it passes over."""
        cron = self.cron
        slot = self._slot_of(deadline) if self._jitter_ns else deadline
        due, passed, following = deadline, 0, cron.next_slot(slot)
        if now - deadline >= following - slot:  # The lateness that jitter added misses nothing.
            passed = cron.count_slots(slot, now)
            due = slot = cron.latest_slot(slot, now) or slot
            following = cron.next_slot(slot)
        self._ran, self._following, self.slot = slot, following, cron.to_datetime(slot)
        self.deadline = deadline
        return due, passed

    def missed(self, now: int) -> int:
        """How many slots will be skipped if the run in progress ends now."""
        following = self._following
        counted_from, most = self._most_missed
        if counted_from != following:
            most = 0
        if now > following:  # The count is kept, so that it does not fall if the clock steps back.
            most = max(most, self.cron.count_slots(following, now))
            self._most_missed = (following, most)
        return most

    def after(self, now: int) -> int:
        """The next slot, past those that `missed` counts, if the run in progress ends now."""
        following = self._following
        return (now > following and self.cron.latest_slot(following, now)) or following

    def rearm(self, now: int, name: str) -> int:
        slot = self._coming(now, name) if now < self._ran else self.after(now)
        return self._add_jitter(slot) if self._jitter_ns else slot

    def stepped_back(self, deadline: int, now: int, name: str) -> int:
        aimed = self._slot_of(deadline) if self._jitter_ns else deadline
        slot = self._coming(now, name)
        return self._add_jitter(slot) if slot < aimed else deadline  # An overdue slot still runs.

    def time_of(self, deadline: int) -> datetime:
        return self.cron.to_datetime(deadline)

    def _coming(self, now: int, name: str) -> int:
        """The first slot that is later than both `now` and the latest run's."""
        ran = self._ran
        slot = self.cron.next_slot(max(now, ran))
        if now < ran != self._warned_after and slot != NEVER:
            self._warned_after = ran
            log.warning(
                "the wall clock has stepped back to %s, and %s has already run for %s: "
                "it is silent until %s",
                self.time_of(now).isoformat(" ", "seconds"),
                name,
                self.time_of(ran),
                self.time_of(slot),
            )
        return slot

    def _add_jitter(self, slot: int) -> int:
        if not self._jitter_ns or slot == NEVER:
            return slot
        deadline = slot + draw(self._random, min(self._jitter_ns, self.cron.gap_after(slot) - 1))
        self._jittered = (deadline, slot)
        return deadline

    def _slot_of(self, deadline: int) -> int:
        drawn, slot = self._jittered
        if drawn == deadline:
            return slot
        return self.cron.latest_slot(deadline - self._jitter_ns - 1, deadline) or deadline
