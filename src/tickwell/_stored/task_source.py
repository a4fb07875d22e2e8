"""The tasks of one `serve`: which rows to read, and which to take.

For each task it keeps a window on the earliest rows, which the batch that takes from it also
refills. Rows that cannot be taken for now are avoided, and the window slides past them. A process
that loses most of a batch to another looks a little further down the backlog for a moment.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random

from tickwell._cron.zones import read_zone
from tickwell._stored import notices, rules
from tickwell._stored.arguments import decode
from tickwell._stored.backoff import WORKER_WAIT
from tickwell._stored.batch import MOST_ROWS, MOST_TAKES, Batch
from tickwell._stored.clock import Timekeeper
from tickwell._stored.held import HeldTry
from tickwell._stored.job import CronSpec, Job, UnreadableRowError, swap, to_failed_row, to_job
from tickwell._stored.launcher import Launcher
from tickwell._stored.leases import Leases
from tickwell._stored.row import FOREVER, Row, RowId, Scan, Swap, Swapped
from tickwell._stored.rules import Settled, Terms
from tickwell._stored.schedule import from_spec
from tickwell._stored.slots import Offer
from tickwell._stored.window import Window, zone_of

_BLOCKED_WAIT = 500_000
_UNKNOWN_ZONE_WAIT = 60_000_000  # The search for a missing zone reads every zone's file.
_SCATTER_FOR, _SCATTER_OVER = 100_000, 16  # For so long, and over so many windows.


class TaskSource:
    """`horizon` is how far ahead a look sees. `random` spreads a fleet over a backlog."""

    def __init__(
        self,
        leases: Leases,
        clock: Timekeeper,
        horizon: int,
        random: Random | None,
        concurrency: int,
    ) -> None:
        self._leases = leases
        self._clock = clock
        self._horizon = horizon
        self._random = random
        self._concurrency = concurrency
        self._windows: dict[str, Window] = {}
        self._avoided: set[RowId] = set()
        self._avoid_until = FOREVER  # Then every window is rewound.
        self._rewound = 0
        self._zones_until = 0
        self._running = 0
        self._lost = 0  # How many races the last batch lost.
        self._scatter_until = 0
        self._deleted = 0
        self._finished = False

    def add(self, name: str, terms: Terms, launcher: Launcher) -> None:
        if not self._finished:
            self._windows.setdefault(name, Window(terms, launcher))

    def finish(self) -> None:
        self._finished = True
        self._windows.clear()

    def launchers(self) -> Iterable[Launcher]:
        return [window.launcher for window in self._windows.values()]

    def is_finished(self) -> bool:
        return self._finished

    def look(self) -> None:
        now = self._clock.earliest()
        for window in self._windows.values():
            window.outdated = True
            if window.unknown_zones and now >= self._zones_until:
                window.unknown_zones.clear()
                window.rewind()

    def edited(self, row_id: RowId, due: int | None) -> None:
        window = self._windows.get(row_id[0])
        if window is not None and due is not None and due <= self._until():
            window.outdated = True

    def next_time(self, now: int) -> int:
        soonest = self._avoid_until
        for window in self._windows.values():
            if window.outdated:
                return now
            if window.rows and window.is_taking():
                soonest = min(soonest, self._next_take(window, now))
        return soonest

    def _next_take(self, window: Window, now: int) -> int:
        due = max(_due(window.rows[0]), window.backoff.until)
        if self._running >= self._concurrency:
            return FOREVER  # The end of a run wakes the poller.
        return due if due > now or window.launcher.free_workers() else now + WORKER_WAIT

    def plan_swaps(self, batch: Batch) -> None:
        now, room = batch.now, self._concurrency - self._running
        if now >= self._avoid_until:
            self._avoided, self._avoid_until, self._rewound = set(), FOREVER, now
            for window in self._windows.values():
                window.rewind()
        self._deleted = 0
        for row in self._candidates(now) if room > 0 else ():
            window = self._windows[row.name]
            if room <= 0 or len(batch.swaps) >= MOST_ROWS:
                break
            if batch.has_worker(window.launcher):
                window.rows.remove(row)
                window.outdated = True
                if row.id not in batch.swaps and row.id not in self._leases:
                    room -= self._act(batch, window, row)

    def _candidates(self, now: int) -> list[Row]:
        rows = [
            row
            for window in self._windows.values()
            if now >= window.backoff.until and window.is_taking()
            for row in window.rows
            if _due(row) <= now
        ]
        return sorted(rows, key=_due)

    def plan_reads(self, batch: Batch) -> None:
        takes = min(self._concurrency, MOST_TAKES)
        if 2 * self._lost > takes > 1:
            self._scatter_until = batch.now + _SCATTER_FOR
        self._lost = 0
        for name, window in self._windows.items():
            if window.outdated:
                ahead = 0
                if self._random is not None and batch.now < self._scatter_until:
                    ahead = takes * self._random.randrange(2, _SCATTER_OVER)
                limit = (
                    min(takes + 2 * (self._deleted + window.passed), MOST_ROWS) + 2 * window.ours
                )
                scan = Scan(name, self._until(), window.offset + ahead, limit)
                batch.scan(scan, partial(self._on_scanned, window, limit, ahead > 0))

    def _until(self) -> int:
        return rules.later(self._clock.earliest(), self._horizon)

    def _act(self, batch: Batch, window: Window, row: Row) -> bool:
        """Returns whether it takes the job."""
        now, launcher, job = batch.now, window.launcher, None
        if zone_of(row) in window.unknown_zones:
            return False
        try:
            job = to_job(row)
            if job.cron and not self._find_zone(window, row, job.cron):
                return False
            terms = _terms_of(job, window.terms)
            trial = batch.needs_trial(job, terms)
            settled = Settled(job) if trial else rules.settle(job, terms, now, batch.outages)
            run = settled.job and rules.ready(settled.job, now)
            args = decode(row.args) if run else ()
        except UnreadableRowError as error:
            self._fail(batch, launcher, row, job, error)
            return False
        if run and self._leases.must_wait(run):
            self._avoid(row.id)
        elif run:
            self._leases.take(batch, row, settled, terms, launcher, self, args)
            return True
        elif not trial and settled.job == job and job.due == row.due:
            self._avoid(row.id)  # Most likely, its holder still has time to get the store back.
        else:
            self._deleted += settled.job is None
            announce = partial(notices.announce, row.id, settled, terms, launcher)
            batch.swap(swap(row.id, row, settled.job), partial(self._on_written, row.id, announce))
        return False

    def _find_zone(self, window: Window, row: Row, spec: CronSpec) -> bool:
        """A zone that is missing here is this host's fault, so the row is left as it is."""
        try:
            if (zone := zone_of(row)) and zone in spec:  # A fixed offset is stored as a number.
                read_zone(zone)
        except ValueError as error:
            if not any(each.unknown_zones for each in self._windows.values()):
                self._zones_until = self._clock.earliest() + _UNKNOWN_ZONE_WAIT
            window.unknown_zones.add(zone)
            left = f"{notices.job_label(row.id)} is left for a process that has its zone: {error}"
            window.launcher.report(ValueError(left), row.key)
            return False
        return True

    def _fail(
        self, batch: Batch, launcher: Launcher, row: Row, job: Job | None, error: Exception
    ) -> None:
        if job is None:
            change = Swap(row.id, row.version, to_failed_row(row, batch.now))
        else:
            change = swap(row.id, row, rules.fail_unrun(job, batch.now, "unknown", str(error)))
        failure = UnreadableRowError(f"{notices.job_label(row.id)} has failed: {error}")
        batch.swap(
            change, partial(self._on_written, row.id, partial(launcher.report, failure, row.key))
        )

    def _on_written(self, row_id: RowId, tell: Callable[[], None], swapped: Swapped | None) -> None:
        if swapped is Swapped.DONE:
            tell()
        elif swapped is Swapped.BUSY:
            self._avoid(row_id)

    def _on_scanned(self, window: Window, limit: int, ahead: bool, rows: Sequence[Row]) -> None:
        now = self._clock.earliest()
        others = [row for row in rows if row.id not in self._leases]
        window.rows = [row for row in others if row.id not in self._avoided]
        if zones := window.unknown_zones:  # New jobs may yet come before a row that is not due.
            window.rows = [
                row for row in window.rows if _due(row) > now or zone_of(row) not in zones
            ]
        window.ours = len(rows) - len(others)
        window.outdated = len(rows) == limit and not window.rows
        if not ahead:
            if window.has_slipped(rows) and not self._avoided:  # Else a rewind is on its way.
                self._avoid_until = self._rewound + _BLOCKED_WAIT
            window.slide(rows, others)
        elif not (window.rows and _due(window.rows[-1]) <= now):
            window.rows, window.outdated = [], True  # The backlog does not reach that far.
            self._scatter_until = 0

    def _avoid(self, row_id: RowId) -> None:
        if not self._avoided:
            self._avoid_until = self._clock.earliest() + _BLOCKED_WAIT
        self._avoided.add(row_id)
        self._avoid_until += 1000  # Or we might start again before we had got past them all.

    def has_room(self) -> bool:
        return self._running < self._concurrency

    def on_started(self, held: HeldTry) -> None:
        self._running += 1

    def on_returned(self, held: HeldTry) -> None:
        self._running -= 1
        if (window := self._windows.get(held.id[0])) is not None:
            window.backoff.note(held, self._clock.earliest())

    def on_lost_race(self, held: HeldTry, swapped: Swapped) -> None:
        self._lost += 1
        if swapped is Swapped.BUSY:
            self._avoid(held.id)

    def on_released(self, held: HeldTry, row: Row | None) -> None:
        self.edited(held.id, row and row.due)


def _due(row: Row) -> int:
    return row.due if type(row.due) is int else 0


def _terms_of(job: Job, terms: Terms) -> Terms:
    if job.cron is None:
        return terms
    try:
        return terms._replace(offer=Offer(from_spec(job.cron), job.since, catch_up=job.catch_up))
    except (ValueError, TypeError, OverflowError) as error:
        raise UnreadableRowError(f"the job's schedule cannot be read: {error}") from error
