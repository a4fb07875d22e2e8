"""Processes of a fleet in virtual time, and a store that fails on request."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import tickwell
from support import PATIENCE, nothing
from tickwell.claims import MemoryClaims, Swapped
from tickwell.testing import VirtualExecutor

SLOT = datetime(2026, 1, 1, 2, 30, tzinfo=UTC)
SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class Flaky(MemoryClaims):
    def __init__(self, poll=1):
        super().__init__()
        self._poll_ns = int(poll * 10**9)
        self.down = self.read_only = False
        self.replies_to_lose = 0  # So many writes are made, and then raise.
        self.locked = set()  # The keys of rows that somebody's transaction has.
        self.skew = timedelta()
        self.before = nothing
        self.calls = self.commits = self.rows_read = 0

    def exchange(self, swaps, ids, scans):
        self.calls += 1
        self.before(swaps)
        if self.down or (self.read_only and swaps):
            raise ConnectionError("the store is down")
        reply = super().exchange([s for s in swaps if s.id[1] not in self.locked], ids, scans)
        self.commits += bool(swaps)
        self.rows_read += len(reply.found) + sum(map(len, reply.scanned))
        if swaps and self.replies_to_lose:
            self.replies_to_lose -= 1
            raise ConnectionError("the reply is lost")
        made = iter(reply.swapped)
        swapped = [Swapped.BUSY if s.id[1] in self.locked else next(made) for s in swaps]
        return reply._replace(
            now=reply.now + self.skew // timedelta(microseconds=1), swapped=swapped
        )

    @contextmanager
    def outage(self):
        self.down = True
        yield
        self.down = False

    def elsewhere(self):
        """The same rows, as another process has them."""
        other = Flaky(self._poll_ns / 1e9)
        other._rows, other._ids, other._queues = self._rows, self._ids, self._queues
        return other


class _Virtual:
    """A process in virtual time, which notes its runs and its errors."""

    def __init__(self, fn, at, max_pending=None):
        self.runs, self.calls, self.errors, self._fn = [], [], [], fn
        self.executor = VirtualExecutor(
            start=at, error_handler=self.errors.append, max_pending=max_pending
        )

    def record(self, *args):
        self.runs.append(tickwell.current_run())
        self.calls.append(args)
        return self._fn(*args)

    @property
    def now(self):
        return datetime.fromtimestamp(self.executor.clock.wall_ns() / 1e9, UTC)

    @property
    def slots(self):
        return [run.slot for run in self.runs]

    def advance(self, duration=0):
        self.executor.advance(duration)
        return self

    def until(self, when):
        return self.advance(when - self.now)


class Process(_Virtual):
    """It has one claimed cron job, by default a nightly one named "n"."""

    def __init__(self, store, fn=nothing, at=SLOT - DAY / 2, cron="30 2 * * *", **options):
        super().__init__(fn, at)
        options = {"tz": "UTC", "name": "n", **options}
        self.job = self.executor.schedule_cron(cron, self.record, claims=store, **options)


class App(_Virtual):
    """It serves one task, named "t"."""

    def __init__(self, store, fn=nothing, at=SLOT, concurrency=10, max_pending=None, **options):
        super().__init__(fn, at, max_pending)
        self.task = store.task("t", **options)(self.record)
        self.serving = store.serve(self.executor, concurrency=concurrency)


@contextmanager
def frozen(run, then=nothing):
    """Call `run(fn)` on another thread, and stand still inside `fn` for the length of the block.

    In virtual time that process renews nothing, so the others take it for dead.
    """
    entered, leave = threading.Event(), threading.Event()

    def fn(*args):
        entered.set()
        assert leave.wait(PATIENCE)
        then()

    thread = threading.Thread(target=run, args=(fn,))
    thread.start()
    try:
        assert entered.wait(PATIENCE)
        yield
    finally:
        leave.set()
        thread.join()


def holding(store, then=nothing, at=SLOT - SECOND, **options):
    """Another process is in the run that it starts within a second of `at`."""
    return frozen(lambda fn: Process(store, fn, at, **options).advance(1), then)


def due_now(executor, store, fn, *args, name="n", **options):
    """A job in real time, whose only slot for a long while has just passed."""
    options = {"claims": store, "name": name, "catch_up": 5000 * DAY, **options}
    return executor.schedule_cron("@every 96000h", fn, *args, tz="UTC", **options)


def only(store, name="n"):
    [job] = store.jobs(name)
    return job
