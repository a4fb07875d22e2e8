"""How long a process leaves a job alone, once its scheduler has refused a run."""

from tickwell._stored.held import HeldTry

_FIRST, _LONGEST = 1_000_000, 30_000_000

#: No event tells us that somebody else's job has freed a worker, so we ask this often.
WORKER_WAIT = 20_000


class Backoff:
    def __init__(self) -> None:
        self.until = 0
        self._next = _FIRST

    def note(self, held: HeldTry, now: int) -> None:
        if held.started:
            self._next = _FIRST
        elif held.refusal is not None and now >= self.until:  # One batch counts as one refusal.
            self.until, self._next = now + self._next, min(2 * self._next, _LONGEST)
