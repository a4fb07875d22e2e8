"""Timeouts, retries and final runs, mixed at random with every way to pause, add or end a run.

Each job follows a script of how long its tries take and how they end, and keeps its own account of
them. The executor's reports are checked against that account.
"""

import asyncio
import concurrent.futures as cf
import contextlib
import heapq
import logging
from dataclasses import dataclass
from itertools import count, cycle

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import SECOND, Clock, on_thread, seconds

import tickwell
from tickwell.aio import AsyncioExecutor
from tickwell.testing import LoopClock

TIMEOUT = 1.5  # Every other duration is whole, so no try ends just as it times out.
BACKOFF = 2


@dataclass
class Try:
    began: float
    outcome: type | None
    ended: float | None = None  # When it returned or timed out.


class Job:
    def __init__(self, world, kind, place, script, timeout, attempts, final_run, scoped, times):
        self.world, self.script, self.timeout, self.attempts = (
            world,
            cycle(script),
            timeout,
            attempts,
        )
        self.periodic, self.scoped = kind != "once", scoped
        self.final_run = final_run and self.periodic
        self.calling = self.owed_final = self.dropped = False
        self.tries, self.runs, self.extras, self.skipped = [], [], set(), 0
        on = world.scope if scoped else world.executor
        options = {"timeout": timeout}
        if attempts > 1:  # TimeoutError is an OSError.
            options["retry"] = tickwell.Retry(
                OSError, attempts=attempts, first=BACKOFF, factor=1, randomize=False
            )
        if place == "pool":
            options["run_on"] = Pool(self)
        if self.periodic:
            options |= {"final_run": final_run, "times": times}
        fn = self.coroutine if world.awaits else self.function
        self.future = {
            "once": lambda: on.schedule(1, fn, **options),
            "rate": lambda: on.schedule_at_fixed_rate(3, fn, initial_delay=0, **options),
            "delay": lambda: on.schedule_with_fixed_delay(2, fn, **options),
            "cron": lambda: on.schedule_cron("*/4 * * * * *", fn, tz="UTC", **options),
        }[kind]()

    def begin(self):
        assert not self.calling, "two tries overlap"
        # A run that was cancelled between tries, or in its first, has ended unreported.
        if self.dropped or [each.outcome for each in self.tries] == [asyncio.CancelledError]:
            self.tries = []
        now = seconds(self.world.executor)
        # A task that was made just before the halt takes its first step just after.
        assert not self.world.halted or (self.world.awaits and now == self.world.halted_at)
        assert len(self.tries) < self.attempts
        if self.tries:
            last = self.tries[-1]
            assert issubclass(last.outcome, OSError) and now >= last.ended + BACKOFF - 1e-6
        took, error, willing = next(self.script)
        this = Try(now, error, now + took)
        if self.timeout and took > self.timeout:
            this.outcome, this.ended = TimeoutError, now + self.timeout
        self.tries.append(this)
        self.calling = True
        return took, error, willing

    def function(self):
        took, error, _ = self.begin()
        run = tickwell.current_run()
        assert run.attempt == len(self.tries)
        self.world.stall(took * SECOND)
        assert run.stop_requested or self.tries[-1].outcome is not TimeoutError
        self.calling = False
        if error:
            raise error

    async def coroutine(self):
        took, error, willing = self.begin()
        this = self.tries[-1]
        try:
            await asyncio.sleep(took)
        except asyncio.CancelledError:
            if seconds(self.world.executor) < this.ended - 1e-6 or this.outcome is not TimeoutError:
                this.outcome = asyncio.CancelledError
            if not willing:
                await asyncio.sleep(3)
            raise
        finally:
            self.calling = False
        if error:
            raise error

    def observe(self, run):
        tries, self.tries = self.tries, []
        assert tries, "a run was reported twice"
        self.runs.append(run)
        if tries[-1].outcome is asyncio.CancelledError:  # It tells of the try before, or timed out.
            assert isinstance(run.error, OSError)
            return
        outcome = tries[-1].outcome
        if outcome is tickwell.StopRepeating and self.periodic:
            outcome = None
        assert (run.attempt, run.error and type(run.error)) == (len(tries), outcome)
        assert run.started_ns == pytest.approx(tries[0].began * SECOND, abs=2000)
        if outcome and issubclass(outcome, OSError) and len(tries) < self.attempts:
            assert self.future.done() or self.world.ending, "it gave up too soon"

    def cancel(self):
        if not self.future.done() and self.future.cancel():
            self.dropped = True
        elif self.world.awaits and not self.periodic:
            self.world.ending = True

    def check(self):
        future = self.future
        assert (future in self.world.executor.jobs()) == (not future.done())
        if self.periodic:
            assert future.runs == len(self.runs)
            assert future.failures == sum(run.error is not None for run in self.runs)
            assert future.skipped >= self.skipped
            self.skipped = future.skipped
            assert not self.calling or future.running_since_ns is not None

    def check_at_the_end(self):
        assert self.future.done() and not self.calling
        assert all(extra.done() for extra in self.extras)
        if self.tries:  # Only cancelling leaves a run with no outcome.
            assert self.tries[-1].outcome is asyncio.CancelledError or self.dropped
        if not self.periodic:
            assert len(self.runs) == 1 or (self.future.cancelled() and not self.runs)
            return
        assert self.future.join(0)
        unscheduled = sum(run.deadline_ns is None for run in self.runs)
        final_runs = unscheduled - sum(not extra.cancelled() for extra in self.extras)
        excused = self.world.halted or (self.scoped and self.world.gave_up)
        assert final_runs == self.owed_final or (excused and not final_runs)


