"""The rules for a cron job's slots: which one a process offers, and when. They are pure."""

from random import Random
from typing import NamedTuple

from tickwell._stored.job import Job, Owed
from tickwell._stored.row import FOREVER
from tickwell._stored.schedule import Schedule

GRACE = 5_000_000  #: added to `catch_up`, so that a slot that is taken on time is never too late
_ABANDONED = 60_000_000  #: a slot of another schedule that is this late has nobody to offer it


class Offer(NamedTuple):
    """One process's idea of a job's schedule, which may differ from the row's."""

    schedule: Schedule
    since: int = FOREVER  #: when the process began to offer it
    skip_until: int = 0  #: the process was paused until then, or saw a slot taken for then
    jitter: int = 0
    catch_up: int | None = None

    def floor(self, job: Job) -> int:
        """The process offers the slots after this time."""
        since = self.since
        for text, began in filter(None, [(job.schedule, job.since), job.offered]):
            if text == self.schedule.text:
                since = min(since, began)
        return max(job.passed, self.skip_until, since)

    def first_slot(self, job: Job) -> int | None:
        return self.schedule.next_slot(self.floor(job))

    def deadline(self, job: Job, slot: int) -> int:
        """The slot plus its jitter. A fleet draws alike, or its earliest draw would always win."""
        if not self.jitter:
            return slot
        most = min(self.jitter, self.schedule.gap_after(slot) - 1)
        return slot + Random(f"{job.since} {slot} {job.name!a}").randint(0, most)

    def due_slot(self, job: Job, now: int) -> int | None:
        """The slot to run now, which stands for all that have passed."""
        first = self.first_slot(job)
        if first is None or (late := now - self.deadline(job, first)) < 0:
            return None
        if late < self.schedule.gap_after(first):  # The lateness that jitter added misses nothing.
            return first
        return self.schedule.latest_slot(first, now) or first

    def too_late(self, slot: int, now: int) -> bool:
        return self.catch_up is not None and now > slot + self.jitter + self.catch_up + GRACE


def new_job(job: Job, offer: Offer) -> Job:
    """`job`, which is new to the store, with its first schedule."""
    since = offer.since if offer.catch_up is None else offer.since - offer.catch_up - 1
    return with_schedule(job._replace(passed=offer.skip_until), offer.schedule, max(since, 0))


def adopt(job: Job, offer: Offer) -> Job:
    """Give a schedule to a job from format 1, which recorded only a slot."""
    belongs = offer.schedule.next_slot(job.passed - 1) == job.passed
    return with_schedule(job, offer.schedule, job.passed if belongs else offer.since)


def with_schedule(job: Job, schedule: Schedule, since: int) -> Job:
    next_slot = schedule.next_slot(max(since, job.passed))
    return job._replace(
        schedule=schedule.text, cron=schedule.spec, since=since, next_slot=next_slot
    )


def pass_slot(job: Job, offer: Offer, slot: int) -> Job:
    """Nobody may take `slot`, or an earlier one, from now on. The row gets the offer's schedule."""
    since = job.since if job.schedule == offer.schedule.text else offer.since
    return with_schedule(job._replace(passed=slot, offered=None), offer.schedule, since)


def owe_slot(job: Job, offer: Offer, slot: int) -> Job:
    run = Owed(slot, slot, perishable=True)
    return pass_slot(job, offer, slot)._replace(taken=slot, ok=None, owed=run)


def owe_latest_slot(job: Job, run: Owed, offer: Offer, now: int) -> Job:
    """Settle which slot a `run_now` is for. If that one was still to run, this is its run."""
    slot = offer.schedule.latest_slot(0, now)
    if slot is not None and slot > job.passed:
        job = owe_slot(job, offer, slot)
    return job._replace(owed=run._replace(slot=slot))


def abandoned_at(job: Job, offer: Offer) -> int:
    """From then on, the row's `next_slot` can be taken to be one that nobody else offers."""
    patience = 0 if job.schedule == offer.schedule.text else _ABANDONED
    return 0 if job.next_slot is None else job.next_slot + patience


def annotate(job: Job, offer: Offer, now: int) -> Job:
    """What a process notes in a row that has no slot due. It changes no process's slots."""
    return _correct_next_slot(_note_offer(job, offer), offer, now)


def _note_offer(job: Job, offer: Offer) -> Job:
    """A new schedule is the row's only from its first slot, which must survive a restart too."""
    text, noted = offer.schedule.text, job.offered
    if text == job.schedule or (noted and (noted[0] == text or noted[1] >= offer.since)):
        return job
    return job._replace(offered=(text, offer.since))


def _correct_next_slot(job: Job, offer: Offer, now: int) -> Job:
    """Keep a job from looking overdue, or done, for want of a slot that nobody offers.

    `next_slot` is for operators and scans, and no rule depends on it.
    """
    if now < abandoned_at(job, offer):
        return job
    slot = offer.first_slot(job)
    return job._replace(next_slot=slot) if slot is None or slot > now else job
