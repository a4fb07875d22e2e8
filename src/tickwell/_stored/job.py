"""A row as the rules see it, and the way from one to the other."""

import json
import os
from typing import NamedTuple

from tickwell._stored.row import FOREVER, Outcome, Row, RowId, State, Swap

HISTORY = 10
DIED = "its process died, or lost the store for a whole lease"

#: What makes a schedule again: an expression, a zone's name or offset in seconds, a start, an end.
CronSpec = tuple[str, str | int, int | None, int | None]


class PastTry(NamedTuple):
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
    failures: int = 0  #: the tries that count against `retry`
    reruns: int = 0
    give_backs: int = 0  #: in a row
    perishable: bool = False  #: a later slot, or `catch_up`, may do away with its next try
    asked: bool = False  #: it comes from `run_now`, so it is neither paused nor too late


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
    cron: CronSpec | None = None
    catch_up: int | None = None  #: a stored task's; a claimed job's is in its code
    since: int = 0  #: `schedule` has no slot up to this time
    passed: int = 0  #: no slot of any schedule, up to this time, is still to be taken
    taken: int | None = None  #: the last slot that was
    ok: bool | None = None  #: how its run ended, if it has
    next_slot: int | None = None
    owed: Owed | None = None
    lease: Lease | None = None
    paused: bool = False
    failed: bool = False
    cancelled: bool = False  #: the row stays only for its lease
    delete_at: int | None = None
    history: tuple[PastTry, ...] = ()
    offered: tuple[str, int] | None = None  #: another schedule, and since when a process has had it
    edit: int | None = None  #: random, and new at each call that changes the job

    @property
    def id(self) -> RowId:
        return self.name, self.key

    @property
    def next_run(self) -> int | None:
        """When the first run that has not started is due, paused or not."""
        if self.failed:
            return None
        return self.next_slot if self.owed is None else self.owed.at

    @property
    def held_back(self) -> bool:
        """Whether a pause keeps its next run from starting."""
        return self.paused and not (self.owed is not None and self.owed.asked)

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
        return None if self.held_back else self.next_run


class UnreadableRowError(ValueError):
    """A row is damaged, or was not written by tickwell."""


def random_id() -> int:
    """A version or a token. It is unrepeatable, even after a fork or `random.seed`."""
    return int.from_bytes(os.urandom(8)) >> 1


_DEFAULTS = list(Job._field_defaults.items())[2:]  # Those of the fields that have no column.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_row(job: Job) -> Row:
    fields = zip(_DEFAULTS, job[4:], strict=True)
    data = {field: value for (field, default), value in fields if value != default}
    last = job.history[-1] if job.history else None
    return Row(
        job.name,
        job.key,
        random_id(),
        job.state,
        job.due,
        None if job.held_back else job.next_run,
        job.schedule,
        None if last is None else _outcome(last),
        None if last is None else last.finished,
        job.args,
        to_json(data),
    )


def _outcome(last: PastTry) -> Outcome:
    if last.error is None:
        return "succeeded"
    return "died" if last.error == DIED else "failed"


def to_job(row: Row) -> Job:
    try:
        data = json.loads(row.data)
        if "cron" in data:
            data["cron"] = tuple(data["cron"])
        if "offered" in data:
            schedule, since = data["offered"]
            data["offered"] = (schedule, int(since))
        if "owed" in data:
            data["owed"] = Owed(*data["owed"])
        if "lease" in data:
            lease = Lease(*data["lease"])
            data["lease"] = lease._replace(run=Owed(*lease.run))
        if "history" in data:
            data["history"] = tuple([PastTry(*each) for each in data["history"]])
        job = Job(row.name, row.key, row.args, row.schedule, **data)
        _check_numbers(job)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UnreadableRowError(f"the job's row cannot be read: {error}") from error
    return job


def _check_numbers(job: Job) -> None:
    """Damage must show here, where it costs one job, and not in the middle of a batch."""
    numbers = [job.since, job.passed, job.taken or 0, job.next_slot or 0]
    numbers += (job.delete_at or 0, job.catch_up or 0)
    for run in (job.owed, job.lease and job.lease.run):
        if run:
            numbers += (run.slot or 0, *run[1:])
    if job.lease:
        numbers += (job.lease.started, job.lease.expires)
    for each in job.history:
        numbers += (each.slot or 0, each.started, each.finished)
    if type(sum(numbers)) is not int or not 0 <= min(numbers) <= max(numbers) <= FOREVER:
        raise ValueError("a time or a count is out of range")


def to_failed_row(row: Row, now: int) -> Row:
    """An unreadable row, out of everybody's way, with all that it held."""
    return Row(*row.id, random_id(), "failed", None, None, row.schedule, "failed", now, *row[-2:])


def swap(row_id: RowId, old: Row | None, new: Job | None) -> Swap:
    return Swap(row_id, None if old is None else old.version, None if new is None else to_row(new))
