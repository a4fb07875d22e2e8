"""Makes tickwell's outward calls fail, and gives it a job of every kind to do meanwhile."""

import asyncio
import concurrent.futures as cf
import contextlib
import io
import itertools
import logging
import threading
from datetime import UTC, datetime
from unittest import mock

import tickwell
from support import SECOND, Crank, fail
from support import Clock as SetClock
from tickwell.claims import MemoryClaims

A_WHILE = 10**9  # More calls than are made before the test ends the fault.
TICK = 0.001


class Fault(RuntimeError):
    pass


class Faults:
    """Of the calls of one kind, `count` fail, starting with call number `first`."""

    def __init__(self, kind=None, first=0, count=0, error=Fault):
        self.kind, self.first, self.count, self.error = kind, first, count, error
        self.calls, self.hits, self.active = itertools.count(), 0, False

    def reach(self, kind):
        if self.active and kind == self.kind and 0 <= next(self.calls) - self.first < self.count:
            self.hits += 1
            raise self.error(kind)

    def callback(self, kind):
        return Callback(self, kind)

    def clock(self, source):
        return Clock(self, source)

    @contextlib.contextmanager
    def in_process(self):
        """Route the log, stderr and the start of threads through `reach`."""
        logger, start = logging.getLogger("tickwell"), threading.Thread.start
        stderr = Stream(self)
        handlers = [Handler(self), logging.StreamHandler(stderr)]

        def start_or_fail(thread):
            if thread.name.startswith("tickwell"):
                self.reach("thread")
            start(thread)

        with (
            mock.patch.multiple(logger, handlers=handlers, propagate=False),
            mock.patch.object(threading.Thread, "start", start_or_fail),
            contextlib.redirect_stderr(stderr),
        ):
            yield


class Callback:
    def __init__(self, faults, kind):
        self.faults, self.kind = faults, kind

    def __call__(self, *args):
        self.faults.reach(self.kind)
        if self.faults.kind == "repr":  # Only a callback that raises is quoted.
            raise Unprintable(self.faults)

    def __repr__(self):
        self.faults.reach("repr")
        return self.kind


class Unprintable(LookupError):
    def __str__(self):
        self.args[0].reach("repr")
        return "printable"


class Handler(logging.Handler):
    def __init__(self, faults):
        super().__init__()
        self.faults = faults

    def emit(self, record):
        self.faults.reach("log")


class Stream(io.TextIOBase):
    def __init__(self, faults):
        self.faults = faults

    def write(self, text):
        self.faults.reach("stderr")


class Clock:
    def __init__(self, faults, source):
        self.faults, self.source = faults, source

    def now_ns(self):
        self.faults.reach("clock")
        return self.source.now_ns()

    def wall_ns(self):
        self.faults.reach("clock")
        return self.source.wall_ns()


class Pool(cf.Executor):
    def __init__(self, faults, inner):
        self.faults, self.inner = faults, inner

    def submit(self, fn, /, *args):
        self.faults.reach("submit")
        return self.inner.submit(fn, *args)


class Store(MemoryClaims):
    def __init__(self, faults):
        super().__init__()
        self.faults = faults

    def exchange(self, *args):
        self.faults.reach("claims")
        return super().exchange(*args)


