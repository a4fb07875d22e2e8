"""Every pair of operations, on two threads, with their lines in a forced order.

The thorough search tries every order that one preemption allows, and a sample of the rest. The
quick one preempts on fewer lines, and still has to find the bugs that are planted below.
"""

import concurrent.futures as cf
import inspect
import itertools
import random
import textwrap
import threading
from contextlib import suppress
from functools import partial

import pytest
from interleave import (
    interleave,
    interrupt,
    interrupt_at_call,
    intrude,
    lines_survived,
    tracer,
    two_traced_threads,
)
from support import PATIENCE, SECOND, Clock, Crank, interpreted_only, nothing, on_thread

import tickwell

pytestmark = interpreted_only

PERIODIC = ["periodic", "rearming"]
TARGETS = ["due", "later", "away", *PERIODIC]
LOOP = ["start", "sleep"]
CALLS = ["schedule", "submit", "cancel", "hasten", "postpone", "complete", "watch"]
ENDINGS = ["shutdown", "cancel_futures", "graceful"]
DEPTHS = [pytest.param(False, id="quick"), pytest.param(True, id="all", marks=pytest.mark.stress)]


def calls_for(target):
    return CALLS + ["pause", "resume"] * (target in PERIODIC)


def races():
    for target in TARGETS:
        calls = calls_for(target) + ENDINGS
        for pair in itertools.product(LOOP, calls):
            yield pytest.param(target, pair, id="-".join([target, *pair]))
        for pair in itertools.combinations_with_replacement(calls, 2):
            yield pytest.param(target, pair, id="-".join([target, *pair]))


class World:
    """A sleeping host loop with one job, and the operations that race for it."""

    def __init__(self, target):
        self.clock, self.crank, self.woken = Clock(), Crank(), False
        self.executor = tickwell.ManualExecutor(
            clock=self.clock, wakeup=self.wake, error_handler=nothing
        )
        self.executor.add_shutdown_hook(
            lambda: self.unfinished.extend(j for j in self.jobs if not j.done())
        )
        self.jobs, self.runs, self.unfinished = {}, [], []
        self.cancels, self.moves, self.told, self.watches = [], [], [], []
        self.target, self.pauses, self.extras = target, [], []
        if target == "periodic":
            job = self.add(
                self.executor.schedule_at_fixed_rate,
                10,
                initial_delay=0,
                times=1,
                run_on=self.crank,
            )
        elif target == "rearming":
            job = self.add(self.executor.schedule_at_fixed_rate, 10, initial_delay=0, times=2)
        else:
            job = self.add(
                self.executor.schedule,
                5 * (target == "later"),
                run_on=self.crank if target == "away" else None,
            )
        self.job = job
        if target == "away":
            self.executor.run_due()
        self.sleep()

    def wake(self):
        self.woken = True

    def add(self, method, *args, **options):
        key = object()
        with suppress(tickwell.ShutdownError):
            future = method(*args, lambda: self.runs.append((key, self.clock.now)), **options)
            self.jobs[future] = key
            return future

    def start(self):
        self.executor.run_due()
        self.sleep()

    def sleep(self):
        self.woken = False
        self.timeout = self.executor.timeout()

    def schedule(self):
        self.add(self.executor.schedule, 1)

    def submit(self):
        self.add(self.executor.submit)

    def cancel(self):
        self.cancels.append(self.job.cancel())

    def hasten(self):
        self.moves += [2 * SECOND] * self.job.reschedule(2)

    def postpone(self):
        self.moves += [7 * SECOND] * self.job.reschedule(7)

    def pause(self):
        self.pauses.append(self.job.pause())

    def resume(self):
        self.pause()
        self.pauses.append(-self.job.resume())

    def complete(self):
        if self.target in PERIODIC:
            with suppress(tickwell.RejectedError):
                self.extras.append(self.job.run_now())
        self.crank.turn()

    def watch(self):
        already = cf.Future()
        already.set_result(None)
        waiter = cf.as_completed([already, self.job], timeout=5)
        self.watches.append(([next(waiter)], waiter))
        self.job.add_done_callback(self.told.append)
        self.job.add_listener(self.told.append)

    def shutdown(self):
        self.executor.shutdown(wait=False)

    def cancel_futures(self):
        self.executor.shutdown(wait=False, cancel_futures=True)

    def graceful(self):
        self.executor.shutdown_gracefully()

    def play_out(self):
        """Be an honest host, which wakes only when told to or when its timeout runs out."""
        for _ in range(50):
            if self.crank.turn():
                continue
            if not self.woken:
                if self.timeout is None:
                    return
                self.clock.now += round(self.timeout * SECOND)
            self.start()
        raise AssertionError("the loop spins")

    def check(self):
        self.play_out()
        if self.target == "rearming" and sum(self.pauses) and not self.job.cancelled():
            assert self.job.paused, "a lost pause"
        if sum(self.pauses) and self.job.resume():
            self.play_out()
        assert all(extra.done() for extra in self.extras)
        for job, key in self.jobs.items():
            assert job.done(), "a lost wake-up"
            times = [now for ran, now in self.runs if ran is key]
            if isinstance(job, tickwell.PeriodicFuture):
                scheduled = job.runs - len({e for e in self.extras if not e.cancelled()})
                wanted = 1 + (self.target == "rearming")
                assert len(times) == job.runs, "counted twice, or not at all"
                assert scheduled <= wanted and (scheduled == wanted or job.cancelled())
                continue
            assert len(times) == (not job.cancelled()), "completed twice, or not at all"
            assert times in ([], [getattr(job, "deadline_ns", 0)]), "a lost wake-up"
            assert not (times and job is self.job and self.moves) or times[0] in self.moves
        assert all(won == self.job.cancelled() for won in self.cancels), "completed twice"
        assert self.told == [self.job] * 2 * len(self.watches)
        assert all([*seen, *waiter].count(self.job) == 1 for seen, waiter in self.watches)
        assert self.executor.stats().pending == 0 and not self.unfinished
        assert self.executor.is_terminated() == self.executor.is_shutting_down()
        self.executor.shutdown()


