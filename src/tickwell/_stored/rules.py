"""What a process that runs a job may do to its row. Each rule is pure, and knows no store.

    waiting --take--> running --succeed, fail--> waiting for a slot, done or failed
       ^                 |
       +-----------------+ try later, give back, or a lapse

A rule that returns None has the row deleted.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tickwell._stored import slots
from tickwell._stored.job import DIED, HISTORY, Job, Lease, Owed, PastTry
from tickwell._stored.row import CLAIMED, FOREVER
from tickwell._stored.slots import Offer

Kind = Literal[
    "succeeded",
    "stopped repeating",
    "failed",
    "try later",
    "interrupted",  # It had started, and was cancelled, or raised after it was asked to stop.
    "unstarted",  # It was refused, or its process stopped first.
    "undone",  # No worker came to it in time, so it is as if it had not been taken.
]

_FREE_GIVE_BACKS = 9


class Terms(NamedTuple):
    """The options of a job, which are in a process's code and not in the row."""

    lease: int
    reruns: int
    keep: int | None = None  #: how long a job stays once it is done; None is for ever
    offer: Offer | None = None  #: None for a one-shot


class Ending(NamedTuple):
    """How a try ended."""

    kind: Kind
    at: int
    error: str | None = None
    wait: int = 0  #: before the next try


class Outage(NamedTuple):
    """From a store's last answer to this process, until its next."""

    start: int
    end: int
    most_grace: int = FOREVER


class Settled(NamedTuple):
    """A job as it stands at some time, and what whoever stores that must report."""

    job: Job | None
    lapsed: Lease | None = None
    dropped: int | None = None  #: a slot that was too late


def later(now: int, duration: int) -> int:
    return min(now + duration, FOREVER)


def lapses_at(lease: Lease, terms: Terms, outages: Sequence[Outage]) -> int:
    """After an outage its holder has a third of a lease in which to get the store back too.

    A brief one that began after the expiry earns it nothing, or a flaky store would for ever.
    """
    grace = terms.lease // 3
    earned = (o for o in outages if o.start <= lease.expires or o.end - o.start >= grace)
    return max([lease.expires, *(later(o.end, min(grace, o.most_grace)) for o in earned)])


def settle(job: Job, terms: Terms, now: int, outages: Sequence[Outage]) -> Settled:
    """Do all that the passing of time asks for. If the job is then `ready`, take it at once."""
    lapsed = job.lease
    if lapsed is not None:
        if now < lapses_at(lapsed, terms, outages):
            return Settled(job)
        released = _lapse(job, lapsed, terms, now)
        if released is None:
            return Settled(None, lapsed)
        job = released
    if job.next_run is None and job.delete_at is not None and job.delete_at <= now:
        return Settled(None, lapsed)
    dropped = None
    if terms.offer is not None and not job.held_back and not job.failed:
        job, dropped = _choose_slot(job, terms.offer, now)
    return Settled(_rest(job, terms, now), lapsed, dropped)


def _choose_slot(job: Job, offer: Offer, now: int) -> tuple[Job, int | None]:
    run = job.owed
    if run is not None and run.asked and run.slot is None:
        return slots.owe_latest_slot(job, run, offer, now), None
    if run is not None and not run.perishable:
        return job, None
    if not job.paused and (slot := offer.due_slot(job, now)) is not None:
        if offer.too_late(slot, now):
            return slots.pass_slot(_abandon(job), offer, slot), slot
        return slots.owe_slot(job, offer, slot), None
    if run is not None and not run.asked and offer.too_late(run.slot or 0, now):
        return _abandon(job), run.slot
    return slots.annotate(job, offer, now), None


def _abandon(job: Job) -> Job:
    return job if job.owed is None else _judge(job, job.owed, False)._replace(owed=None)


def ready(job: Job, now: int) -> Owed | None:
    """The run that may start now."""
    run = job.owed
    free = job.lease is None and not job.held_back and not job.failed
    return run if free and run is not None and run.at <= now else None


