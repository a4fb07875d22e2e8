"""A job as its operators see it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tickwell._stored.arguments import decode
from tickwell._stored.job import PastTry, UnreadableRowError, to_job
from tickwell._stored.row import Row, State
from tickwell._util.durations import to_datetime


@dataclass(frozen=True, slots=True)
class StoredTry:
    """One try in a `StoredJob`'s history. Times are in UTC."""

    slot: datetime | None  #: the time that its run was planned for
    started: datetime
    finished: datetime  #: for a process that died, when that was found
    holder: str  #: the process, as `host:pid`
    attempt: int
    error: str | None  #: a traceback of bounded length, or None if it succeeded


@dataclass(frozen=True, slots=True)
class StoredJob:
    """A job in a store, at the moment when it was read. Times are in UTC."""

    __module__ = "tickwell.claims"

    name: str
    key: str | None  #: None for a job that `schedule_cron(claims=...)` made
    state: State
    due: datetime | None  #: when its next try is due, or None if none is to come
    schedule: str | None  #: a cron job's expression and zone
    args: tuple[Any, ...]
    attempt: int  #: of the try in progress, else of the next one, else of the last
    holder: str | None  #: `host:pid`, while it is running
    history: tuple[StoredTry, ...]  #: its last ten tries, oldest first


def view(row: Row) -> StoredJob | None:
    """None if the job is cancelled, and its row stays only until a run ends."""
    try:
        job = to_job(row)
    except UnreadableRowError as error:
        return _unreadable(row, error)
    if job.cancelled:
        return None
    try:
        args = decode(job.args)
    except UnreadableRowError:
        args = ()  # The job fails when it is due, and its history then says why.
    run = job.owed if job.lease is None else job.lease.run
    over = job.history and job.next_run is None
    return StoredJob(
        job.name,
        job.key or None,
        job.state,
        None if job.next_run is None else moment(job.next_run),
        job.schedule,
        args,
        run.attempt if run else job.history[-1].attempt if over else 1,
        job.lease.holder if job.lease else None,
        tuple(map(_view_try, job.history)),
    )


def _unreadable(row: Row, error: UnreadableRowError) -> StoredJob:
    found = row.finished if isinstance(row.finished, int) else 0
    history = (_view_try(PastTry(None, found, found, "unknown", 1, str(error))),)
    return StoredJob(row.name, row.key or None, "failed", None, row.schedule, (), 1, None, history)


def _view_try(ended: PastTry) -> StoredTry:
    slot = None if ended.slot is None else moment(ended.slot)
    return StoredTry(slot, moment(ended.started), moment(ended.finished), *ended[3:])


def moment(microseconds: int) -> datetime:
    return to_datetime(microseconds * 1000)
