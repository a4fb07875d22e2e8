"""Eight threads mix every operation, under signals, forks, faults and aggressive collection.

It checks that each accepted job ran exactly once or was cancelled, that none ran early, that no
future is pending at termination, and that memory stays flat. `make stress` runs it on both forms.
"""

import argparse
import concurrent.futures as cf
import gc
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress

import tickwell

THREADS = 8
PER_ROUND = 50_000
FORKS_PER_ROUND = 4
TWICE = tickwell.Retry(LookupError, attempts=2, first=0)

# Without the GIL, CPython itself can leave a dict locked in the child of a busy process.
CAN_FORK = hasattr(os, "fork") and getattr(sys, "_is_gil_enabled", lambda: True)()


class Fault(RuntimeError):
    """What our callbacks, log handler, `run_on` executor and thread starts raise at random."""

    injected = itertools.count()

    @classmethod
    def maybe(cls, chance):
        if random.random() < chance:
            next(cls.injected)
            raise cls


class Faulty:
    """A callback that does its work and then may raise, as may its `repr`."""

    def __init__(self, fn):
        self.fn = fn

    def __call__(self, *args):
        self.fn(*args)
        Fault.maybe(0.02)

    def __repr__(self):
        Fault.maybe(0.5)
        return "faulty"


class Refusing(cf.Executor):
    def submit(self, fn):
        Fault.maybe(0.1)
        return tickwell.blocking().submit(fn)


def start_or_fail(thread, start=threading.Thread.start):
    if "-worker-" in thread.name and not thread.name.endswith("-worker-1"):
        Fault.maybe(0.5)
    start(thread)


class Record:
    """One job, and everything that happened to it."""

    def __init__(self):
        self.future = None
        self.runs, self.told, self.cancels = [], [], []
        self.floor = 0  # It may not start before this.
        self.tries = 1
        self.pid = os.getpid()  # A finalizer may schedule a job in a forked child.

    def __call__(self, fails=False):
        self.runs.append(tickwell.now_ns())
        if fails:
            raise LookupError

    def check(self):
        future = self.future
        assert future.done(), f"pending at termination: {future}"
        assert all(told == [future] for told in self.told), f"not told exactly once: {future}"
        wins = self.cancels if self.tries == 1 else filter(None, self.cancels)
        assert all(won == future.cancelled() for won in wins), f"cancel lied: {future}"
        if isinstance(future, tickwell.PeriodicFuture):
            assert len(self.runs) == future.runs, f"runs were miscounted: {future}"
        else:
            if future.cancelled():
                expected = range(self.tries)
            elif isinstance(future.exception(), Fault):  # Its `run_on` refused it.
                expected = [0]
            else:
                expected = range(1, self.tries + 1)  # Shutdown may rule out the second.
            assert len(self.runs) in expected, f"ran {len(self.runs)}x: {future}"
            deadline = max(getattr(future, "deadline_ns", 0), self.floor)
            assert all(run >= deadline for run in self.runs), f"early: {future}"


class Litter:
    """Acts from its finalizer, on whichever thread collects it."""

    def __init__(self, act):
        self.cycle, self.act = self, act

    def __del__(self):
        self.act()


