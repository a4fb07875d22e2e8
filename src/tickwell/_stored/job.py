"""A row as the rules see it, and the way from one to the other."""

import json
import os
from typing import Any, NamedTuple

from tickwell._stored.row import Outcome, Row, RowId, State, Swap

HISTORY = 10
DIED = "its process died, or lost the store for a whole lease"


class Try(NamedTuple):
    """A try that has ended."""

    slot: int | None
    started: int
    finished: int
    holder: str
    attempt: int
    error: str | None


class Owed(NamedTuple):
    """A run that has been asked for or begun, and is not over."""

    slot: int | None
    at: int  #: its next try starts no sooner
    attempt: int = 1
    reruns: int = 0
    give_backs: int = 0  #: in a row
    after_death: bool = False  #: whether its next try repeats one whose process died


class Lease(NamedTuple):
    """One process's hold on the job, for one try."""

    token: int
    holder: str
    started: int
    expires: int
    run: Owed
    last: bool = False  #: the job was replaced or cancelled, so this run gets no further try
    stop: bool = False  #: it was cancelled, so the try should end soon


class Job(NamedTuple):
    name: str
    key: str
    args: str = "[]"
    schedule: str | None = None
    cron: dict[str, Any] | None = None  #: what makes a stored task's schedule again
    taken: int | None = None  #: the last slot that was taken
    passed: int | None = None  #: no slot up to this time is still to run
    next_slot: int | None = None  #: the first slot after that, in `schedule`
    owed: Owed | None = None
    lease: Lease | None = None
    paused: bool = False
    failed: bool = False
    cancelled: bool = False  #: the row stays only for its lease
    delete_at: int | None = None
    history: tuple[Try, ...] = ()

    @property
    def id(self) -> RowId:
        return self.name, self.key

    @property
    def next_run(self) -> int | None:
        return self.next_slot if self.owed is None else self.owed.at

    @property
    def state(self) -> State:
        if self.lease is not None:
            return "running"
        if self.failed:
            return "failed"
        if self.next_run is None and (self.schedule is not None or self.key):
            return "done"
        return "paused" if self.paused else "waiting"

    @property
    def due(self) -> int | None:
        if self.lease is not None:
            return self.lease.expires
        if self.next_run is None:
            return self.delete_at
        return None if self.paused else self.next_run


class UnreadableRowError(ValueError):
    """A row is damaged, or was not written by tickwell."""


def random_id() -> int:
    """A version or a token. It is unrepeatable, even after a fork or `random.seed`."""
    return int.from_bytes(os.urandom(8)) >> 1


_DATA = Job._fields[4:]
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_row(job: Job) -> Row:
    fields = zip(_DATA, job[4:], strict=True)
    data = {field: value for field, value in fields if value or type(value) is int}
    last = job.history[-1] if job.history else None
    return Row(
        job.name,
        job.key,
        random_id(),
        job.state,
        job.due,
        None if job.paused else job.next_run,
        job.schedule,
        None if last is None else _outcome(last),
        None if last is None else last.finished,
        job.args,
        _to_json(data),
    )


def _outcome(last: Try) -> Outcome:
    if last.error is None:
        return "succeeded"
    return "died" if last.error == DIED else "failed"


def to_job(row: Row) -> Job:
    try:
        data = json.loads(row.data)
        if "owed" in data:
            data["owed"] = Owed(*data["owed"])
        if "lease" in data:
            lease = Lease(*data["lease"])
            data["lease"] = lease._replace(run=Owed(*lease.run))
        if "history" in data:
            data["history"] = tuple([Try(*each) for each in data["history"]])
        return Job(row.name, row.key, row.args, row.schedule, **data)
    except (ValueError, TypeError, RecursionError) as error:
        raise UnreadableRowError(f"the job's row cannot be read: {error}") from error


def swap(row_id: RowId, old: Row | None, new: Job | None) -> Swap:
    return Swap(row_id, None if old is None else old.version, None if new is None else to_row(new))
