"""A thread that is retiring, against a caller, in every order of their lines.

The thread's real code runs on the helper. A wait that can time out does so at once, and one that
would block hands the baton to the caller. Threads that the race starts are run after it.
"""

import itertools
import threading
from contextlib import suppress
from unittest import mock

import pytest
from support import SECOND, interpreted_only, nothing
from support.interleave import hook, interleave, two_traced_threads

import tickwell
from tickwell._executors import thread_driver
from tickwell._jobs.run import running_on
from tickwell._loop.event_loop import EventLoop
from tickwell._placement import workers
from tickwell._util.threads import Wakeup

pytestmark = interpreted_only

RACES = [
    *itertools.product(["loop"], ["submit", "schedule", "cancel", "listen", "start", "shutdown"]),
    *itertools.product(["worker"], ["submit", "start"]),
]


class Asleep(BaseException):
    """Nothing is left that could wake this thread."""


def give_way_until(ready):
    for _ in range(100):
        if ready():
            return
        if not hook.give_way():
            break
    raise Asleep


class CooperativeLock:
    def __init__(self):
        self._lock = threading.RLock()
        self.release = self._lock.release

    def acquire(self, blocking=True, timeout=None):
        if not blocking:
            return self._lock.acquire(False)
        give_way_until(lambda: self._lock.acquire(False))
        return True


class World:
    """An executor with one thread that is about to find itself idle."""

    current = None

    def __init__(self, kind):
        World.current = self
        self.unstarted, self.asleep, self.futures, self.timeouts = [], [], [], 0
        self.executor = tickwell.ScheduledExecutor(
            name="loop", workers=int(kind == "worker"), idle_timeout=1e-9, exit_timeout=0
        )
        self.loop, self.driver = self.executor._event_loop, self.executor._driver
        self.driver._starting = CooperativeLock()
        if kind == "worker":
            self.driver.workers._growing = CooperativeLock()
        self.driver.start(self.loop)
        self.retiring, self.kept = self.unstarted.pop(0), False

    def start_thread(self, name, target):
        def run():
            with suppress(Asleep):
                target()
            running_on.pop(threading.get_ident(), None)

        self.unstarted.append(run)
        return threading.Thread(name=name)

    def wait(self, wakeup, ns):
        if ns < SECOND:
            self.timeouts += 1
            if self.timeouts > 2:  # It is polling for something that the caller holds up.
                hook.give_way()
            return Wakeup.wait(wakeup, 0)
        try:
            give_way_until(lambda: Wakeup.wait(wakeup, 0))
        except Asleep:
            self.asleep.append(wakeup)
            if wakeup is not self.driver._wakeup:
                self.driver.workers.after_fork()  # A worker survives every exception.
            raise
        return True

    def submit(self):
        self.futures.append(self.executor.submit(nothing))

    def schedule(self):
        self.futures.append(self.executor.schedule(0, nothing))

    def cancel(self):
        self.executor.schedule(60, nothing).cancel()

    def listen(self):
        promise, told = self.executor.new_promise(), self.executor.new_promise()
        promise.add_listener(told.set_result)
        promise.set_result(None)
        self.futures.append(told)

    def start(self):
        self.kept = True
        self.executor.start()

    def shutdown(self):
        self.executor.shutdown(wait=False)
        self.futures.append(self.executor.termination_future)

    def play_out(self, helper):
        while self.unstarted:
            helper.submit(self.unstarted.pop()).result()
        assert all(future.done() for future in self.futures), "a lost wake-up"

    def check(self, helper):
        self.play_out(helper)
        if self.kept:
            assert len(self.asleep) == 1 + bool(self.driver.workers), "a thread was not kept"
            return
        assert not self.asleep, "a thread did not end"
        for call in (self.listen, self.shutdown):  # Neither goes through `start`, as a job does.
            call()
            self.play_out(helper)

    def end(self):
        self.executor.shutdown(wait=False, cancel_futures=True)
        self.loop.exit.after_fork()  # The threads that were left asleep are gone.


class CooperativeWakeup(Wakeup):
    def wait(self, ns):
        return World.current.wait(self, ns)

    sleep = wait


