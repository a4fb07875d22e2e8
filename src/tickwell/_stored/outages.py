"""When a store has been down, and when to try again one that is.

A holder needs the store to take writes, and an idle process only reads. So before it ends a lapsed
lease, a process makes a trial: it rewrites the row unchanged. A locked file or a full disk shows
itself there.
"""

from tickwell._stored.batch import Batch
from tickwell._stored.rules import Outage

_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 250_000, 30_000_000
_SLOW, _SLOW_TRIAL = 2_000_000, 250_000  # Such a wait may be the end of an outage.
_TRIAL_HOLDS_FOR = 1_000_000
_REMEMBERED = 16


class Outages:
    """`past` is on the store's clock, and every other instant on the monotonic one."""

    def __init__(self, first_grace: int) -> None:
        self._first_grace = first_grace
        self.answering = False  # Until it is, we know neither its clock nor what we have missed.
        self.past: tuple[Outage, ...] = ()
        self.retry_at = 0
        self.writable_until = 0
        self._answered = 0  # On the store's clock.
        self._failing_since: int | None = None
        self._failed_at = 0
        self._failed = self._write_failed = self._trial_failed = self._was_slow = False

    def note_failure(self, batch: Batch, now: int, longest_wait: int) -> None:
        if self._failing_since is None or now - self._failed_at > 2 * _LONGEST_BACKOFF:
            self._failing_since = now
        wait = min(max((now - self._failing_since) // 4, _SHORTEST_BACKOFF), _LONGEST_BACKOFF)
        self.retry_at, self._failed_at = now + min(wait, longest_wait), now
        self.answering, self.writable_until, self._failed = False, 0, True
        self._write_failed |= bool(batch.swaps)
        self._trial_failed |= batch.trial

    def note_answer(self, batch: Batch, asked: int, now: int, store_now: int) -> None:
        slow = now - asked > (_SLOW_TRIAL if batch.trial else _SLOW)
        newly_slow = slow and not self._was_slow  # A store that is always slow is not down.
        if batch.trial and (newly_slow or self._trial_failed):
            self._remember(Outage(0, store_now))  # Reads do not tell when writes last worked.
        elif newly_slow or self._failed:
            self._remember(Outage(self._answered, store_now))
        elif not self._answered and self._first_grace:
            self._remember(Outage(0, store_now, self._first_grace))
        if batch.trial:
            self.writable_until, self._trial_failed = now + _TRIAL_HOLDS_FOR, False
        self._was_slow = slow or (self._was_slow and not batch.trial)
        if batch.swaps or not self._write_failed:  # A read says nothing of a write that failed.
            self._failing_since, self._write_failed = None, False
        self.answering, self._failed, self._answered = True, False, store_now

    def _remember(self, outage: Outage) -> None:
        self.past = (*self.past[1 - _REMEMBERED :], outage)
