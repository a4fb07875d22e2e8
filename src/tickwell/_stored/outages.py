"""When a store last came back, and when to try again one that is down.

A holder needs the store to take writes, and an idle process only reads. So before it ends a lapsed
lease, a process rewrites the row unchanged: a locked file or a full disk shows itself there.
"""

_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 250_000, 30_000_000
_SLOW, _SLOW_TRIAL = 2_000_000, 250_000  # Such a wait may be the end of an outage.
_TRIAL_HOLDS_FOR = 1_000_000


class Outages:
    """`recovered` is on the store's clock, and every other instant on the monotonic one."""

    def __init__(self) -> None:
        self.answering = False  # Until it is, we know neither its clock nor what we have missed.
        self.recovered = 0
        self.retry_at = 0
        self.writable_until = 0
        self._failing_since: int | None = None
        self._trial_failed = self._was_slow = False

    def note_failure(self, now: int, trial: bool, longest_wait: int) -> None:
        if self._failing_since is None:
            self._failing_since = now
        wait = min(max((now - self._failing_since) // 4, _SHORTEST_BACKOFF), _LONGEST_BACKOFF)
        self.retry_at = now + min(wait, longest_wait)
        self.answering, self.writable_until = False, 0
        self._trial_failed |= trial

    def note_answer(self, asked: int, now: int, trial: bool, store_now: int) -> None:
        slow = now - asked > (_SLOW_TRIAL if trial else _SLOW)
        newly_slow = slow and not self._was_slow  # A store that is always slow is not down.
        if newly_slow or self._failing_since is not None or (trial and self._trial_failed):
            self.recovered = store_now
        if trial:
            self.writable_until, self._trial_failed = now + _TRIAL_HOLDS_FOR, False
        self._was_slow = slow or (self._was_slow and not trial)  # Only a trial shows it is over.
        self.answering, self._failing_since = True, None
