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
from support import PATIENCE, interpreted_only, nothing, on_thread
from support.interleave import (
    interleave,
    interrupt,
    interrupt_at_call,
    intrude,
    lines_survived,
    tracer,
    two_traced_threads,
)
from support.race_world import PERIODIC, World

import tickwell

pytestmark = interpreted_only

TARGETS = ["due", "later", "away", *PERIODIC]
LOOP = ["start", "sleep"]
CALLS = ["schedule", "submit", "cancel", "hasten", "postpone", "complete", "watch"]
MOVES = ["cancel", "hasten", "postpone", "pause", "resume"]
ENDINGS = ["shutdown", "cancel_futures", "graceful"]
DEPTHS = [pytest.param(False, id="quick"), pytest.param(True, id="all", marks=pytest.mark.stress)]


def calls_for(target):
    return CALLS + ["pause", "resume"] * (target in PERIODIC)


def races():
    for target in TARGETS:
        calls = MOVES if target == "unseen" else calls_for(target) + ENDINGS
        for pair in itertools.product(LOOP, calls):
            yield pytest.param(target, pair, id="-".join([target, *pair]))
        for pair in itertools.combinations_with_replacement(calls, 2):
            yield pytest.param(target, pair, id="-".join([target, *pair]))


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


def test_a_resume_on_any_line_of_a_pause_loses_no_job_that_is_still_in_the_inbox():
    def attempt(line):
        world = World("unseen")
        reached = intrude(world.pause, line, lambda _: on_thread(world.resume))
        world.check()
        return reached

    assert lines_survived(attempt) > 30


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