@pytest.fixture
def helper():
    with two_traced_threads() as helper:
        yield helper


def explore(helper, target, pair, thorough=False):
    def attempt(first, schedule):
        world = World(target)
        try:
            calls = [getattr(world, name) for name in pair]
            lines = interleave(helper, calls, first, schedule, every_line=thorough)
            world.check()
        except AssertionError as error:
            error.add_note(f"{pair[first]} went first, and the schedule was {schedule}")
            raise
        return lines

    draw = random.Random(f"{target} {pair}")
    for first in (0, 1):
        lines = attempt(first, [])
        counts = range(lines[first])
        if not thorough:
            counts = draw.sample(counts, min(len(counts), 40 if pair[0] in LOOP else 6))
        for count in counts:
            attempt(first, [count])
        for _ in range(25 if thorough else 2):
            turns = [first, 1 - first, first][: draw.randint(2, 3)]
            attempt(first, [draw.randint(1, lines[turn] + 1) for turn in turns])


@pytest.mark.parametrize("thorough", DEPTHS)
@pytest.mark.parametrize(("target", "pair"), list(races()))
def test_two_threads(helper, target, pair, thorough):
    explore(helper, target, pair, thorough)


@pytest.mark.parametrize("thorough", DEPTHS)
@pytest.mark.parametrize(
    ("target", "call"), [(target, call) for target in TARGETS for call in LOOP + calls_for(target)]
)
def test_a_signal_handler_on_any_line(target, call, thorough):
    for turn, handler in enumerate(["schedule", "cancel", "hasten", "cancel_futures"]):
        for line in itertools.count(1) if thorough else itertools.count(1 + turn, 4):
            world = World(target)
            reached = intrude(getattr(world, call), line, lambda _: getattr(world, handler)())  # noqa: B023
            world.check()
            if not reached:
                break


@pytest.mark.parametrize("thorough", DEPTHS)
@pytest.mark.parametrize("call", LOOP + CALLS[:5] + ENDINGS)
@pytest.mark.parametrize("target", ["due", "later", *PERIODIC])
def test_ctrl_c_on_any_line_leaves_it_usable(target, call, thorough):
    for line in itertools.count(1, 11 if call in ENDINGS and not thorough else 1):
        world = World(target)
        others = [world.executor.schedule(3 + i % 4 / 10**5, nothing) for i in range(6)]
        with suppress(KeyboardInterrupt):
            if not intrude(getattr(world, call), line, interrupt):
                break
        world.schedule()
        world.woken = True
        world.play_out()
        world.executor.shutdown()
        world.play_out()
        assert all(job.done() for job in [*others, *world.jobs]), line
        assert call in ENDINGS or not any(job.cancelled() for job in others), line
        assert world.executor.is_terminated() and world.executor.stats().pending == 0, line


