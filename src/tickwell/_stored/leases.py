"""The leases that this process holds: it takes, renews and ends them. Only the poller calls it.

    taking --> running --> returned --> released

Whenever a swap loses, or its reply is lost, the row is read again, and we go on if our token is
in it. Nothing else tells whether we hold a job.
"""

import os
import socket
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from tickwell._stored import notices, rules
from tickwell._stored.batch import Batch
from tickwell._stored.clock import Timekeeper
from tickwell._stored.held import HeldTry
from tickwell._stored.job import DIED, Job, Owed, UnreadableRowError, random_id, swap, to_job
from tickwell._stored.row import FOREVER, Row, RowId, Swapped
from tickwell._stored.rules import Settled, Terms
from tickwell._stored.runner import Runner

_BUSY_WAIT = 100_000


class Taker(Protocol):
    """Whoever chose to take a job."""

    def has_room(self) -> bool:
        """Whether a try may start, whose taking was in doubt for a while."""

    def on_started(self, held: HeldTry) -> None: ...

    def on_returned(self, held: HeldTry) -> None:
        """It comes after each `on_started`, and before the outcome is written."""

    def on_lost_race(self, held: HeldTry, swapped: Swapped) -> None: ...

    def on_released(self, held: HeldTry, row: Row | None) -> None:
        """`row` is the latest that we know of."""


