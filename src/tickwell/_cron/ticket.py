"""One attempt to claim a slot. It is picklable, and so is what it raises, for another process."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from tickwell._cron.store import Answer, is_shipped, new_token
from tickwell._util.errors import ClaimOutcome


class ClaimFailed(ClaimOutcome):
    """The job was not called. The arguments are the store's error, and the token it may hold."""


class FinishFailed(ClaimOutcome):
    """The arguments are the store's error, and what the job raised, or None."""


class Ticket(NamedTuple):
    store: Any
    name: str
    slot: datetime
    claimant: str  # It stands for one job in one process, and starts each of that job's tokens.
    unused: tuple[str, ...]  # The tokens of earlier attempts, whose replies never came.
    lease_ns: int | None
    can_redo: Callable[[], bool] | None  # Only with a lease, when the ticket stays in its process.

    def claim(self) -> tuple[str, Answer]:
        """Returns a new token, and the store's answer to it."""
        store, name, slot = self.store, self.name, self.slot
        token = self.claimant + new_token()
        try:
            if not is_shipped(store, "claim"):
                return token, Answer(bool(store.claim(name, slot)), None, None)
            return token, store._claim(name, slot, token, self.unused, self.lease_ns, self.can_redo)
        except Exception as error:
            raise ClaimFailed(error, token) from error
