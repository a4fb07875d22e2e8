"""One claimed cron job, as this process knows it. The poller writes it, and any thread may read."""

from collections import deque
from collections.abc import Callable, Sequence

from tickwell._stored import notices, rules, slots
from tickwell._stored.backoff import Backoff
from tickwell._stored.clock import Instant, Timekeeper
from tickwell._stored.held import HeldTry
from tickwell._stored.job import Job, Owed, UnreadableRowError, to_job
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import CLAIMED, FOREVER, Row
from tickwell._stored.rules import Outage, Terms
from tickwell._stored.slots import Offer
from tickwell._util.errors import log, quote

_FIRST_TRY = Owed(None, 0)
_EXTRA_RUN_WAIT = 250_000  # How often a `run_now()` asks whether the lease is free.


class ClaimedJob:
    def __init__(
        self,
        name: str,
        offer: Offer,
        terms: Terms,
        launcher: Launcher,
        clock: Timekeeper,
        wants_extra: Callable[[], bool],
        on_last_slot: Callable[[], None],
    ) -> None:
        self.id = (name, CLAIMED)
        self.offer = offer
        self.launcher = launcher
        self.row: Row | None = None
        self.job: Job | None = None  # None if there is no row, or it cannot be read.
        self.backoff = Backoff()
        self.ran_extra_last = False
        self.wake = FOREVER
        self._terms = terms
        self._clock = clock
        self._wants_extra = wants_extra
        self._extra = _FIRST_TRY
        self._on_last_slot = on_last_slot
        self._scheduled = clock.instant().monotonic
        self._seen_at: int | None = None  # When the row was last known to be whole.
        self._counted = (FOREVER, 0)  # Up to that time, so many slots were run by others or missed.
        self._started_here: deque[int] = deque(maxlen=2)
        self._most_skipped = 0  # It is kept, so that the count never falls.
        self._warned = False

    @property
    def terms(self) -> Terms:
        return self._terms._replace(offer=self.offer)

    @property
    def extra(self) -> Owed | None:
        """The next try of what `run_now()` has asked for."""
        if not self._wants_extra():
            self._extra = _FIRST_TRY
            return None
        return self._extra

    def see(self, row: Row | None, now: int) -> None:
        """`row` is what the store held a moment ago."""
        if self.offer.since == FOREVER:  # Only now can the call be placed on the store's clock.
            since = now - (self._clock.instant().monotonic - self._scheduled)
            self.offer, self._counted = self.offer._replace(since=since), (since, 0)
        elif now < self.offer.since:  # That clock has stepped back.
            self.offer = self.offer._replace(since=now)
        if row is None or self.row is None or row.version != self.row.version:
            self.row, self.job = row, self._read(row)
        if (job := self.job) is not None:
            self._seen_at = now
            self._note_passed(max(job.passed, now) if job.paused else job.passed)
            self._warn_of_disagreement(job)

    def _read(self, row: Row | None) -> Job | None:
        try:
            return None if row is None else to_job(row)
        except UnreadableRowError as error:
            advice = f"it does not run until you clear it with store.cancel({quote(self.id[0])})"
            self.launcher.report(
                UnreadableRowError(f"{notices.job_label(self.id)}: {error}; {advice}")
            )
            return None

    def _note_passed(self, passed: int) -> None:
        # If the store forgets the row, we still repeat no slot that we have seen taken.
        if passed > self.offer.skip_until:
            self.offer = self.offer._replace(skip_until=passed)
        until, skipped = self._counted
        if passed > until and not self.launcher.is_paused():
            ours = sum(until < slot <= passed for slot in self._started_here)
            count = self.offer.schedule.count_slots(until, passed)
            self._counted = (passed, skipped + max(count - ours, 0))

    def _warn_of_disagreement(self, job: Job) -> None:
        ours = self.offer.schedule.text
        if job.schedule not in (None, ours) and not self._warned:
            self._warned = True
            log.warning(
                "%s has the schedule %s here, and %s in the store: each process offers its own "
                "slots, and the store follows whichever takes one",
                notices.job_label(self.id),
                quote(ours),
                quote(job.schedule),
            )

    def first_job(self) -> Job | None:
        """What to store, if the row is missing or has no schedule yet."""
        if self.row is None:
            offer = self.offer
            if self._seen_at is not None:  # It was cancelled or evicted, at some time since then.
                offer = offer._replace(since=self._seen_at, catch_up=None)
                self.offer = self.offer._replace(since=self._seen_at)
            return slots.new_job(Job(*self.id), offer)
        if self.job is not None and self.job.schedule is None and not self.job.cancelled:
            return slots.adopt(self.job, self.offer)
        return None

    def next_look(self, now: int, outages: Sequence[Outage]) -> int:
        """When there may be something to do, or to find out. Ends the job if there never will."""
        job, offer = self.job, self.offer
        slot = offer.schedule.next_slot(now)
        soonest = FOREVER if slot is None else slot
        if job is None:
            return soonest
        extra = FOREVER if (run := self.extra) is None else run.at
        if job.lease is not None:
            lapses = rules.lapses_at(job.lease, self._terms, outages)
            soonest = min(soonest, max(extra, now + _EXTRA_RUN_WAIT))
            return soonest if self.launcher.is_paused() and not run else min(soonest, lapses)
        if self.launcher.is_paused():
            return extra
        if not job.held_back:
            soonest = self._next_start(job, now)
        if soonest == extra == FOREVER:
            self._on_last_slot()
        return min(soonest, extra)

    def _next_start(self, job: Job, now: int) -> int:
        if job.owed is not None:
            return job.owed.at
        if slots.annotate(job, self.offer, now) != job:
            return now
        slot = self.offer.first_slot(job)
        if slot is None:
            return FOREVER
        abandoned = slots.abandoned_at(job, self.offer)
        return abandoned if now < abandoned < slot else self.offer.deadline(job, slot)

    def resume(self, resumed: Instant) -> None:
        """Slots that passed while this process was paused are neither run nor counted."""
        now = self._clock.earliest() - (self._clock.instant().monotonic - resumed.monotonic)
        self.offer = self.offer._replace(skip_until=max(self.offer.skip_until, now))
        if self._counted[0] != FOREVER:
            self._counted = (max(now, self._counted[0]), self._counted[1])

    def note_started(self, held: HeldTry) -> None:
        self.ran_extra_last = held.extra
        if (slot := held.run.slot) is not None and slot not in self._started_here:
            self._started_here.append(slot)
            self._note_passed(slot)

    def note_returned(self, held: HeldTry, now: int) -> None:
        self.backoff.note(held, now)
        ending, run = held.ending, held.run
        if held.extra and ending is not None and ending.kind not in ("unstarted", "undone"):
            self._extra = rules.next_try(run, ending) if ending.kind == "try later" else _FIRST_TRY

    def skipped(self) -> int:
        """The latest slot that nobody has taken may yet run here, so it does not count."""
        until, skipped = self._counted
        if self.launcher.is_open() and not self.launcher.is_paused():
            skipped += max(self.offer.schedule.count_slots(until, self._clock.earliest()) - 1, 0)
        self._most_skipped = max(self._most_skipped, skipped)
        return self._most_skipped

    def next_deadline(self) -> int | None:
        """When this process next offers a slot."""
        job, offer, now = self.job, self.offer, self._clock.earliest()
        slot = offer.schedule.next_slot(now)
        if job is None:
            return slot
        coming = (offer.deadline(job, s) for s in (offer.first_slot(job), slot) if s is not None)
        return next((deadline for deadline in coming if deadline > now), None)