def every_kind_of_job(executor, faults, pool, coroutines=False):
    """Calls that each start something, and return a future that ends of its own accord."""
    twice = tickwell.Retry(LookupError, attempts=2, first=TICK, wait=faults.callback("callback"))

    def broken():
        fail(Unprintable(faults))

    def watched():
        future = executor.schedule(TICK, int)
        future.add_listener(faults.callback("callback"))
        future.add_done_callback(faults.callback("callback"))
        return future

    def debounced(job):
        debouncer = tickwell.Debouncer(executor, 3, int, **job)  # Shutdown waits if `flush` fails.
        debouncer()
        return debouncer.flush()

    def at_wall_time():
        when = datetime.fromtimestamp(executor.clock.wall_ns() / SECOND + TICK, UTC)
        return executor.schedule_at(when, broken)

    def claimed(job):
        return executor.schedule_cron(
            "* * * * * *", int, tz=UTC, name="c", claims=Store(faults), catch_up=60, times=1, **job
        )

    def placed(job):
        yield lambda: executor.schedule(TICK, broken, **job)
        yield lambda: executor.schedule(0, int, timeout=60, **job)
        yield lambda: executor.schedule(0, broken, retry=twice, timeout=60, **job)
        yield lambda: executor.schedule_at_fixed_rate(TICK, broken, times=2, **job)
        yield lambda: executor.schedule_with_fixed_delay(TICK, broken, times=2, retry=twice, **job)
        yield lambda: executor.schedule_at_fixed_rate(3600, broken, **job).run_now()
        yield lambda: tickwell.retry(executor, broken, on=LookupError, attempts=2, first=0, **job)
        yield lambda: debounced(job)
        if faults.kind == "claims":
            yield lambda: claimed(job)

    yield lambda: executor.submit(int)
    yield lambda: executor.execute(broken)
    yield lambda: tickwell.with_timeout(executor, executor.new_promise(), TICK)
    yield from (watched, at_wall_time)
    yield from placed({})
    yield from placed({"run_on": pool})
    if coroutines:
        yield lambda: executor.schedule(0, asyncio.sleep, 60, timeout=TICK)
        yield lambda: executor.schedule_at_fixed_rate(TICK, asyncio.sleep, 0, times=2)


def accepted(calls):
    """The futures of the calls that did not raise."""
    futures = []
    for call in calls:
        with contextlib.suppress(Fault, MemoryError):
            futures.append(call())
    return [future for future in futures if future is not None]


def watch(executor, faults):
    executor.add_observer(faults.callback("observer"))
    executor.add_shutdown_hook(faults.callback("hook"))


def options_for(faults):
    return {"error_handler": faults.callback("handler")} if faults.kind == "handler" else {}


class ByHand:
    """A ManualExecutor, whose time and `run_on` executor move only when the test says so."""

    def __init__(self, faults):
        self.faults, self.clock, self.crank = faults, SetClock(), Crank()
        self.executor = self.make(faults.clock(self.clock))
        self.pool = Pool(faults, self.crank)

    def make(self, clock):
        wakeup = self.faults.callback("callback")
        executor = tickwell.ManualExecutor(clock=clock, wakeup=wakeup, **options_for(self.faults))
        watch(executor, self.faults)
        return executor

    def turn(self):
        self.executor.run_due()
        return self.executor.timeout() == 0

    def run(self, steps, step_ns=10**6):
        for _ in range(steps):
            self.clock.now += step_ns
            for passes in itertools.count():
                assert passes < 50, "the loop spins"
                if not (self.turn() | any(list(iter(self.crank.turn, False)))):
                    break

    def shut_down(self):
        self.faults.active = True
        with contextlib.suppress(Fault):
            self.executor.shutdown(wait=False)
        self.faults.active = False
        self.executor.shutdown(wait=False)
        self.run(2)
        assert self.executor.is_terminated(), "it never terminated"
        assert self.executor.stats().pending == 0

    def check(self):
        beat = self.executor.schedule_at_fixed_rate(TICK, int)
        self.faults.active = True
        futures = accepted(every_kind_of_job(self.executor, self.faults, self.pool))
        self.run(6)
        self.faults.active = False
        self.recover(beat, futures)

    def recover(self, beat, futures):
        beats = beat.runs
        self.run(8)
        for _ in range(20):  # A store that was down is asked again later.
            self.run(not all(future.done() for future in futures), SECOND)
        assert beat.runs > beats, "the heartbeat stopped"
        left = [future for future in futures if not future.done()]
        assert not left, left
        self.shut_down()
