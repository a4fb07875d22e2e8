"""A scope's close, a timeout against completion, and a cancel between tries, in every order."""

import concurrent.futures as cf
from contextlib import suppress

import pytest
from support import SECOND, Clock, Crank, SteppedPool, fail, interpreted_only, nothing
from support.interleave import interleave, two_traced_threads

import tickwell

pytestmark = interpreted_only

DEPTHS = ["quick", pytest.param("two preemptions", marks=pytest.mark.stress)]


@pytest.fixture
def helper():
    with two_traced_threads() as helper:
        yield helper


class World:
    """The loop is this thread's. The other call of each race is on the helper."""

    def __init__(self):
        self.clock, self.reports, self.ran = Clock(), [], []
        self.executor = tickwell.ManualExecutor(clock=self.clock, error_handler=nothing)
        self.executor.add_observer(self.reports.append)
        self.scope = tickwell.Scope("race", parent=self.executor)
        self.executor.run_due()

    def play_out(self, crank=None):
        for _ in range(8):
            self.executor.run_due()
            while crank and crank.turn():
                pass

    def end(self):
        assert self.scope.close(0), "the scope never emptied"
        self.executor.shutdown()
        assert self.executor.is_terminated() and not self.executor.stats().pending


class Close(World):
    """A task that is accepted runs, and the final run follows it."""

    def __init__(self, other):
        super().__init__()
        self.crank, self.tasks = Crank(), []
        self.flusher = self.scope.schedule_at_fixed_rate(
            60, self.ran.append, "final", final_run=True
        )
        self.add(run_on=self.crank if other == "complete" else None)
        if other == "complete":
            self.executor.run_due()
        calls = {"schedule": self.add, "pass": self.executor.run_due, "complete": self.crank.turn}
        # The closer must be the loop, which does not wait, unless the loop has its own part.
        close = (lambda: self.scope.close(0)) if other == "pass" else self.scope.close
        self.calls = [calls[other], close] if other == "pass" else [close, calls[other]]
        self.may_drop = other == "pass"

    def add(self, **options):
        with suppress(tickwell.ShutdownError):
            self.tasks.append(self.scope.schedule(0, self.ran.append, "task", **options))

    def check(self):
        self.play_out(self.crank)
        ran = [task for task in self.tasks if not (self.may_drop and task.cancelled())]
        assert sorted(self.ran) == ["final"] + ["task"] * len(ran)
        assert self.may_drop or self.ran[-1] == "final"
        self.end()


class Timeout(World):
    """A try ends once, either way, and the next waits for its function."""

    def __init__(self, kind):
        super().__init__()
        self.pool = SteppedPool()
        job = {"run_on": self.pool, "timeout": 1}
        if kind == "retry":
            job["retry"] = tickwell.Retry(TimeoutError, attempts=2, first=0)
        if kind == "periodic":
            self.job = self.scope.schedule_at_fixed_rate(
                9, nothing, initial_delay=0, times=1, **job
            )
        else:
            self.job = self.scope.schedule(0, nothing, **job)
        self.executor.run_due()
        call = self.pool.begin()
        self.clock.now += SECOND // 1000
        self.executor.run_due()
        self.clock.now += SECOND
        self.executor.run_due()  # The limit has passed, and the next pass acts on that.
        self.calls = [self.executor.run_due, lambda: call.set_result("in time")]

    def check(self):
        self.play_out()
        for later_try in self.pool.futures[1:]:
            later_try.set_result("again")
        self.play_out()
        (run,) = self.reports
        assert self.job.done() and len(self.pool.futures) == run.attempt
        if not isinstance(self.job, tickwell.PeriodicFuture):
            assert self.job.exception(0) is run.error
        self.end()


class Cancel(World, cf.Executor):
    """Either the cancel wins and no try follows, or the run ends with the try in progress."""

    def __init__(self, other):
        super().__init__()
        self.crank, self.answers = Crank(), []
        retry = tickwell.Retry(OSError, attempts=9, first=1, randomize=False)
        self.job = self.scope.schedule(0, fail, OSError(), run_on=self, retry=retry)
        self.executor.run_due()
        if other == "next try":
            self.crank.turn()
            self.clock.now += SECOND
        self.calls = [
            self.executor.run_due if other == "next try" else self.crank.turn,
            self.cancel,
        ]

    def submit(self, fn):
        self.ran.append("try")
        return self.crank.submit(fn)

    def cancel(self):
        self.answers.append(self.job.cancel())
        assert self.job.cancelled() or not self.answers[0]

    def check(self):
        tries = len(self.ran)
        for _ in range(3):
            self.play_out(self.crank)
            self.clock.now += 60 * SECOND
        assert len(self.ran) == tries, "a try started after the cancel"
        assert self.job.done() and len(self.reports) == (not self.job.cancelled())
        self.end()


RACES = [
    *((Close, other) for other in ("schedule", "pass", "complete")),
    *((Timeout, kind) for kind in ("once", "periodic", "retry")),
    *((Cancel, other) for other in ("failure", "next try")),
]


def search(helper, make, argument, depth):
    def attempt(first, schedule):
        world = make(argument)
        lines = interleave(helper, world.calls, first, schedule, every_line=False)
        try:
            world.check()
        except AssertionError as error:
            error.add_note(f"{first=}, {schedule=}")
            raise
        return lines

    for first in (0, 1):
        for stop in range(0, attempt(first, [])[first], 2 if depth == "quick" else 1):
            lines = attempt(first, [stop])
            others = 0 if depth == "quick" else lines[1 - first]
            step = max(7, others // 10)  # Every pair of lines in two long calls would take minutes.
            for resume in range(1 + stop % step, others, step):
                attempt(first, [stop, resume])


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize(("make", "argument"), RACES)
def test_every_order(helper, make, argument, depth):
    search(helper, make, argument, depth)


def test_the_search_catches_a_try_that_does_not_look_again(helper, monkeypatch):
    monkeypatch.setattr("tickwell._jobs.tries.Try._reconsider", nothing)
    with pytest.raises(AssertionError, match="a try started after the cancel"):
        search(helper, Cancel, "failure", "quick")
