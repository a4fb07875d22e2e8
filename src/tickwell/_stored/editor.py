"""Applies an edit to one row, on the caller's thread, until its swap wins."""

import time
from collections.abc import Callable

from tickwell._stored.clock import StoreClock
from tickwell._stored.job import Job, UnreadableRowError, random_id, swap, to_job
from tickwell._stored.notices import job_label
from tickwell._stored.poller import Backend
from tickwell._stored.row import NotSentError, Reply, Row, RowId, Swap, Swapped
from tickwell._util.durations import SECOND, SYSTEM_CLOCK, Clock

Rule = Callable[[Job | None, int], Job | None]

_PATIENCE_NS = 5 * SECOND
_BUSY_WAIT_S = 0.02
_LOCKED = "a transaction has had its row locked for 5 s: if that is yours, pass it as connection="


class Change:
    """One call's edit of one job. Once it is made, `old`, `now` and `swap` say what it did.

    Args:
        overwrites: Whether it does away with a row that cannot be read.
        virtual: The clock to follow in place of the store's.
    """

    def __init__(self, row_id: RowId, rule: Rule, overwrites: bool, virtual: Clock | None) -> None:
        self.id = row_id
        self.key = row_id[1]
        self.virtual = virtual
        self.old: Job | None = None
        self.now = 0
        self.swap: Swap | None = None
        self._token = random_id()
        self._rule = rule
        self._overwrites = overwrites

    def __call__(self, row: Row | None, now: int) -> Swap | None:
        self.now = now if self.virtual is None else self.virtual.wall_ns() // 1000
        self.old = self.swap = None
        try:
            self.old = row and to_job(row)
        except UnreadableRowError:
            if not self._overwrites:
                return None
        new = self._rule(self.old, self.now)
        if new is not None and self.old is not None:
            new = new._replace(edit=self.old.edit)
        if new != self.old or (row is not None and self.old is None):
            self.swap = swap(self.id, row, new and new._replace(edit=self._token))
        return self.swap

    def is_in(self, row: Row | None) -> bool:
        """Whether `row` has this change in it, whatever has been run since."""
        try:
            return row is not None and to_job(row).edit == self._token
        except UnreadableRowError:
            return False


class Editor:
    def __init__(self, store: Backend) -> None:
        self._store = store
        self._clock = StoreClock(SYSTEM_CLOCK)

    def read(self, row_id: RowId) -> Row | None:
        asked = self._clock.instant()
        reply = self._store.exchange((), (row_id,), ())
        self._clock.note(asked, reply.now)
        return reply.found[0] if reply.found else None

    def apply(self, change: Change, check: Callable[[], None] | None, likely_new: bool) -> None:
        """A job that is `likely_new` is written unread, which saves a round trip."""
        give_up, in_doubt = SYSTEM_CLOCK.now_ns() + _PATIENCE_NS, False
        try:
            if check is not None:
                check()
            knows_time = change.virtual is not None or self._clock.is_precise()
            row = None if likely_new and knows_time else self.read(change.id)
            while (wanted := change(row, self._clock.latest())) is not None:
                in_doubt = True
                reply = self._swap(wanted)
                if reply.swapped[0] is Swapped.DONE:
                    return
                in_doubt, busy = reply.repeated, reply.swapped[0] is Swapped.BUSY
                if busy:
                    time.sleep(_BUSY_WAIT_S)
                row = self.read(change.id)
                if change.is_in(row) or (in_doubt and row is None and wanted.row is None):
                    return  # The store had lost a reply, and its first swap had won.
                if in_doubt and row is None and not busy:  # It may have run, and been deleted.
                    raise ConnectionError("a reply was lost, and the job has gone since")
                in_doubt = False
                if SYSTEM_CLOCK.now_ns() > give_up:
                    raise TimeoutError(_LOCKED if busy else "others kept changing it for 5 s")
        except _UnsentError as unsent:
            raise _explain(change.id, unsent.args[0], False) from unsent.args[0]
        except Exception as error:
            raise _explain(change.id, error, in_doubt) from error

    def _swap(self, wanted: Swap) -> Reply:
        asked = self._clock.instant()
        try:
            reply = self._store.exchange((wanted,), (), ())
        except NotSentError as error:
            raise _UnsentError(error) from None
        self._clock.note(asked, reply.now)
        return reply


class _UnsentError(Exception):
    """The swap itself was not sent, as opposed to the read that follows one."""


def _explain(row_id: RowId, error: Exception, in_doubt: bool) -> Exception:
    if in_doubt:
        return ConnectionError(
            f"the change to {job_label(row_id)} may have been stored, or may not; it is safe to "
            f"make it again with that key: {error}"
        )
    kinds = (TimeoutError, PermissionError, RuntimeError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), ConnectionError)
    return kind(f"the change to {job_label(row_id)} was not stored: {error}")