class Round:
    """One executor, from first use to a shutdown that races with its callers."""

    def __init__(self, seed, size):
        self.draw = random.Random(seed)
        self.size = size
        self.failures = []
        self.executor = tickwell.ScheduledExecutor(
            workers=self.draw.choice([0, 0, 3]),
            error_handler=Faulty(self.failures.append),
            slow_job=None,
        )
        self.executor.start()
        if self.draw.random() < 0.3:
            self.executor.add_observer(Faulty(id))
        self.beat = self.executor.schedule_at_fixed_rate(0.01, int, survive_fork=True)
        self.forks = sorted(self.draw.sample(range(size * 3 // 4), FORKS_PER_ROUND * CAN_FORK))
        self.children = []
        self.records, self.extras, self.executed = [], [], []
        self.operations = itertools.count()

    def add(self, method, *args, delay=0, fails=False, **options):
        record = Record()
        record.tries += "retry" in options
        record.floor = tickwell.now_ns() + int(delay * 1e9)
        with suppress(tickwell.ShutdownError):
            record.future = method(*args, record, fails, **options)
            (self.executed if record.future is None else self.records).append(record)

    def pick(self, draw):
        return self.records[-draw.randint(1, min(len(self.records), 64))]

    def act_safely(self, draw):
        """What a signal handler or a finalizer may do."""
        choice, delay = draw.random(), draw.choice([0, 0.0001, 0.002, 0.02])
        if choice < 0.4 or not self.records:
            self.add(self.executor.schedule, delay, delay=delay, fails=choice < 0.01)
        elif choice < 0.5:
            self.add(self.executor.execute)
        elif choice < 0.75:
            record = self.pick(draw)
            record.cancels.append(record.future.cancel())
        elif isinstance((record := self.pick(draw)).future, tickwell.ScheduledFuture):
            record.floor = 0
            record.future.reschedule(delay)

    def act(self, draw):
        choice = draw.random()
        if choice < 0.7 or not self.records:
            self.act_safely(draw)
        elif choice < 0.8:
            self.add(self.executor.submit)
        elif choice < 0.82:
            self.add(self.executor.schedule, 0, run_on=Refusing())
        elif choice < 0.83:
            self.add(self.executor.schedule_at_fixed_rate, 0.001, times=3)
        elif choice < 0.85:
            Litter(lambda: self.act_safely(random))
        elif choice < 0.855:
            self.add(self.executor.schedule, 0, fails=True, retry=TWICE, timeout=3600)
        elif choice < 0.87:
            with suppress(tickwell.ShutdownError):
                self.executor.schedule(0, self.act_safely, random, run_on="loop")
        else:
            self.watch(self.pick(draw), draw)

    def watch(self, record, draw):
        future, choice = record.future, draw.random()
        if isinstance(future, tickwell.PeriodicFuture) and choice < 0.7:
            with suppress(tickwell.RejectedError):
                self.extras.append(future.run_now())
            future.pause()
            future.resume()
        elif choice < 0.9:
            record.told.append(told := [])
            add = future.add_listener if choice < 0.45 else future.add_done_callback
            add(Faulty(told.append))
        elif not isinstance(future, tickwell.PeriodicFuture):
            assert cf.wait([future], 120).done, f"a wait never ended: {future}"

    def work(self, seed):
        draw, is_main = random.Random(seed), threading.current_thread() is threading.main_thread()
        while (count := next(self.operations)) < self.size:
            self.act(draw)
            if count == self.size - self.size // 50:
                self.end(draw.choice(["plain", "cancel", "graceful"]))

            if self.forks and count >= self.forks[0] and is_main:
                del self.forks[0]
                self.fork()

    def fork(self):
        """In the child, only the heartbeat is left, and the executor works."""
        if child := os.fork():
            self.children.append(child)
            return
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            inherited = [r for r in self.records if not r.future.done() and r.pid != os.getpid()]
            assert not inherited, f"a child inherited {inherited[0].future}"
            with suppress(tickwell.ShutdownError):
                assert self.executor.schedule(0.001, pow, 2, 10).result() == 1024
                beats = self.beat.runs
                while self.beat.runs == beats and not self.beat.done():
                    time.sleep(0.005)
                self.executor.shutdown(cancel_futures=True)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def end(self, how):
        if how == "graceful":
            self.executor.shutdown_gracefully(timeout=120)
        else:
            self.executor.shutdown(wait=False, cancel_futures=how == "cancel")

    def run(self, pool):
        pending = []
        self.executor.add_shutdown_hook(Faulty(int))
        self.executor.add_shutdown_hook(
            lambda: pending.extend(r.future for r in self.records.copy() if not r.future.done())
        )
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, lambda *_: self.act_safely(random))
        workers = [pool.submit(self.work, self.draw.random()) for _ in range(THREADS - 1)]
        self.with_signals(self.work, self.draw.random())  # the main thread is the eighth
        for worker in workers:
            worker.result()
        assert self.executor.await_termination(120), "it never terminated"
        self.executor.shutdown()
        assert not any(os.waitpid(child, 0)[1] for child in self.children), "a child failed or hung"
        gc.collect()
        assert not pending, f"pending at termination: {pending[:3]}"
        for record in self.records:
            record.check()
        assert all(extra.done() for extra in self.extras), "an extra run was lost"
        ran = sum(len(record.runs) for record in self.executed)
        assert all(len(record.runs) <= 1 for record in self.executed), "an execute() ran twice"
        assert self.executor.stats().pending == 0
        assert all(isinstance(run.error, LookupError | Fault) for run in self.failures), (
            self.failures
        )
        return len(self.records) + len(self.executed), len(self.executed) - ran, len(self.children)

    def with_signals(self, fn, *args):
        set_timer = getattr(signal, "setitimer", lambda *_: None)
        set_timer(0, 0.001, 0.001)
        try:
            fn(*args)
        finally:
            set_timer(0, 0)


class Log(logging.Handler):
    """Counts the dropped execute() calls. A message that no fault explains is a failure."""

    def __init__(self):
        super().__init__()
        self.dropped, self.others = 0, []

    def emit(self, record):
        if record.msg.startswith("shutdown dropped"):
            self.dropped += record.args[0]
        elif not self.is_explained(record):
            self.others.append(self.format(record))
        Fault.maybe(0.3)

    def is_explained(self, record):
        if record.exc_info and not isinstance(record.exc_info[1], LookupError | Fault):
            return False
        return record.msg.startswith(("the %s %s raised", "%s failed", "%s has only"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=1200, help="stop early after this long")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    unraisable = []
    sys.unraisablehook = lambda event: unraisable.append(repr(event.exc_value))
    logging.getLogger("tickwell").addHandler(log := Log())
    threading.Thread.start = start_or_fail
    sys.setswitchinterval(1e-4)
    gc.collect()
    gc.freeze()
    gc.set_threshold(50, 3, 3)
    size = min(PER_ROUND, options.operations // 4)
    began, blocks, jobs, dropped, forks = time.monotonic(), [], 0, 0, 0
    with cf.ThreadPoolExecutor(THREADS - 1) as pool:
        while (
            len(blocks) * size < options.operations and time.monotonic() - began < options.seconds
        ):
            accepted, unrun, children = Round(f"{options.seed} {len(blocks)}", size).run(pool)
            jobs, dropped, forks = jobs + accepted, dropped + unrun, forks + children
            assert log.dropped == dropped, f"{dropped} calls were dropped, and {log.dropped} logged"
            assert not log.others + unraisable, "\n".join(log.others + unraisable)
            if hasattr(signal, "setitimer"):
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    growth = blocks[-1] - blocks[0]
    assert growth < 10_000, f"memory grew by {growth:,} blocks"
    form = "compiled" if tickwell.COMPILED else "interpreted"
    print(
        f"{form}: {len(blocks) * size:,} operations, {jobs:,} jobs, {forks:,} forks and "
        f"{next(Fault.injected):,} faults in {time.monotonic() - began:.0f} s; "
        f"none lost, early or hung; memory {growth:+,} blocks"
    )


if __name__ == "__main__":
    main()