def new_lease(
    job: Job, extra: Owed | None, terms: Terms, now: int, token: int, holder: str
) -> Lease:
    """For the run that is `ready`, or else for an `extra` one, which nobody will repeat."""
    run = extra or job.owed
    assert run is not None
    return Lease(token, holder, now, later(now, terms.lease), run, last=extra is not None)


def take(job: Job, lease: Lease) -> Job:
    return job._replace(lease=lease, owed=job.owed if lease.last else None)


def renew(job: Job, lease: Lease, terms: Terms, now: int) -> Job:
    return job._replace(lease=lease._replace(expires=later(now, terms.lease)))


def finish(job: Job, lease: Lease, terms: Terms, ending: Ending) -> Job | None:
    run, kind, now = lease.run, ending.kind, ending.at
    if kind == "interrupted" and not may_give_back(run, terms):
        kind = "failed"
    again = None
    if kind == "undone":
        again = run
    elif kind == "unstarted":
        again = run._replace(perishable=False)
    elif kind == "interrupted":
        used = run.give_backs >= _FREE_GIVE_BACKS
        again = run._replace(give_backs=run.give_backs + 1, reruns=run.reruns + used)
        again = again._replace(perishable=False)
    else:
        job = _record(job, lease, now, ending.error)
    if kind == "try later":
        again = next_try(run, ending)
    if kind == "stopped repeating" and job.key != CLAIMED and not lease.last:
        job = job._replace(cron=None, next_slot=None, owed=None)
    released = _release(job, lease, again, kind in ("succeeded", "stopped repeating"))
    return released and _rest(released, terms, now)


def next_try(run: Owed, failure: Ending) -> Owed:
    at = later(failure.at, failure.wait)
    return Owed(run.slot, at, run.attempt + 1, run.failures + 1, run.reruns, asked=run.asked)


def may_give_back(run: Owed, terms: Terms) -> bool:
    """Whether a try that had started, and was interrupted, may be made again."""
    return run.reruns < terms.reruns or (terms.reruns > 0 and run.give_backs < _FREE_GIVE_BACKS)


def will_rerun(lease: Lease, terms: Terms) -> bool:
    return not lease.last and lease.run.reruns < terms.reruns


def _lapse(job: Job, lease: Lease, terms: Terms, now: int) -> Job | None:
    run, again = lease.run, None
    if will_rerun(lease, terms):
        again = run._replace(
            attempt=run.attempt + 1, reruns=run.reruns + 1, give_backs=0, perishable=True
        )
    return _release(_record(job, lease, now, DIED), lease, again, False)


def _record(job: Job, lease: Lease, now: int, error: str | None) -> Job:
    run = lease.run
    ended = PastTry(run.slot, lease.started, now, lease.holder, run.attempt, error)
    return job._replace(history=(*job.history[1 - HISTORY :], ended))


def _release(job: Job, lease: Lease, again: Owed | None, ok: bool) -> Job | None:
    """End the lease. The run goes on as `again`, or is over."""
    if job.cancelled:
        return None
    if again is not None and not lease.last:
        if job.owed is not None:  # A `run_now` came meanwhile, and this run's next try serves it.
            again = again._replace(at=min(again.at, job.owed.at), asked=True)
        return job._replace(lease=None, owed=again)
    failed = not ok and job.schedule is None and job.key != CLAIMED and job.owed is None
    return _judge(job, lease.run, ok)._replace(lease=None, failed=failed)


def _judge(job: Job, run: Owed, ok: bool) -> Job:
    return job._replace(ok=ok) if run.slot is not None and run.slot == job.taken else job


def _rest(job: Job, terms: Terms, now: int) -> Job:
    """A task that has nothing left to do is deleted in time, unless it has failed."""
    if terms.keep is None or job.next_run is not None or job.delete_at is not None:
        return job
    return job._replace(paused=False, delete_at=None if job.failed else later(now, terms.keep))


def fail_unrun(job: Job, now: int, holder: str, error: str) -> Job:
    """For a job whose arguments or schedule cannot be read."""
    lease = Lease(0, holder, now, now, job.owed or Owed(None, now))
    return _record(job, lease, now, error)._replace(failed=True, lease=None, owed=None)
