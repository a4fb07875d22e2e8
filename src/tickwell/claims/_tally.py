"""What the overview of a store is made from, without reading any job's details."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tickwell._stored.row import CLAIMED, Outcome, Row, State
from tickwell.claims._format import unescape


class Tally(NamedTuple):
    """Some rows that agree in the first five fields."""

    name: str
    claimed: bool  #: whether `schedule_cron(claims=...)` made them
    cron: bool
    state: State
    outcome: Outcome | None
    jobs: int
    first_schedule: str | None
    last_schedule: str | None
    due: int | None  #: the earliest
    next_run: int | None  #: the earliest
    finished: int | None  #: the latest

    @classmethod
    def of(cls, row: Row) -> "Tally":
        kind = (row.name, row.key == CLAIMED, row.schedule is not None, row.state, row.outcome)
        return cls(*kind, 1, row.schedule, row.schedule, row.due, row.next_run, row.finished)

    @classmethod
    def from_columns(cls, columns: Sequence[Any]) -> "Tally":
        return cls(unescape(columns[0]), bool(columns[1]), bool(columns[2]), *columns[3:])


TALLY_SQL = """
SELECT name, key = '', schedule IS NOT NULL, state, outcome,
    count(*), min(schedule), max(schedule), min(due), min(next_run), max(finished)
FROM tickwell_jobs GROUP BY 1, 2, 3, 4, 5
"""
