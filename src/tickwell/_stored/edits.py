"""What anybody may do to a row, without the job's code. Each edit is pure, and knows no store.

An edit gets None if there is no such job. It returns None to delete the row, and what it was
given to leave it alone.
"""

from tickwell._stored import slots
from tickwell._stored.job import Job, Owed
from tickwell._stored.row import CLAIMED
from tickwell._stored.rules import later
from tickwell._stored.schedule import Schedule, from_spec


def replace(old: Job | None, new: Job) -> Job:
    """`new` has the time, the arguments and no tries. A run in progress is the old job's last."""
    if old is None:
        return new
    lease = old.lease and old.lease._replace(last=True)
    if old.cancelled:
        return new._replace(lease=lease)
    return new._replace(
        lease=lease,
        paused=old.paused,
        history=old.history,
        passed=old.passed,
        taken=old.taken,
        ok=old.ok,
    )


def schedule_cron(old: Job | None, new: Job, schedule: Schedule, keep: int, now: int) -> Job:
    if old is None or old.cancelled:
        job = slots.new_job(replace(old, new), slots.Offer(schedule, now, catch_up=new.catch_up))
    elif old.schedule == schedule.text and old.cron is not None and old.state != "done":
        # It keeps its place, and so does a run that has begun, or a restart would lose that.
        kept = old._replace(args=new.args, catch_up=new.catch_up, failed=False)
        job = slots.with_schedule(kept, schedule, old.since)
    else:
        job = slots.with_schedule(replace(old, new), schedule, now)
    return job._replace(delete_at=later(now, keep) if job.state == "done" else None)


def cancel(job: Job | None, now: int) -> Job | None:
    if job is None or job.lease is None or job.lease.expires <= now:
        return None
    lease = job.lease._replace(last=True, stop=True)
    return Job(job.name, job.key, passed=job.passed, lease=lease, cancelled=True)


def would_start(job: Job | None, now: int) -> bool:
    """Whether a start is to come, which `cancel` would prevent."""
    if job is None or job.cancelled:
        return False
    lapsed = job.lease is not None and job.lease.expires <= now and not job.lease.last
    return lapsed or job.next_run is not None


def pause(job: Job | None, now: int) -> Job | None:
    if job is None or job.cancelled or job.state in ("done", "failed"):
        return job
    if job.paused:
        return job
    # It holds back what an earlier `run_now` asked for, too.
    owed = job.owed and job.owed._replace(asked=False)
    lease = job.lease and job.lease._replace(run=job.lease.run._replace(asked=False))
    return job._replace(paused=True, owed=owed, lease=lease)


def resume(job: Job | None, now: int) -> Job | None:
    if job is None or not job.paused:
        return job
    if job.next_slot is None and job.key != CLAIMED:
        return job._replace(paused=False)
    passed = max(job.passed, now)
    # Without a spec, the processes that schedule the job are called to work the slot out.
    next_slot = now if job.cron is None else from_spec(job.cron).next_slot(passed)
    return job._replace(paused=False, passed=passed, next_slot=next_slot)


def run_now(job: Job | None, now: int) -> Job | None:
    if job is None or job.cancelled:
        return job
    if job.cron is not None or job.key == CLAIMED:
        slot = None if job.owed is None else job.owed.slot
        return job._replace(owed=Owed(slot, now, asked=True), failed=False, delete_at=None)
    if job.state in ("waiting", "failed"):
        return job._replace(owed=Owed(now, now), failed=False, paused=False)
    return job
