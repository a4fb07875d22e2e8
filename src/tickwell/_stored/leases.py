"""The leases that this process holds: it takes, renews and ends them. Only the poller calls it.

Whenever a swap loses, or its reply is lost, the row is read again, and we go on if our token is
in it. Nothing else tells whether we hold a job.
"""

import os
import socket
from collections import deque
from collections.abc import Callable
from functools import partial

from tickwell._stored import notices, rules
from tickwell._stored.batch import Batch
from tickwell._stored.clock import Timekeeper
from tickwell._stored.held import HeldTry
from tickwell._stored.holding import Holding, Phase, Taker
from tickwell._stored.job import DIED, Job, Owed, UnreadableRowError, random_id, swap, to_job
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import FOREVER, Row, RowId, Swapped
from tickwell._stored.rules import Settled, Terms

_BUSY_WAIT = 100_000


class Leases:
    def __init__(self, clock: Timekeeper, wake: Callable[[], None], close_patience: int) -> None:
        self._close_patience = close_patience
        self._clock = clock
        self._wake = wake
        self._holder = f"{socket.gethostname()}:{os.getpid()}"
        self._holdings: dict[RowId, Holding] = {}
        self._just_started: list[HeldTry] = []
        self._returned: deque[HeldTry] = deque()  # Any thread appends.

    def __contains__(self, row_id: RowId) -> bool:
        return row_id in self._holdings

    def __len__(self) -> int:
        return len(self._holdings)

    def launchers(self) -> list[Launcher]:
        return [holding.held.launcher for holding in self._holdings.values()]

    def expects_returns(self) -> bool:
        """Whether any try that the last batch started is still going."""
        return any(held.ending is None for held in self._just_started)

    def must_wait(self, run: Owed) -> bool:
        """Runs that may be what kills their process go one at a time, to spare the others."""
        return run.reruns >= 2 and any(h.held.run.reruns >= 2 for h in self._holdings.values())

    def longest_wait(self, now: int) -> int:
        """How long a store that is down may be left alone."""
        return min((each.longest_wait(now) for each in self._holdings.values()), default=FOREVER)

    def take(
        self,
        batch: Batch,
        old: Row,
        settled: Settled,
        terms: Terms,
        launcher: Launcher,
        taker: Taker,
        args: tuple[object, ...] = (),
        extra: Owed | None = None,
    ) -> None:
        """Take the run that `settled` owes, or else hold the job for `extra`."""
        assert settled.job is not None
        lease = rules.new_lease(settled.job, extra, terms, batch.now, random_id(), self._holder)
        job = rules.take(settled.job, lease)
        change = swap(old.id, old, job)
        assert change.row is not None
        held = HeldTry(old.id, lease, args, terms, launcher, self._clock, self._on_return)
        holding = self._holdings[old.id] = Holding(held, taker, old, settled, job, change.row)
        batch.use_worker(launcher)
        batch.swap(change, partial(self._on_taken, holding))

    def doubt(self, row_id: RowId) -> None:
        """This process has edited the row."""
        if holding := self._holdings.get(row_id):
            holding.in_doubt = True

    def doubt_all(self) -> None:
        for holding in self._holdings.values():
            holding.in_doubt = True

    def has_unwritten(self) -> bool:
        """From any thread: whether we hold a job with no try in progress."""
        return any(each.is_awaited() for each in list(self._holdings.values()))

    def collect(self, now: int) -> bool:
        """Take in the tries that are over, or have waited too long. Returns whether any were."""
        for each in self._holdings.values():
            if each.abandon_at() <= now:
                each.held.abandon()
        found, self._just_started = bool(self._returned), []
        while self._returned:
            held = self._returned.popleft()
            if (holding := self._holdings.get(held.id)) is None:
                continue
            if holding.phase in (Phase.RUNNING, Phase.LOST):
                holding.taker.on_returned(held)
            holding.phase, holding.since = Phase.ENDING, now
            if held.refusal is not None:
                held.launcher.report(held.refusal, held.id[1])
        return found

    def plan(self, batch: Batch) -> None:
        now = batch.now
        holdings = [each for each in self._holdings.values() if each.next_time() <= now]
        if any(each.phase is Phase.RUNNING and not each.in_doubt for each in holdings):
            everyone = self._holdings.values()  # One renewal is due, so they all are made.
            holdings = [h for h in everyone if h.phase is not Phase.LOST and h.busy_until <= now]
        for holding in holdings:
            held = holding.held
            if holding.in_doubt:
                batch.read(held.id, partial(self._on_read, holding))
            elif holding.phase is Phase.ENDING:
                self._finish(batch, holding)
            else:
                self._write(batch, holding, rules.renew(holding.job, held.lease, held.terms, now))

    def next_time(self) -> int:
        holdings = self._holdings.values()
        return min((min(h.next_time(), h.abandon_at()) for h in holdings), default=FOREVER)

    def stop_waiting(self, now: int) -> None:
        """After a write that failed: a store in trouble must not hold up an ending for ever."""
        for holding in list(self._holdings.values()):
            held, idle = holding.held, holding.phase in (Phase.TAKING, Phase.ENDING)
            if not idle or now < holding.since + self._close_patience:
                continue
            holding.stop_holding_close()
            if not held.launcher.is_open() and not held.holds_lease():
                if held.started:
                    notices.warn_lost_lease(held.id, "its outcome could not be recorded")
                self._release(holding, None)

    def _on_return(self, held: HeldTry) -> None:
        self._returned.append(held)
        self._wake()

    def _on_taken(self, holding: Holding, swapped: Swapped | None) -> None:
        if swapped is Swapped.DONE:
            self._start(holding, True)
            return
        holding.in_doubt = True  # Even CHANGED may be our own write, which the store has repeated.
        if swapped is not None:
            holding.taker.on_lost_race(holding.held, swapped)
        if swapped is Swapped.BUSY:
            self._release(holding, holding.before)

    def _start(self, holding: Holding, has_room: bool) -> None:
        held, now = holding.held, self._clock.earliest()
        notices.announce(held.id, holding.settled, held.terms, held.launcher)
        if not held.holds_lease():
            notices.warn_lost_lease(held.id, "it must take it again: the store was slow to answer")
        if now < held.run.at or not has_room or not held.holds_lease():  # A clock can step back.
            held.abandon()
            return
        holding.phase = Phase.RUNNING
        self._just_started.append(held)
        holding.taker.on_started(held)
        try:
            holding.start_by = rules.later(now, held.launcher.start(held, now - held.run.at))
        except Exception as error:
            held.turned_away()
            held.ended(error)
            held.returned()

    def _finish(self, batch: Batch, holding: Holding) -> None:
        held = holding.held
        assert held.ending is not None
        self._write(batch, holding, rules.finish(holding.job, held.lease, held.terms, held.ending))

    def _write(self, batch: Batch, holding: Holding, job: Job | None) -> None:
        change = swap(holding.held.id, holding.row, job)
        batch.swap(change, partial(self._on_written, holding, job, change.row))

    def _on_written(
        self, holding: Holding, job: Job | None, row: Row | None, swapped: Swapped | None
    ) -> None:
        held = holding.held
        if swapped is Swapped.BUSY:
            holding.busy_until = self._clock.earliest() + _BUSY_WAIT
            self.stop_waiting(self._clock.earliest())
        elif swapped is not Swapped.DONE:
            holding.in_doubt = True
        elif job is not None and row is not None and job.lease is not None:
            holding.job, holding.row, held.lease = job, row, job.lease
        else:
            self._release(holding, row)

    def _on_read(self, holding: Holding, row: Row | None) -> None:
        held, job = holding.held, _job_of(row)
        if row and job and job.lease and job.lease.token == held.lease.token:
            holding.job, holding.row, held.lease, holding.in_doubt = job, row, job.lease, False
            if holding.phase is Phase.TAKING:
                self._start(holding, holding.taker.has_room() and held.launcher.free_workers() > 0)
        elif holding.phase is Phase.RUNNING:
            holding.phase, held.lease = Phase.LOST, held.lease._replace(expires=0)
        else:
            if job is not None and _is_recorded_as_dead(job, held):
                notices.warn_lost_lease(held.id, "its outcome is not recorded")
            self._release(holding, row)

    def _release(self, holding: Holding, row: Row | None) -> None:
        held = holding.held
        if self._holdings.pop(held.id, None) is None:
            return
        error, held.unreported = held.unreported, None
        if error is not None and held.lease.last and not held.extra:
            held.launcher.report(error, held.id[1])  # It was replaced, and so had no other try.
        holding.stop_holding_close()
        holding.taker.on_released(held, row)


def _job_of(row: Row | None) -> Job | None:
    try:
        return None if row is None else to_job(row)
    except UnreadableRowError:
        return None


def _is_recorded_as_dead(job: Job, held: HeldTry) -> bool:
    ours = (held.lease.started, held.lease.holder, DIED)
    found = any((each.started, each.holder, each.error) == ours for each in job.history)
    return held.started and (found or held.lease.expires == 0)