class Pool(cf.Executor):
    """A call is busy for as long as the script says."""

    def __init__(self, job):
        self.job = job

    def submit(self, fn, /, *args):
        job, future = self.job, cf.Future()
        took, error, _ = job.begin()

        def end():
            future.set_exception(error()) if error else future.set_result(None)

        future.set_running_or_notify_cancel()
        future.add_done_callback(lambda _: setattr(job, "calling", False))
        job.world.call_later(took, end)
        return future


class World:
    def __init__(self, executor):
        self.executor, self.scope = executor, tickwell.Scope("jobs", parent=executor)
        self.jobs, self.failures, self.observed = [], [], []
        self.ending = self.halted = self.gave_up = False
        executor.add_observer(self.observe)

    def fail(self, run):
        self.failures.append(run)

    def observe(self, run):
        self.observed.append(run)
        next(job for job in self.jobs if job.future is run.future).observe(run)

    def act(self, action, number):
        job = self.jobs[number % len(self.jobs)]
        if action == "cancel":
            job.cancel()
        elif action in ("pause", "resume") and job.periodic:
            getattr(job.future, action)()
        elif action == "run_now" and job.periodic:
            with contextlib.suppress(tickwell.RejectedError):
                job.extras.add(job.future.run_now())
        elif action in ("close", "give_up", "shutdown", "gracefully", "halt"):
            self.end(action)

    def end(self, how):
        self.ending = True
        for job in self.jobs:
            if (
                job.final_run
                and not job.future.done()
                and (job.scoped or how not in ("close", "give_up"))
            ):
                job.owed_final = True
        if how == "close":
            self.scope.close(0)
        elif how == "give_up":  # Only off the loop does it wait, and so run out of time.
            self.gave_up = True
            self.scope.close(0)  # First from here, so that the reports keep their order.
            on_thread(self.scope.close, 0)
        elif how == "gracefully":
            self.executor.shutdown_gracefully(timeout=1000)
        else:
            if how == "halt" and not self.halted:
                self.halted, self.halted_at = True, seconds(self.executor)
            self.executor.shutdown(cancel_futures=how == "halt")

    async def play(self, jobs, steps):
        self.jobs += [Job(self, **job) for job in jobs]
        for action, number, wait in steps:
            self.act(action, number)
            await self.advance(wait)
            for job in self.jobs:
                job.check()
        self.end("shutdown")
        await self.advance(200)
        assert self.executor.is_terminated() and self.scope.close(0)
        for job in self.jobs:
            job.check()
            job.check_at_the_end()
        assert self.failures == [run for run in self.observed if run.error is not None]
        stats = self.executor.stats()
        assert (stats.pending, stats.completed) == (0, len(self.observed) - len(self.failures))


