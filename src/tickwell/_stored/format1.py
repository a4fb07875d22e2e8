"""What a record of format 1 becomes."""

from tickwell._stored.job import Job, Lease, Owed, PastTry, random_id, to_row
from tickwell._stored.row import CLAIMED, Row

_HOLDER = "unknown"


def migrated(name: str, slot: int, ok: bool | None, expires: int | None) -> Row:
    """The row for a record. `expires` is its holder's, if that holds this same slot.

    The row has no schedule until a process that schedules the job gives it one.
    """
    job = Job(name, CLAIMED, passed=slot, taken=slot, ok=ok)
    if ok is not None:
        error = None if ok else "it failed, and format 1 kept no traceback"
        job = job._replace(history=(PastTry(slot, slot, slot, _HOLDER, 1, error),))
    elif expires is not None:
        job = job._replace(lease=Lease(random_id(), _HOLDER, slot, expires, Owed(slot, slot)))
    return to_row(job)
