"""The earliest rows of one task that this process could take.

Rows that it cannot take stay at the front of the queue, so scans start from the last of them. If
another row turns up in that place, the front has changed, and the window must be rewound.
"""

from collections.abc import Sequence

from tickwell._stored.backoff import Backoff
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import Row
from tickwell._stored.rules import Terms


class Window:
    def __init__(self, terms: Terms, launcher: Launcher) -> None:
        self.terms = terms
        self.launcher = launcher
        self.rows: list[Row] = []  # Earliest first.
        self.offset = 0
        self.ours = 0  # How many rows of the last scan we were holding ourselves.
        self.passed = 0  # How many others it had before the first that we could take.
        self.outdated = True
        self.backoff = Backoff()
        self.unknown_zones: set[str | None] = set()
        self._version_at_offset = 0

    def is_taking(self) -> bool:
        return self.launcher.is_open() and not self.launcher.is_paused()

    def rewind(self) -> None:
        self.offset, self.outdated = 0, True

    def has_slipped(self, scanned: Sequence[Row]) -> bool:
        return self.offset > 0 and not (scanned and scanned[0].version == self._version_at_offset)

    def slide(self, scanned: Sequence[Row], others: Sequence[Row]) -> None:
        """`others` are the scanned rows that we do not hold, and `rows` are some of those."""
        self.passed = others.index(self.rows[0]) if self.rows else len(others)
        if self.passed:
            last = others[self.passed - 1]
            self.offset += scanned.index(last)
            self._version_at_offset = last.version


def zone_of(row: Row) -> str | None:
    """It is the last word of the schedule, so a row can be passed over unparsed."""
    return row.schedule.rpartition(" ")[2] if type(row.schedule) is str else None
