"""Real threads make random calls while their executor or scope ends, in one of several ways.

A seed fixes the calls, but not how they interleave: to repeat a failure, run its seed many times.
"""

import asyncio
import concurrent.futures
import contextlib
import random
import time

import pytest
from support import PATIENCE, running, until

import tickwell
from tickwell.claims import SQLiteClaims

ENDINGS = ["settle", "scope", "shutdown", "cancel", "graceful"]
RETRY = tickwell.Retry(OSError, attempts=3, first=0.001)  # A TimeoutError is one too.


class Job:
    def __init__(self, world, rng):
        self.world, self.rng = world, random.Random(rng.random())
        self.failure_rate, self.duration = rng.choice([0, 0.5, 1]), rng.choice([0, 0, 0.002])
        self.inside, self.calls, self.told = [], 0, []
        self.target = rng.choice([world.executor, world.scope])
        self.options = {"run_on": rng.choice([None, None, "loop", world.pool, tickwell.blocking()])}
        if rng.random() < 0.4:
            self.options["timeout"] = rng.choice([0.001, 0.003, PATIENCE])
        if rng.random() < 0.4:
            self.options["retry"] = RETRY
        kind = rng.choice(["once"] * 4 + ["rate"] * 3 + ["cron"])
        self.periodic, self.awaited = kind != "once", kind != "cron" and rng.random() < 0.25
        if self.awaited:
            self.options["run_on"] = "loop" if world.kind == "asyncio" else world.host
        if self.periodic:
            self.options.update(times=rng.choice([None, 1, 2]), final_run=rng.random() < 0.5)
        fn = self.coroutine if self.awaited else self.function
        if kind == "once":
            self.future = self.target.schedule(rng.choice([0, 0.002]), fn, **self.options)
        elif kind == "rate":
            self.options["stop_on_error"] = rng.random() < 0.2
            self.future = self.target.schedule_at_fixed_rate(0.002, fn, **self.options)
        else:  # It catches up at once.
            claim = {"claims": world.store, "catch_up": 7200, "lease": rng.choice([None, 60])}
            self.future = self.target.schedule_cron(
                "@hourly", fn, tz="UTC", name=str(rng.random()), **claim, **self.options
            )
        self.kind = kind
        self.future.add_listener(self.told.append)

    @contextlib.contextmanager
    def run(self):
        """It notes what is wrong, since what a timed-out function raises is dropped."""
        self.calls += 1
        self.inside.append(None)
        try:
            if len(self.inside) > 1:
                self.world.wrong.append("two runs overlap")
            yield
            if self.world.executor.is_terminated():
                self.world.wrong.append("a run outlived its executor")
        finally:
            self.inside.pop()
        if self.rng.random() < self.failure_rate:
            raise OSError

    def function(self):
        with self.run():
            time.sleep(self.duration)

    async def coroutine(self):
        with self.run():
            await asyncio.sleep(self.duration)

    def settle(self):
        """Left alone, it must make progress."""
        future = self.future
        if self.kind == "rate":
            future.resume()
            runs = future.runs
            until(lambda: future.done() or future.runs >= runs + 2)
        if self.periodic:
            future.cancel()
            assert future.join(PATIENCE) and not self.inside
        else:
            until(future.done)

    def check(self, reports):
        future = self.future
        until(lambda: self.told)
        assert self.told == [future] and future.done()
        if self.periodic:
            assert future.join(0) and reports == future.failures
        elif not future.cancelled():
            assert reports == (future.exception() is not None)
        if not self.periodic and "retry" not in self.options:
            assert self.calls <= (self.awaited or not future.cancelled())


class World:
    def __init__(self, kind, executor, pool, host, store):
        self.kind, self.executor = kind, executor
        self.pool, self.host, self.store = pool, host, store
        self.scope = tickwell.Scope("fuzz", parent=executor)
        self.jobs, self.extra_runs, self.wrong = [], [], []

    def act(self, seed):
        rng = random.Random(seed)
        for _ in range(rng.randint(2, 9)):
            with contextlib.suppress(tickwell.RejectedError):
                if not self.jobs or rng.random() < 0.4:
                    self.jobs.append(Job(self, rng))
                else:
                    self.disturb(rng.choice(self.jobs), rng)
            time.sleep(rng.choice([0, 0, 0.002]))

    def disturb(self, job, rng):
        calls = ["cancel", "reschedule"] + ["run_now", "run_now", "pause", "resume"] * job.periodic
        call = rng.choice(calls)
        if call == "reschedule":
            job.future.reschedule(rng.choice([0, 0.003]))
        elif call == "run_now":
            self.extra_runs.append(job.future.run_now())
        else:
            getattr(job.future, call)()

    def end(self, ending):
        if ending == "settle":
            for job in self.jobs:
                job.settle()
            until(lambda: all(run.done() for run in self.extra_runs))
        elif ending == "scope":
            assert self.scope.close(PATIENCE)
            assert not any(job.inside for job in self.jobs if job.target is self.scope)
        if ending == "graceful":
            self.executor.shutdown_gracefully(0.002, 2 * PATIENCE)
        else:
            self.executor.shutdown(wait=False, cancel_futures=ending == "cancel")
        assert self.executor.await_termination(PATIENCE), self.executor.jobs()
        assert not any(job.inside for job in self.jobs)


def play(kind, seed, *shared):
    rng, failures = random.Random(seed), []
    options = {"error_handler": failures.append, "slow_job": PATIENCE}
    if kind in ("thread", "workers"):
        options["idle_timeout"] = rng.choice([None, 0, 0.001])
    with running(kind, **options) as executor, concurrent.futures.ThreadPoolExecutor(2) as threads:
        world, ending = World(kind, executor, *shared), rng.choice(ENDINGS)
        print(f"seed {seed} ends by {ending}")
        actors = [threads.submit(world.act, rng.random()) for _ in range(2)]
        concurrent.futures.wait(actors, PATIENCE if ending == "settle" else rng.random() * 0.006)
        world.end(ending)
        for actor in actors:
            actor.result(PATIENCE)
        for job in world.jobs:
            job.check(sum(run.future is job.future for run in failures))
        assert all(run.done() for run in world.extra_runs)
        assert not (executor.stats().pending or executor.jobs() or world.scope.jobs())
        assert world.scope.close(PATIENCE)
    expected = (OSError, tickwell.RejectedError)  # The second is for a coroutine that was stopped.
    assert not world.wrong + [run.error for run in failures if not isinstance(run.error, expected)]


@pytest.mark.parametrize("kind", ["thread", "workers", "manual", "asyncio"])
@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(60), id="short"),
        pytest.param(range(60, 2000), id="long", marks=pytest.mark.stress),
    ],
)
def test_every_call_is_refused_or_accounted_for(kind, seeds, tmp_path, caplog, eager_switching):
    store = SQLiteClaims(tmp_path / "claims.db")
    with concurrent.futures.ThreadPoolExecutor(3) as pool, running("asyncio") as host:
        for seed in seeds:
            play(kind, seed, pool, host, store)
            assert not [record for record in caplog.records if record.levelname == "ERROR"]
