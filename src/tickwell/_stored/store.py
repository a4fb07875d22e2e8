"""The base class of stores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tickwell._stored.row import Edit, Reply, Row, RowId, Scan, State, Swap
from tickwell._util.durations import Duration, positive_ns


class Store(ABC):
    """Where a fleet keeps its jobs.

    A store of your own implements `exchange` and `page`, and knows no rule. Both are called from
    several threads at once, and must raise rather than wait for more than a few seconds.
    `MemoryClaims` is the model.

    Args:
        poll: How often an idle process looks for what others have stored.
    """

    __module__ = "tickwell.claims"

    def __init__(self, *, poll: Duration = 1) -> None:
        self._poll_ns = positive_ns(poll, "poll")

    @abstractmethod
    def exchange(self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]) -> Reply:
        """Make `swaps` durably, and then read the rows `ids` and those that `scans` find.

        Each swap is atomic, and stands or falls alone; no two are of one row. Never wait for a
        locked row. Any of the three may be empty. Making the same call twice does no harm.
        """

    @abstractmethod
    def page(
        self, name: str | None, state: State | None, after: RowId | None, limit: int
    ) -> Sequence[Row]:
        """Up to `limit` rows that follow `after`, in a fixed order of names and then keys.

        Only those with this `name` and `state` count, where given. No rows means the end.
        """

    def disconnect(self) -> None:  # noqa: B027
        """Close the connections that are not in use. A later call connects again."""

    def check(self) -> None:
        """Connect, and raise with the cause if the store cannot be used."""
        self.exchange((), (), ())
        self._check_durable()

    def _check_durable(self) -> None:  # noqa: B027
        """Raise a `RuntimeError` if the store may evict rows. It precedes each write of a task."""

    def _edit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        """Read and lock the row in the caller's transaction, and make the swap that `edit` gives.

        If that swap loses a race, start again.
        """
        raise self._no_transactions()

    async def _aedit_through(self, connection: object, row_id: RowId, edit: Edit) -> None:
        raise self._no_transactions()

    def _no_transactions(self) -> TypeError:
        return TypeError(
            f"{type(self).__name__} cannot join a transaction: leave out connection=, and make "
            "the call after the commit, or keep the jobs in PostgreSQL or SQLite"
        )