class _Holding:
    def __init__(
        self, held: HeldTry, taker: Taker, before: Row, settled: Settled, job: Job, row: Row
    ) -> None:
        self.held = held
        self.taker = taker
        self.before = before
        self.job = job
        self.row = row
        self.unannounced: Settled | None = settled  # None once the taking is confirmed.
        self.in_doubt = False
        self.running = False
        self.returned_at: int | None = None
        self.not_before = 0
        self.let_close: Callable[[], None] | None = held.runner.hold()

    def renew_at(self) -> int:
        return self.held.lease.expires - self.held.terms.lease * 2 // 3

    def longest_wait(self, now: int) -> int:
        """We must be back before the lease lapses, or within the third of one that others wait."""
        left = self.held.lease.expires - now
        wait = self.held.terms.lease // 6
        return max(min(wait, left // 2) if left > 0 else wait, min(wait, _BUSY_WAIT), 1000)

    def stop_holding_close(self) -> None:
        let_close, self.let_close = self.let_close, None
        then, self.held.then = self.held.then, None
        for call in filter(None, (then, let_close)):
            call()


class Leases:
    def __init__(self, clock: Timekeeper, wake: Callable[[], None], close_patience: int) -> None:
        self._close_patience = close_patience
        self._clock = clock
        self._wake = wake
        self._holder = f"{socket.gethostname()}:{os.getpid()}"
        self._holdings: dict[RowId, _Holding] = {}
        self._just_started: list[HeldTry] = []
        self._returned: deque[HeldTry] = deque()  # Any thread appends.

    def __contains__(self, row_id: RowId) -> bool:
        return row_id in self._holdings

    def __len__(self) -> int:
        return len(self._holdings)

    def runners(self) -> list[Runner]:
        return [holding.held.runner for holding in self._holdings.values()]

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
        runner: Runner,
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
        held = HeldTry(old.id, lease, args, terms, runner, self._clock, self._on_return)
        holding = self._holdings[old.id] = _Holding(held, taker, old, settled, job, change.row)
        batch.use_worker(runner)
        batch.swap(change, partial(self._on_taken, holding))

    def doubt(self, row_id: RowId) -> None:
        """This process has edited the row."""
        if holding := self._holdings.get(row_id):
            holding.in_doubt = True

    def collect(self, now: int) -> bool:
        """Take in the tries that have returned. Returns whether there were any."""
        found, self._just_started = bool(self._returned), []
        while self._returned:
            held = self._returned.popleft()
            holding = self._holdings[held.id]
            holding.returned_at = now
            if holding.running:
                holding.running = False
                holding.taker.on_returned(held)
            if held.refusal is not None:
                held.runner.report(held.refusal, held.id[1])
        return found

    def plan(self, batch: Batch) -> None:
        now, holdings = batch.now, self._holdings.values()
        renewing = any(h.running and max(h.renew_at(), h.not_before) <= now for h in holdings)
        for holding in list(holdings):
            if now < holding.not_before and not (holding.returned_at and holding.in_doubt):
                continue
            if holding.in_doubt:
                batch.read(holding.held.id, partial(self._on_read, holding))
            elif holding.returned_at is not None:
                self._finish(batch, holding)
            elif renewing:
                job = rules.renew(holding.job, holding.held.lease, holding.held.terms, now)
                self._write(batch, holding, job)

    def next_time(self) -> int:
        return min(map(self._next_time, self._holdings.values()), default=FOREVER)

    def _next_time(self, holding: _Holding) -> int:
        if holding.returned_at is not None and holding.in_doubt:
            return 0
        urgent = holding.in_doubt or holding.returned_at is not None
        return max(0 if urgent else holding.renew_at(), holding.not_before)

    def stop_waiting(self, now: int) -> None:
        """After a write that failed: a store in trouble must not hold up an ending for ever."""
        for holding in list(self._holdings.values()):
            held = holding.held
            idle_since = held.lease.started if holding.unannounced else holding.returned_at
            if idle_since is None or now < idle_since + self._close_patience:
                continue
            holding.stop_holding_close()
            if not held.runner.is_open() and not held.holds_lease():
                if held.started:
                    notices.warn_lost_lease(held.id, "its outcome could not be recorded")
                self._release(holding, None)

    def _on_return(self, held: HeldTry) -> None:
        self._returned.append(held)
        self._wake()

    def _on_taken(self, holding: _Holding, swapped: Swapped | None) -> None:
        if swapped is Swapped.DONE:
            self._start(holding, True)
            return
        holding.in_doubt = True  # Even CHANGED may be our own write, which the store has repeated.
        if swapped is not None:
            holding.taker.on_lost_race(holding.held, swapped)
        if swapped is Swapped.BUSY:
            self._release(holding, holding.before)

    def _start(self, holding: _Holding, has_room: bool) -> None:
        held, settled, holding.unannounced = holding.held, holding.unannounced, None
        assert settled is not None
        notices.announce(held.id, settled, held.terms, held.runner)
        late = self._clock.earliest() - held.run.at  # It is negative if the clock has stepped back.
        if not held.holds_lease():
            notices.warn_lost_lease(held.id, "it must take it again: the store was slow to answer")
        if late < 0 or not has_room or not held.holds_lease():
            held.undo()
            return
        holding.running = True
        self._just_started.append(held)
        holding.taker.on_started(held)
        try:
            held.runner.start(held, late)
        except Exception as error:
            held.turned_away()
            held.ended(error)
            held.returned()

    def _finish(self, batch: Batch, holding: _Holding) -> None:
        held = holding.held
        assert held.ending is not None
        self._write(batch, holding, rules.finish(holding.job, held.lease, held.terms, held.ending))

    def _write(self, batch: Batch, holding: _Holding, job: Job | None) -> None:
        change = swap(holding.held.id, holding.row, job)
        batch.swap(change, partial(self._on_written, holding, job, change.row))

    def _on_written(
        self, holding: _Holding, job: Job | None, row: Row | None, swapped: Swapped | None
    ) -> None:
        held = holding.held
        if swapped is Swapped.BUSY:
            holding.not_before = self._clock.earliest() + _BUSY_WAIT
            self.stop_waiting(self._clock.earliest())
        elif swapped is not Swapped.DONE:
            holding.in_doubt = True
        elif job is not None and row is not None and job.lease is not None:
            holding.job, holding.row, held.lease = job, row, job.lease
        else:
            self._release(holding, row)

    def _on_read(self, holding: _Holding, row: Row | None) -> None:
        held, job = holding.held, _job_of(row)
        if row and job and job.lease and job.lease.token == held.lease.token:
            holding.job, holding.row, held.lease, holding.in_doubt = job, row, job.lease, False
            if holding.unannounced:
                self._start(holding, holding.taker.has_room() and held.runner.free_workers() > 0)
        elif holding.running:  # It stays here until it returns, so that we never overlap it.
            held.lease = held.lease._replace(expires=0)
            holding.not_before = FOREVER
        else:
            if job is not None and _is_recorded_as_dead(job, held):
                notices.warn_lost_lease(held.id, "its outcome is not recorded")
            self._release(holding, row)

    def _release(self, holding: _Holding, row: Row | None) -> None:
        held = holding.held
        if self._holdings.pop(held.id, None) is None:
            return
        error, held.unreported = held.unreported, None
        if error is not None and held.lease.last and not held.extra:
            held.runner.report(error, held.id[1])  # It was replaced, and so had no other try.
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
