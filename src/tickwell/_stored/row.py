"""The one row that a store keeps for each job, and what is asked of a store about rows.

Every time is in microseconds since the Unix epoch, on the store's clock.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Literal, NamedTuple

State = Literal["waiting", "running", "paused", "failed", "done"]
Outcome = Literal["succeeded", "failed", "died"]

#: A job's name and key.
RowId = tuple[str, str]

#: The key of a job that `schedule_cron(claims=...)` made, and the queue of all such jobs.
CLAIMED = ""

#: No time is later: it is in the year 9892, which every store and `datetime` can hold.
FOREVER = 25 * 10**16


class Row(NamedTuple):
    """One job, found by `(name, key)`. A store gives back exactly what it was given.

    `name` and `key` may hold any character, NUL included. `args` and `data` are ASCII.
    """

    name: str
    key: str
    version: int  #: random, below 2**63, and new at every write
    state: State
    due: int | None  #: when somebody must next look at the row, if ever
    next_run: int | None  #: the time of the first run that has not started, unless paused
    schedule: str | None  #: a cron job's expression and zone
    outcome: Outcome | None  #: how the last try ended
    finished: int | None  #: and when
    args: str  #: a JSON array
    data: str  #: a JSON object with all the rest

    @property
    def id(self) -> RowId:
        """The name and the key."""
        return self.name, self.key

    @property
    def queue(self) -> str:
        """What a `Scan` finds the row under: its name, or "" if its key is ""."""
        return queue_of(self.id)


def queue_of(row_id: RowId) -> str:
    name, key = row_id
    return CLAIMED if key == CLAIMED else name


class Swap(NamedTuple):
    """Write `row`, or delete if it is None, provided that the stored version is `expected`."""

    id: RowId
    expected: int | None  #: None if there must be no such row yet
    row: Row | None

    @property
    def is_repeatable(self) -> bool:
        """False for a task's new job, which could run and be deleted before it was sent again."""
        return self.expected is not None or self.id[1] == CLAIMED


class Swapped(Enum):
    """What became of a `Swap`."""

    DONE = "done"
    CHANGED = "changed"  #: the row was not as expected, and was left alone
    BUSY = "busy"  #: somebody's open transaction has locked the row


class Scan(NamedTuple):
    """The rows of `queue` whose `due` is at most `until`, earliest first.

    The first `offset` are passed over, and at most `limit` are given. Rows with equal times come
    in any order that is the same each time.
    """

    queue: str
    until: int
    offset: int
    limit: int


class Reply(NamedTuple):
    """What `Store.exchange` returns."""

    now: int  #: the store's clock, read at any moment during the call
    swapped: Sequence[Swapped]  #: one for each swap, in order
    found: Sequence[Row]  #: those of the rows asked for by id that exist, in any order
    scanned: Sequence[Sequence[Row]]  #: one for each scan, in order
    repeated: bool = False  #: whether the swaps were sent again, after a reply was lost


#: From a row, or None if there is none, and the store's clock, to the swap to make, if any. It may
#: be called again if the swap loses a race.
Edit = Callable[[Row | None, int], Swap | None]


class NotSentError(ConnectionError):
    """A store failed before it could have written anything. Any other error leaves that open."""
