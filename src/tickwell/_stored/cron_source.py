"""The claimed cron jobs of this process: which rows to read, and which to take.

Each job is in one place: asleep in the heap, due in its pool's queue, waiting for its row to be
read, or in the hands of a batch or a lease. Seeing its row puts it back in the heap. A swap is
made on the row as last seen, since one that is out of date only loses.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from random import Random

from tickwell._stored import notices, rules
from tickwell._stored.backoff import WORKER_WAIT
from tickwell._stored.batch import MOST_ROWS, MOST_TAKES, Batch
from tickwell._stored.claimed import ClaimedJob
from tickwell._stored.clock import Timekeeper
from tickwell._stored.held import HeldTry
from tickwell._stored.job import Job, swap
from tickwell._stored.launcher import Launcher
from tickwell._stored.leases import Leases
from tickwell._stored.row import CLAIMED, FOREVER, Row, RowId, Scan, Swapped
from tickwell._stored.rules import Outage, Settled

_CHECKED_IN_TURN = 16  # A row that is deleted is in no scan, so each look reads a few by name.
_OF_OTHER_SERVICES = 1000
_BLOCKED_WAIT = 1_000_000
_BUSY_WAIT = 100_000


class CronSource:
    """`random` spreads a fleet over the jobs of a burst."""

    def __init__(self, leases: Leases, clock: Timekeeper, random: Random | None) -> None:
        self._leases = leases
        self._clock = clock
        self._random = random
        self._jobs: dict[RowId, list[ClaimedJob]] = {}  # Two executors may each have one.
        self._heap: list[tuple[int, int, RowId]] = []  # An entry counts if a job has that `wake`.
        self._order = itertools.count()
        self._due: dict[Hashable, dict[ClaimedJob, None]] = {}  # Each is in order, and not empty.
        self._new: dict[ClaimedJob, None] = {}  # These need a write, and no worker.
        self._unread: dict[RowId, None] = {}
        self._turn: deque[RowId] = deque()
        self._looking = False
        self._outdated = 0  # How many rows the last batch found changed.
        self._outages: Sequence[Outage] = ()

    def add(self, job: ClaimedJob) -> None:
        self._jobs.setdefault(job.id, []).append(job)
        self.refresh(job)

    def remove(self, job: ClaimedJob) -> None:
        job.wake = FOREVER
        if others := [other for other in self._jobs.pop(job.id, ()) if other is not job]:
            self._jobs[job.id] = others
        self._new.pop(job, None)
        queue = self._due.get(job.launcher.pool, {})
        if job in queue and len(queue) == 1:
            del self._due[job.launcher.pool]
        queue.pop(job, None)
        if len(self._heap) > 4 * len(self._jobs) + 64:
            self._heap = sorted(filter(self._sleepers, self._heap))

    def refresh(self, job: ClaimedJob) -> None:
        self.edited(job.id, None)

    def launchers(self) -> Iterable[Launcher]:
        return [job.launcher for jobs in self._jobs.values() for job in jobs]

    def is_finished(self) -> bool:
        return not self._jobs

    def look(self) -> None:
        self._looking = True

    def edited(self, row_id: RowId, due: int | None) -> None:
        if row_id in self._jobs:
            self._unread[row_id] = None

    def next_time(self, now: int) -> int:
        if self._unread or self._new or self._looking:
            return now
        heap = self._heap
        while heap and not self._sleepers(heap[0]):
            heapq.heappop(heap)
        soonest = heap[0][0] if heap else FOREVER
        for queue in self._due.values():
            free = next(iter(queue)).launcher.free_workers()
            soonest = min(soonest, now if free else now + WORKER_WAIT)
        return soonest

    def plan_swaps(self, batch: Batch) -> None:
        self._outages = batch.outages
        for job in list(itertools.islice(self._new, MOST_ROWS)):
            del self._new[job]
            if self._is_free(batch, job) and (first := job.first_job()) is not None:
                self._write(batch, job, Settled(first))
        self._queue_those_due(batch.now)
        for pool, queue in list(self._due.items()):
            for job in list(itertools.islice(queue, MOST_ROWS)):
                if len(batch.swaps) >= MOST_ROWS or not batch.has_worker(job.launcher):
                    break
                del queue[job]
                if job.wake <= batch.now and self._is_free(batch, job):
                    self._act(batch, job)
            if not queue:
                del self._due[pool]

    def plan_reads(self, batch: Batch) -> None:
        wanted = list(itertools.islice(self._unread, MOST_ROWS))
        if batch.swaps:  # Others are taking these too, so find out which are left to take next.
            for queue in self._due.values():
                wanted += [job.id for job in itertools.islice(queue, 2 * self._outdated)]
        self._outdated = 0
        if self._looking:
            # We know our own slots. This finds the rest: runs that are asked for or given back.
            limit = MOST_TAKES if self._due else len(self._jobs) + _OF_OTHER_SERVICES
            batch.scan(Scan(CLAIMED, batch.now, 0, limit), self._on_scanned)
            self._turn = self._turn or deque(self._jobs)
            wanted += [self._turn.popleft() for _ in range(min(_CHECKED_IN_TURN, len(self._turn)))]
        for row_id in dict.fromkeys(wanted[:MOST_ROWS]):
            batch.read(row_id, partial(self._see, row_id))

    def _queue_those_due(self, now: int) -> None:
        arrivals = []
        while self._heap and self._heap[0][0] <= now:
            arrivals += self._sleepers(heapq.heappop(self._heap))
        if self._random is not None:
            self._random.shuffle(arrivals)
        for job in arrivals:
            self._due.setdefault(job.launcher.pool, {})[job] = None

    def _sleepers(self, entry: tuple[int, int, RowId]) -> list[ClaimedJob]:
        return [job for job in self._jobs.get(entry[2], ()) if job.wake == entry[0]]

    def _is_free(self, batch: Batch, job: ClaimedJob) -> bool:
        """If not, then the row will be seen again when that batch or lease is over."""
        return job.launcher.is_open() and job.id not in batch.swaps and job.id not in self._leases

    def _act(self, batch: Batch, job: ClaimedJob) -> None:
        now, terms, row, stored = batch.now, job.terms, job.row, job.job
        job.wake = FOREVER
        if row is None or stored is None or job.id in self._unread:
            self._unread[job.id] = None
            return
        if batch.needs_trial(stored, terms):
            self._write(batch, job, Settled(stored))
            return
        extra = asked if (asked := job.extra) is not None and asked.at <= now else None
        settled, run = Settled(stored), None
        if not job.launcher.is_paused():
            settled = rules.settle(stored, terms, now, batch.outages)
            run = settled.job and rules.ready(settled.job, now)
        if extra is not None and not (run and job.ran_extra_last):  # They take turns.
            settled = rules.settle(stored, terms._replace(offer=None), now, batch.outages)
            run = extra if settled.job and settled.job.lease is None else None
        if run and self._leases.must_wait(run):
            self._sleep(job, now + _BLOCKED_WAIT)
        elif run:
            taker, extra = _Taker(self, job), extra if run is extra else None
            self._leases.take(batch, row, settled, terms, job.launcher, taker, extra=extra)
        elif settled.job != stored:
            self._write(batch, job, settled)
        else:
            self._unread[job.id] = None

    def _write(self, batch: Batch, job: ClaimedJob, settled: Settled) -> None:
        change = swap(job.id, job.row, settled.job)
        batch.swap(change, partial(self._on_written, job, settled, change.row))

    def _on_written(
        self, job: ClaimedJob, settled: Settled, row: Row | None, swapped: Swapped | None
    ) -> None:
        if swapped is Swapped.DONE:
            notices.announce(job.id, settled, job.terms, job.launcher)
            self._see(job.id, row)
        elif swapped is Swapped.BUSY:
            job.row = None  # So it is read again.
            self._sleep(job, self._clock.earliest() + _BUSY_WAIT)
        else:
            self.refresh(job)

    def _lost_race(self, job: ClaimedJob, swapped: Swapped | None) -> None:
        self._outdated += 1
        if swapped is Swapped.BUSY:
            job.backoff.until = max(job.backoff.until, self._clock.earliest() + _BUSY_WAIT)

    def _on_scanned(self, rows: Sequence[Row]) -> None:
        self._looking = False
        for row in rows:
            self._see(row.id, row)

    def _see(self, row_id: RowId, row: Row | None) -> None:
        self._unread.pop(row_id, None)
        now = self._clock.earliest()
        for job in self._jobs.get(row_id, ()):
            if job.wake <= now and row and job.row and row.version != job.row.version:
                self._outdated += 1
            job.see(row, now)
            if row_id in self._leases:
                job.wake = FOREVER
            elif row is None or (job.job is not None and _lacks_schedule(job.job)):
                job.wake = FOREVER
                self._new[job] = None
            else:
                self._sleep(job, max(job.next_look(now, self._outages), job.backoff.until))

    def _sleep(self, job: ClaimedJob, until: int) -> None:
        if until != job.wake:
            job.wake = until
            if until != FOREVER:
                heapq.heappush(self._heap, (until, next(self._order), job.id))


def _lacks_schedule(job: Job) -> bool:
    return job.schedule is None and not job.cancelled


class _Taker:
    def __init__(self, source: CronSource, job: ClaimedJob) -> None:
        self._source = source
        self._job = job

    def has_room(self) -> bool:
        return True

    def on_started(self, held: HeldTry) -> None:
        self._job.note_started(held)

    def on_returned(self, held: HeldTry) -> None:
        self._job.note_returned(held, self._source._clock.earliest())

    def on_lost_race(self, held: HeldTry, swapped: Swapped) -> None:
        self._source._lost_race(self._job, swapped)

    def on_released(self, held: HeldTry, row: Row | None) -> None:
        self._source._see(held.id, row)
