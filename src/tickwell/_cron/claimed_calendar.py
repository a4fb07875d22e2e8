"""A cron job's way through slots that other processes compete for.

Between two slots, the job may come back to the store: to try a failed claim again, or to see
whether a lease has lapsed. Such a visit is an ordinary deadline of the job, so it holds no thread,
and cancelling, pausing and shutdown apply to it. It counts as a run only if it wins the slot.

The run or visit in progress owns all the state here.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import datetime
from typing import Any

from tickwell._cron.cadence import CronCalendar
from tickwell._cron.store import Unfinished, new_token
from tickwell._cron.ticket import ClaimFailed, FinishFailed, Ticket
from tickwell._jobs.cadence import Calendar
from tickwell._util.durations import SECOND, to_wall_ns
from tickwell._util.errors import ClaimOutcome, SlotTaken, log, quote
from tickwell._util.states import ASAP, NEVER

_SHORTEST_WAIT_NS = SECOND // 20
_FIRST_BACKOFF_NS = SECOND // 4
_LONGEST_BACKOFF_NS = 30 * SECOND


class ClaimedCalendar(Calendar):
    def __init__(
        self,
        slots: CronCalendar,
        wall_ns: Callable[[], int],
        store: Any,
        name: str,
        catch_up_ns: int,
        lease_ns: int | None,
    ) -> None:
        self.text, self.slot, self.deadline = slots.text, None, NEVER
        self.store = store
        self.name = name
        self._slots = slots
        self._wall_ns = wall_ns
        self._catch_up_ns = catch_up_ns
        self._lease_ns = lease_ns
        self._claimant = new_token()
        self._slot_ns = self._logged = ASAP  # The second is the latest slot logged as abandoned.
        self._following = NEVER  # The slot after the present one.
        self._visit_at = NEVER
        self._wanted = False  # Whether the present slot is still to be claimed.
        self._counted = True  # Whether it is in `runs` or `skipped` already.
        self._leased = False  # Whether the run in progress took a lease.
        self._unused: tuple[str, ...] = ()
        self._backoff_ns = _FIRST_BACKOFF_NS

    def first(self, now: int) -> int:
        deadline = self._slots.first(now)
        self._following = self._slots.after(now)
        if self._lease_ns is None or not now < self._following < NEVER:
            return deadline
        self._visit_at = now  # An abandoned run that is too old to catch up on has to be logged.
        return now

    def resume(self, now: int, name: str) -> int:
        return self._slots.resume(now, name)

    def begin(self, deadline: int, now: int) -> tuple[int, int]:
        is_visit, self._visit_at, self._leased = deadline == self._visit_at, NEVER, False
        if is_visit:
            due, passed = deadline, 0
            self._wanted = self._wanted and self._is_recent()
        else:
            due, passed = self._slots.begin(deadline, now)
            self.slot = self._slots.slot
            assert self.slot is not None
            self._slot_ns = to_wall_ns(self.slot, "slot")
            self._following = self._slots.cron.next_slot(self._slot_ns)
            self._wanted, self._counted, self._unused = True, False, ()
            self._backoff_ns = _FIRST_BACKOFF_NS
        self.deadline = deadline
        return due, passed

    def missed(self, now: int) -> int:
        if self._held_over_a_slot(now):
            return self._slots.cron.count_slots(self._slot_ns, now - 1)
        return self._slots.missed(now)

    def after(self, now: int) -> int:
        if self._held_over_a_slot(now):
            return self._slots.cron.next_slot(now - 1)
        return self._slots.after(now)

    def rearm(self, now: int, name: str) -> int:
        if max(now, self._visit_at) < self._following:
            return self._visit_at
        self._visit_at = NEVER
        if self._held_over_a_slot(now):
            return self._slots.resume(now - 1, name)
        if self.slot is None and now < self._following:  # The clock may have been corrected since.
            return self._slots.resume(now, name)
        return self._slots.rearm(now, name)

    def stepped_back(self, deadline: int, now: int, name: str) -> int:
        if deadline != self._visit_at:
            return self._slots.stepped_back(deadline, now, name)
        self._visit_at = min(deadline, now)
        return self._visit_at

    def time_of(self, deadline: int) -> datetime:
        is_visit = deadline == self._visit_at and self._following != NEVER
        return self._slots.time_of(self._following if is_visit else deadline)

    def _held_over_a_slot(self, now: int) -> bool:
        """The slots that come during a lease are skipped everywhere, by its holder too."""
        return self._leased and self._following < now

    # What the run in progress asks and tells.

    def new_ticket(self) -> Ticket | None:
        """None if there is nothing to claim."""
        if self.slot is None or not self._wanted:
            return None
        claimant = f"{self._claimant}-{os.getpid()}-"  # A forked child inherits the first part.
        redo = None if self._lease_ns is None else self._is_recent
        return Ticket(
            self.store, self.name, self.slot, claimant, self._unused, self._lease_ns, redo
        )

    def note_won(self) -> None:
        self._counted, self._unused = True, ()
        self._leased = self._lease_ns is not None

    def note_unfinished(self, run: Unfinished) -> None:
        """Come back when its lease may have lapsed. If it has, the run is past repeating."""
        if run.remaining_ns:
            self._wanted = run.slot_ns == self._slot_ns and self._is_recent()
            if self._wanted:
                self._visit_in(run.remaining_ns)
            elif self._following != NEVER:
                self._visit_in(max(run.remaining_ns, self._next_backoff()))
        elif self._time_left(run.slot_ns) < 0 and run.slot_ns != self._logged:
            self._logged = run.slot_ns
            log.warning(
                "job %s did not finish its run for %s, whose lease has lapsed. It is too old to be "
                "run again: that needs it to be the latest slot, and no older than catch_up=%g",
                quote(self.name),
                self._slots.time_of(run.slot_ns),
                self._catch_up_ns / 1e9,
            )

    def note_abandoned(self) -> None:
        """This process may be the only one left to run the slot again."""
        self._visit_in(0)

    def settle(self, job: Any, outcome: ClaimOutcome) -> BaseException | None:
        if isinstance(outcome, SlotTaken):
            counted, self._counted = self._counted, True
            return ClaimOutcome() if counted else outcome
        error: BaseException = _unpacked(outcome, outcome.args[0])
        if isinstance(outcome, FinishFailed):
            report(job, error)
            return None if outcome.args[1] is None else _unpacked(outcome, outcome.args[1])
        assert isinstance(outcome, ClaimFailed)
        self._unused += (outcome.args[1],)
        time_left = self._time_left(self._slot_ns)
        if time_left >= _FIRST_BACKOFF_NS:  # The waits shorten again, so that none of it is wasted.
            self._visit_in(min(self._next_backoff(), time_left // 2))
        elif not self._counted:
            return error
        report(job, error)
        return ClaimOutcome()

    def _is_recent(self) -> bool:
        return self._time_left(self._slot_ns) >= 0

    def _time_left(self, slot_ns: int) -> int:
        """For how long a slot stays the latest, and no older than `catch_up`. Below 0 if not."""
        if not self._catch_up_ns:
            return -1
        last_chance = min(slot_ns + self._catch_up_ns, self._slots.cron.next_slot(slot_ns) - 1)
        return last_chance - self._wall_ns()

    def _visit_in(self, wait_ns: int) -> None:
        self._visit_at = min(self._wall_ns() + max(wait_ns, _SHORTEST_WAIT_NS), NEVER)

    def _next_backoff(self) -> int:
        wait_ns = self._backoff_ns
        self._backoff_ns = min(2 * wait_ns, _LONGEST_BACKOFF_NS)
        return wait_ns


def report(job: Any, error: BaseException) -> None:
    """Tell the error handler of a store's error, which is not the outcome of a run."""
    loop = job._owner.loop
    loop.reporter.report_error(job._describe(job._started, loop.now(), error), job)


def _unpacked(outcome: ClaimOutcome, error: BaseException) -> BaseException:
    if error.__traceback__ is None:  # A process pool sends the traceback as the outer one's cause.
        error.__cause__ = outcome.__cause__
    return error
