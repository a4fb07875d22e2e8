"""All that one process says to one store about the jobs that it runs, a batch at a time.

A driver calls `step`, on one thread, at the times that `step` asks for and whenever it is woken.
Other threads reach the poller only through `post`, so nothing that it owns needs a lock.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from tickwell._stored.batch import Batch
from tickwell._stored.clock import Timekeeper
from tickwell._stored.launcher import Launcher
from tickwell._stored.leases import Leases
from tickwell._stored.outages import Outages
from tickwell._stored.row import FOREVER, Reply, RowId, Scan, Swap


class Backend(Protocol):
    """A store, without what `Store` builds on this package."""

    def exchange(
        self, swaps: Sequence[Swap], ids: Sequence[RowId], scans: Sequence[Scan]
    ) -> Reply: ...

    def disconnect(self) -> None: ...

    def _check_durable(self) -> None: ...


class Source(Protocol):
    """Jobs that this process may take: its claimed cron jobs, or the tasks of one `serve`."""

    def launchers(self) -> Iterable[Launcher]: ...

    def is_finished(self) -> bool: ...

    def look(self) -> None:
        """Have the next batch find out what others have written."""

    def edited(self, row_id: RowId, due: int | None) -> None:
        """This process has written the row."""

    def plan_swaps(self, batch: Batch) -> None: ...

    def plan_reads(self, batch: Batch) -> None:
        """A read that is not answered must be asked for again."""

    def next_time(self, now: int) -> int: ...


class Patience(NamedTuple):
    closing: int = 0  #: how long a close waits for a write that keeps failing
    starting: int = 0  #: how long a new process spares lapsed leases, in case of a recent outage


class Poller:
    def __init__(
        self, store: Backend, clock: Timekeeper, wake: Callable[[], None], patience: Patience
    ) -> None:
        self.leases = Leases(clock, wake, patience.closing)
        self.clock = clock
        self._store = store
        self._checked = False
        self._wake = wake
        self._posted: deque[Callable[[], object]] = deque()
        self._sources: list[Source] = []
        self._outages = Outages(patience.starting)

    def post(self, action: Callable[[], object]) -> None:
        """From any thread: have `action` called at the start of the next step."""
        self._posted.append(action)
        self._wake()

    def add(self, source: Source) -> None:
        if source not in self._sources:
            self._sources.append(source)

    def look(self) -> None:
        for source in self._sources:
            source.look()

    def edited(self, row_id: RowId, due: int | None) -> None:
        self.leases.doubt(row_id)
        for source in self._sources:
            source.edited(row_id, due)

    def retry_now(self) -> None:
        self._outages.retry_at = 0

    def is_idle(self) -> bool:
        return not (self._sources or self.leases or self._posted)

    def step(self) -> int:
        """Make at most one round trip. Returns the microseconds until the next step is needed."""
        while self._posted:
            self._posted.popleft()()
        self._sources = [source for source in self._sources if not source.is_finished()]
        if self.leases.collect(self.clock.earliest()):
            self.retry_now()  # A close may be waiting for that write.
        if self._monotonic() >= self._outages.retry_at:
            batch = self._plan()
            if not batch.is_empty():
                self._send(batch)
        if (backoff := self._outages.retry_at - self._monotonic()) > 0:
            return backoff
        now = self.clock.earliest()
        soonest = min([self.leases.next_time(), *(s.next_time(now) for s in self._sources)])
        return FOREVER if soonest == FOREVER else max(soonest - now, 0)

    def _monotonic(self) -> int:
        return self.clock.instant().monotonic

    def _plan(self) -> Batch:
        writable = self._monotonic() < self._outages.writable_until
        batch = Batch(self.clock.earliest(), self._outages.past, writable)
        self.leases.plan(batch)
        for source in self._sources:
            if self._outages.answering:
                source.plan_swaps(batch)
            else:
                source.look()
            source.plan_reads(batch)
        return batch

    def _send(self, batch: Batch) -> None:
        asked = self.clock.instant()
        try:
            reply = self._store.exchange(list(batch.swaps.values()), list(batch.reads), batch.scans)
            _check(reply, batch)
        except Exception as error:
            batch.fail()
            longest_wait = self.leases.longest_wait(self.clock.latest())
            self._outages.note_failure(batch, self._monotonic(), longest_wait)
            self._report(error)
            self.leases.stop_waiting(self.clock.earliest())
            return
        self.clock.note(asked, reply.now)
        self._outages.note_answer(batch, asked.monotonic, self._monotonic(), self.clock.earliest())
        batch.deliver(reply)
        if not self._checked:
            self._checked = True
            try:
                self._store._check_durable()
            except Exception as error:
                self._checked = not isinstance(error, OSError)  # That one was no verdict.
                self._report(error)

    def _report(self, error: Exception) -> None:
        """Each error handler hears of it once, however many jobs it has."""
        launchers = [launcher for source in self._sources for launcher in source.launchers()]
        for launcher in {r.audience: r for r in (*self.leases.launchers(), *launchers)}.values():
            launcher.report(error)


def _check(reply: object, batch: Batch) -> None:
    if not isinstance(reply, Reply) or type(reply.now) is not int:
        raise TypeError("a store's exchange() must return a Reply, with its clock as an int")
    if (len(reply.swapped), len(reply.scanned)) != (len(batch.swaps), len(batch.scans)):
        raise TypeError("a store's exchange() must answer each swap and each scan")
