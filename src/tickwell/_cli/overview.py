"""What a store holds under each name, and whether any of it needs attention."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, get_args

from tickwell._cli.text import clip, command, exact, paragraph, relative, span, table_row
from tickwell._stored.row import Outcome, State
from tickwell._stored.view import moment
from tickwell.claims._tally import Tally

_OVERDUE_S = 300
_TABLE_LINES, _PROBLEMS = 40, 5  # What one screen has room for.
_HEADINGS = ["NAME AND SCHEDULE", "JOBS", "NEXT RUN (UTC)", "LAST TRY"]
_WIDTHS = [28, 17, 19, 10]


class Problem(NamedTuple):
    what: str
    command: str  #: which shows it, or clears it


@dataclass
class Summary:
    """The jobs of one name. Times are the store's microseconds."""

    name: str
    now: int
    has_keys: bool = False
    counts: Counter[State] = field(default_factory=Counter)
    schedules: set[str | None] = field(default_factory=set)
    next_run: int | None = None
    last: tuple[int, Outcome] | None = None
    overdue_s: float = 0
    failed_crons: int = 0

    def add(self, tally: Tally) -> None:
        self.has_keys |= not tally.claimed
        self.counts[tally.state] += tally.jobs
        if len(self.schedules) < 2:
            self.schedules |= {tally.first_schedule, tally.last_schedule}
        if tally.next_run is not None:
            self.next_run = min(tally.next_run, self.next_run or tally.next_run)
            self._wait_since(tally.next_run)
        outcome, finished = tally.outcome, tally.finished
        if tally.state == "running" and tally.due is not None and tally.due < self.now:
            outcome, finished = "died", tally.due  # Nobody has found the lapsed lease yet.
            self._wait_since(tally.due)
        if outcome is not None and finished is not None:
            self.last = max((finished, outcome), self.last or (finished, outcome))
        if (tally.cron or tally.claimed) and outcome in ("failed", "died"):
            self.failed_crons += tally.jobs

    def _wait_since(self, due: int) -> None:
        self.overdue_s = max(self.overdue_s, (self.now - due) / 1e6)

    @property
    def schedule(self) -> str | None:
        return "various" if len(self.schedules) > 1 else next(iter(self.schedules))

    def problems(self) -> list[Problem]:
        found = []
        look = command("jobs" if self.has_keys else "show", self.name)
        if failed := self.counts["failed"]:
            which = command("show", self.name, option="--failed")
            found.append(Problem(f"{failed:,} failed. To see why:", which))
        if self.failed_crons:
            found.append(Problem("a cron job's last run failed or died. To see why:", look))
        if self.overdue_s > _OVERDUE_S:
            clear = command("cancel", self.name, option="--all" * self.has_keys)
            why = "A run is hung, or no process keeps up with it. If it has left the code:"
            found.append(Problem(f"{span(self.overdue_s)} overdue. {why}", clear))
        return found

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "schedule": self.schedule,
            "counts": {state: self.counts[state] for state in get_args(State)},
            "next_run": None if self.next_run is None else moment(self.next_run),
            "last_outcome": self.last and self.last[1],
            "last_finished": self.last and moment(self.last[0]),
            "overdue_seconds": self.overdue_s,
            "problems": [f"{problem.what} {problem.command}" for problem in self.problems()],
        }


def summarize(tallies: Iterable[Tally], now: int) -> list[Summary]:
    """One for each name. Those with problems come first."""
    summaries: dict[str, Summary] = {}
    for tally in tallies:
        if tally.name not in summaries:
            summaries[tally.name] = Summary(tally.name, now)
        summaries[tally.name].add(_readable(tally))
    return sorted(summaries.values(), key=lambda summary: (not summary.problems(), summary.name))


def _readable(tally: Tally) -> Tally:
    times = (tally.due, tally.next_run, tally.finished)
    if tally.state in get_args(State) and all(isinstance(t, int | None) for t in times):
        return tally
    return tally._replace(state="failed", due=None, next_run=None, finished=None)


def render(summaries: list[Summary], *, whole: bool) -> Iterator[str]:
    if not summaries:
        yield "The store has no jobs."
        return
    lines = [*table_row([[heading] for heading in _HEADINGS], _WIDTHS)]
    for number, summary in enumerate(summaries):
        if len(lines) >= _TABLE_LINES and not whole:
            lines.append(f"... and {len(summaries) - number:,} more names, which --all shows.")
            break
        lines += table_row(_cells(summary, moment(summary.now)), _WIDTHS)
    yield from lines
    problems = [(summary.name, each) for summary in summaries for each in summary.problems()]
    if problems:
        yield ""
    for name, problem in problems if whole else problems[:_PROBLEMS]:
        yield from paragraph(f"{clip(name, 40)}: {problem.what}")
        yield f"    {problem.command}"
    if len(problems) > _PROBLEMS and not whole:
        yield f"... and {len(problems) - _PROBLEMS:,} more problems, which --all shows."


def _cells(summary: Summary, now: datetime) -> list[list[str]]:
    schedule = summary.schedule or ("one-shots" if summary.has_keys else "not yet known")
    about = [clip(summary.name, _WIDTHS[0]), f"  {clip(schedule, _WIDTHS[0] - 2)}"]
    expression, _, zone = schedule.rpartition(" ")
    if len(schedule) > _WIDTHS[0] - 2:
        about[1:] = [f"  {clip(part, _WIDTHS[0] - 2)}" for part in (expression, zone)]
    counts = [f"{summary.counts[s]:,} {s}" for s in get_args(State) if summary.counts[s]]
    next_run, last = ["-"], ["-"]
    if summary.next_run is not None:
        when = moment(summary.next_run)
        late = f"{span(summary.overdue_s)} overdue"
        next_run = [exact(when), relative(when, now) if when > now else late]
    if summary.last is not None:
        last = [clip(summary.last[1], _WIDTHS[3]), relative(moment(summary.last[0]), now)]
    return [about, counts, next_run, last]