class Functions(World):
    """On the loop, and in a pool."""

    awaits = False

    def __init__(self):
        super().__init__(
            tickwell.ManualExecutor(clock=Clock(), error_handler=self.fail, slow_job=None)
        )
        self.calls, self.order = [], count()
        self.executor.timeout()  # This thread becomes its loop.

    def call_later(self, delay, fn):
        heapq.heappush(self.calls, (self.executor.clock.now + delay * SECOND, next(self.order), fn))

    def stall(self, ns):
        """The pool's calls end while the loop does nothing."""
        clock = self.executor.clock
        target = clock.now + ns
        while self.calls and self.calls[0][0] <= target:
            clock.now, _, fn = heapq.heappop(self.calls)
            fn()
        clock.now = target

    async def advance(self, duration):
        executor, clock = self.executor, self.executor.clock
        target = clock.now + round(duration * SECOND)
        while clock.now <= target:
            wait = executor.timeout()
            wake_at = target + 1 if wait is None else clock.now + round(wait * SECOND)
            wake_at = min(wake_at, self.calls[0][0]) if self.calls else wake_at
            self.stall(min(wake_at, target) - clock.now)
            if wake_at > target:
                return
            executor.run_due()


class Coroutines(World):
    """As tasks, and in a pool."""

    awaits = True

    def __init__(self):
        super().__init__(AsyncioExecutor(clock=LoopClock(), error_handler=self.fail, slow_job=None))
        self.call_later = asyncio.get_running_loop().call_later

    async def advance(self, duration):
        await asyncio.sleep(duration)


OUTCOMES = [None, None, OSError, OSError, OSError, KeyError, tickwell.StopRepeating]
ACTIONS = [*["wait", "pause", "resume", "run_now"] * 3, "cancel", "cancel", "close", "close"]
ACTIONS += ["give_up", "shutdown", "gracefully", "halt"]
one_try = st.tuples(st.sampled_from([0, 1, 2, 7]), st.sampled_from(OUTCOMES), st.booleans())
one_job = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["rate", "once", "delay", "cron"]),
        "place": st.sampled_from(["loop", "pool"]),
        "script": st.lists(one_try, min_size=1, max_size=4),
        "timeout": st.sampled_from([TIMEOUT, None]),
        "attempts": st.sampled_from([3, 2, 1]),
        "final_run": st.booleans(),
        "scoped": st.booleans(),
        "times": st.sampled_from([None, None, 2]),
    }
)
one_step = st.tuples(
    st.sampled_from(ACTIONS), st.integers(0, 2), st.sampled_from([0, 0.03, 0.53, 1.03, 2.03, 5.03])
)


class Strict(logging.Handler):
    """What an observer raises is only logged, and so is an error of the executor's own."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        self.errors.append(record.exc_info[1] if record.exc_info else AssertionError(record.msg))


def check(world, jobs, steps):
    async def main():
        strict = Strict()
        for name in ("tickwell", "asyncio", "concurrent.futures"):
            logging.getLogger(name).addHandler(strict)
        played = world()
        try:
            await played.play(jobs, steps)
        finally:
            for name in ("tickwell", "asyncio", "concurrent.futures"):
                logging.getLogger(name).removeHandler(strict)
            errors = strict.errors + [r.error for r in played.failures]
            if broken := [e for e in errors if not isinstance(e, tuple(filter(None, OUTCOMES)))]:
                raise broken[0]
            assert not strict.errors

    looptime = pytest.importorskip("looptime")
    with contextlib.closing(looptime.patch_event_loop(asyncio.new_event_loop())) as loop:
        loop.setup_looptime(noop_cycles=0)
        loop.run_until_complete(main())


@pytest.mark.parametrize("world", [Functions, Coroutines])
@pytest.mark.parametrize("examples", [150, pytest.param(2500, marks=pytest.mark.stress)])
def test_runs_never_overlap_each_is_reported_once_and_every_future_ends(world, examples):
    @settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(one_job, min_size=1, max_size=3), st.lists(one_step, min_size=3, max_size=15))
    def search(jobs, steps):
        check(world, jobs, steps)

    search()