@pytest.fixture
def helper(monkeypatch):
    for module in (thread_driver, workers):
        monkeypatch.setattr(module, "start_thread", lambda *args: World.current.start_thread(*args))
    monkeypatch.setattr(workers, "Wakeup", CooperativeWakeup)
    monkeypatch.setattr(thread_driver, "LoopWakeup", CooperativeWakeup)
    with two_traced_threads() as helper:
        yield helper
    World.current = None


def search(attempt, preemptions):
    """`attempt(first, schedule)` returns how many lines each thread ran."""
    for first in (0, 1):
        for stop in range(attempt(first, [])[first]):
            lines = attempt(first, [stop])
            for resume in range(1, lines[1 - first] if preemptions == 2 else 0):
                attempt(first, [stop, resume])


def in_the_protocol(code):
    if code.co_filename.endswith("event_loop.py"):
        return code.co_name not in ("run_once", "_run_pass", "_catch_up", "in_loop")
    return code.co_filename.endswith(("thread_driver.py", "workers.py"))


def only_in_the_protocol(call):
    """`call`, preempted only in the code that puts threads to sleep and wakes them."""

    def filtered():
        on_line = hook.on_line
        hook.on_line = lambda frame: in_the_protocol(frame.f_code) and on_line(frame)
        call()

    return filtered


def search_retiring(helper, kind, call, preemptions=1, every_line=False):
    def attempt(first, schedule):
        world = World(kind)
        try:
            calls = [getattr(world, call), world.retiring]
            if not every_line:
                calls = list(map(only_in_the_protocol, calls))
            lines = interleave(helper, calls, first, schedule, every_line)
            world.check(helper)
            return lines
        except AssertionError as error:
            error.add_note(f"{first=}, {schedule=}")
            raise
        finally:
            world.end()

    search(attempt, preemptions)


@pytest.mark.parametrize(("kind", "call"), RACES)
def test_retiring_loses_nothing(helper, kind, call):
    search_retiring(helper, kind, call)


@pytest.mark.stress
@pytest.mark.parametrize(("kind", "call"), RACES)
def test_nor_on_any_line_or_with_two_preemptions(helper, kind, call):
    search_retiring(helper, kind, call, every_line=True)
    search_retiring(helper, kind, call, preemptions=2)


def test_the_search_catches_a_loop_that_does_not_look_again(helper):
    retire = thread_driver.ThreadDriver._retire

    def retire_blindly(driver, loop):
        with mock.patch.multiple(EventLoop, pending=lambda _: 0, has_ready=lambda _: False):
            return retire(driver, loop)

    with (
        mock.patch.object(thread_driver.ThreadDriver, "_retire", retire_blindly),
        pytest.raises(AssertionError, match="a lost wake-up"),
    ):
        search_retiring(helper, "loop", "schedule")


def test_and_a_worker_that_does_not(helper):
    wake, caller = workers.WorkerPool._wake, threading.get_ident()

    def wake_only_for_the_caller(pool):
        return threading.get_ident() != caller or wake(pool)

    with (
        mock.patch.object(workers.WorkerPool, "_wake", wake_only_for_the_caller),
        pytest.raises(AssertionError, match="a lost wake-up"),
    ):
        search_retiring(helper, "worker", "submit")


@pytest.mark.parametrize(
    "race",
    [
        "shutdown, pass",
        *(
            pytest.param(race, marks=pytest.mark.stress)
            for race in ("close, end", "schedule, close", "schedule, end")
        ),
    ],
)
def test_a_final_run_is_made_once_and_its_scope_empties(helper, race):
    def attempt(first, schedule):
        executor, jobs = tickwell.ManualExecutor(), []
        scope = tickwell.Scope("library", parent=executor)

        def add():
            with suppress(tickwell.ShutdownError):
                jobs.append(scope.schedule_at_fixed_rate(60, nothing, final_run=True))

        calls = {
            "schedule": add,
            "close": lambda: scope.close(0),
            "shutdown": lambda: executor.shutdown(wait=False),
            "pass": executor.run_due,
            "end": executor.shutdown,
        }
        add()
        helper.submit(executor.run_due).result()
        pair = [calls[name] for name in race.split(", ")]
        lines = interleave(helper, pair, first, schedule, every_line=False)
        helper.submit(executor.shutdown).result()
        assert [job.runs for job in jobs] == [1] * len(jobs) and scope.close(0), (first, schedule)
        return lines

    search(attempt, preemptions=1)
