"""Applies an edit to one row, on the caller's thread, until its swap wins."""

import time
from collections.abc import Callable

from tickwell._stored.clock import StoreClock
from tickwell._stored.job import Job, UnreadableRowError, random_id, swap, to_job
from tickwell._stored.notices import job_label
from tickwell._stored.poller import Backend
from tickwell._stored.row import NotSentError, Row, RowId, Swap, Swapped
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
        keep: How long the job is known to stay once it is done.
    """

    def __init__(
        self, row_id: RowId, rule: Rule, overwrites: bool, virtual: Clock | None, keep: int = 0
    ) -> None:
        self.id = row_id
        self.key = row_id[1]
        self.virtual = virtual
        self.old: Job | None = None
        self.now = 0
        self.swap: Swap | None = None
        self._token = random_id()
        self._rule = rule
        self._overwrites = overwrites
        self._kept_until_ns = (virtual or SYSTEM_CLOCK).now_ns() + keep * 1000

    def __call__(self, row: Row | None, now: int) -> Swap | None:
        self.now = self._time(now)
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

    def outlasts(self, deadline_ns: int) -> bool:
        """Whether its job would still be in the store then, however soon it ran."""
        return self.virtual is not None or self._kept_until_ns > deadline_ns

    def may_have_gone(self, written: Row, now: int) -> bool:
        """Whether there has been time for that job to run and be deleted."""
        is_due = self._time(now) >= (written.next_run or 0)
        return is_due and (self.virtual or SYSTEM_CLOCK).now_ns() >= self._kept_until_ns

    def _time(self, store_now: int) -> int:
        return store_now if self.virtual is None else self.virtual.wall_ns() // 1000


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
        give_up = SYSTEM_CLOCK.now_ns() + _PATIENCE_NS
        sending = lost = False
        try:
            if check is not None:
                check()
            knows_time = change.virtual is not None or self._clock.is_precise()
            # Reading replaces a stale connection, which would look like a lost reply to the write.
            unread = likely_new and knows_time and change.outlasts(give_up)
            row = None if unread else self.read(change.id)
            while (wanted := change(row, self._clock.latest())) is not None:
                sending = True
                swapped, unanswered = self._swap(wanted, may_lose=not lost)
                if swapped is Swapped.DONE:
                    return
                sending, lost, busy = False, lost or unanswered, swapped is Swapped.BUSY
                if busy:
                    time.sleep(_BUSY_WAIT_S)
                row = self.read(change.id)
                if change.is_in(row):
                    return
                if lost and row is None:
                    if wanted.row is None:
                        return
                    if change.may_have_gone(wanted.row, self._clock.latest()):
                        raise ConnectionError(
                            "a reply was lost, and it may have run and gone since"
                        )
                # The wait for a reply that never came may alone have used up our patience.
                if swapped is not None and SYSTEM_CLOCK.now_ns() > give_up:
                    raise TimeoutError(_LOCKED if busy else "others kept changing it for 5 s")
        except Exception as error:
            in_doubt = lost or (sending and not isinstance(error, NotSentError))
            raise _explain(change.id, error, in_doubt) from error

    def _swap(self, wanted: Swap, may_lose: bool) -> tuple[Swapped | None, bool]:
        """What became of it, if that is known, and whether a reply was lost."""
        asked = self._clock.instant()
        try:
            reply = self._store.exchange((wanted,), (), ())
        except ConnectionError as error:
            if isinstance(error, NotSentError) or wanted.is_repeatable or not may_lose:
                raise
            return None, True
        self._clock.note(asked, reply.now)
        return reply.swapped[0], reply.repeated


def _explain(row_id: RowId, error: Exception, in_doubt: bool) -> Exception:
    if in_doubt:
        return ConnectionError(
            f"the change to {job_label(row_id)} may have been stored, or may not; it is safe to "
            f"make it again with that key: {error}"
        )
    kinds = (TimeoutError, PermissionError, RuntimeError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), ConnectionError)
    return kind(f"the change to {job_label(row_id)} was not stored: {error}")