@pytest.mark.parametrize("call", ["submit", "schedule", "shutdown"])
def test_a_call_on_any_line_of_the_real_threads_way_to_sleep(call):
    def attempt(line):
        executor, count, reached = tickwell.ScheduledExecutor(), itertools.count(1), cf.Future()
        act = {
            "submit": partial(executor.submit, nothing),
            "schedule": partial(executor.schedule, 0.001, nothing),
            "shutdown": executor.shutdown_gracefully,
        }[call]

        def on_line(frame):
            if next(count) == line and reached.set_running_or_notify_cancel():
                reached.set_result(on_thread(act))

        threading.settrace(tracer(on_line))
        try:
            executor.start()
            if not cf.wait([reached], PATIENCE if line <= 6 else 1).done and reached.cancel():
                return False  # it fell asleep before that line
            assert reached.result().exception(PATIENCE) is None
            return True
        finally:
            threading.settrace(None)  # not sooner: a thread reads it after `start` has returned
            executor.shutdown()

    assert lines_survived(attempt) > 5


def test_shutdown_on_any_line_of_a_submit_to_workers():
    def attempt(line):
        executor, events = tickwell.ScheduledExecutor(workers=1), []
        hooked, resume = threading.Event(), threading.Event()
        executor.add_shutdown_hook(
            lambda: (events.append("hook"), hooked.set(), resume.wait(PATIENCE))
        )

        def submit():
            with suppress(tickwell.ShutdownError):
                cf.wait([executor.submit(events.append, "job")], 0.02)

        def shut_down(_):
            executor.shutdown(wait=False)
            hooked.wait(0.02)

        reached = intrude(submit, line, shut_down)
        resume.set()
        executor.shutdown()
        assert events in (["hook"], ["job", "hook"]), line
        return reached

    assert sum(itertools.takewhile(bool, map(attempt, range(1, 120)))) > 30


@pytest.mark.parametrize("times", [1, 2])
def test_ctrl_c_at_any_call_in_a_periodic_run_counts_it_once_and_tells_of_the_end(times):
    for line in itertools.count(1):
        virtual = tickwell.testing.VirtualExecutor(error_handler=lambda _: None)
        job = virtual.schedule_at_fixed_rate(1, nothing, initial_delay=0, times=times)
        already = cf.Future()
        already.set_result(None)
        completed = cf.as_completed([already, job], timeout=5)
        next(completed)
        with suppress(KeyboardInterrupt):
            if not interrupt_at_call(virtual.run_due, line):
                break
        virtual.advance(10)
        assert (job.done(), job.runs, list(completed)) == (True, times, [job]), line


def test_ctrl_c_on_any_line_of_a_debounced_call():
    for line in itertools.count(1):
        virtual, ran = tickwell.testing.VirtualExecutor(), []
        debouncer = tickwell.Debouncer(virtual, 1, ran.append)
        with suppress(KeyboardInterrupt):
            if not intrude(partial(debouncer, "first"), line, interrupt):
                break
        debouncer("last")
        virtual.advance(5)
        assert ran == ["last"], line


def test_two_requests_for_an_extra_run_race_with_a_cancel():
    for line in itertools.count(1):
        job = tickwell.testing.VirtualExecutor().schedule_at_fixed_rate(1, abs, -1)
        accepted = job.run_now()

        def ask(_, job=job):
            with suppress(tickwell.RejectedError):
                job.run_now()

        reached = intrude(job.cancel, line, ask)
        assert accepted.result() == 1
        if not reached:
            break


def plant(monkeypatch, owner, name, right, wrong):
    """Replace a function with one that has a bug, and is traced like the original."""
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert right in source
    scope = {}
    exec(
        compile(source.replace(right, wrong), function.__code__.co_filename, "exec"),
        function.__globals__,
        scope,
    )
    monkeypatch.setattr(owner, name, scope[name])


def test_the_harness_finds_a_planted_lost_wake_up(helper, monkeypatch):
    plant(
        monkeypatch,
        tickwell._loop.event_loop.EventLoop,
        "_plan_sleep",
        "self.wake_at = NEVER",
        "self.wake_at = ASAP",
    )
    with pytest.raises(AssertionError, match="a lost wake-up"):
        explore(helper, "later", ("sleep", "schedule"))


def test_the_harness_finds_a_planted_double_completion(helper, monkeypatch):
    plant(monkeypatch, tickwell._util.native, "swap", "if link[2] is mine:", "if True:")
    with pytest.raises(AssertionError, match="completed twice"):
        explore(helper, "due", ("start", "cancel"))


def test_the_harness_finds_a_planted_rearm_that_overwrites_a_pause(helper, monkeypatch):
    plant(
        monkeypatch,
        tickwell._jobs.periodic.PeriodicTask,
        "_rearm",
        "native.swap(self, TAKEN, deadline)",
        "native.swap(self, native.load(self), deadline)",
    )
    with pytest.raises(AssertionError, match="a lost pause"):
        explore(helper, "rearming", ("start", "pause"))
