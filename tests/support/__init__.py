"""Loops, clocks and stand-ins that the tests share."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import socket
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time

import pytest

import tickwell
from tickwell.aio import AsyncioExecutor

SECOND = 10**9
PATIENCE = 30  # for what should happen at once: only a failing test waits this long
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
KINDS = ["thread", "workers", "manual", "asyncio", "uvloop"]

late_threads = pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="CPython starts no thread at exit"
)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork or signals")
frees_at_once = pytest.mark.skipif(
    FREE_THREADED,
    reason="without the GIL, an object is freed only when the thread that made it next runs",
)
# In Python 3.12, a generator that is closed remembers its caller, and so the future.
ERRORS_MAKE_CYCLES = sys.version_info[:2] == (3, 12) and not tickwell.COMPILED
frees_errors_at_once = pytest.mark.skipif(ERRORS_MAKE_CYCLES, reason="it takes the collector here")
interpreted_only = pytest.mark.skipif(tickwell.COMPILED, reason="traces lines of Python")


def nothing(*args):
    pass


def fail(error):
    raise error


def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.002)


def on_thread(fn, *args):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(fn, *args).result(PATIENCE)


def on_threads(count, fn):
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(fn, range(count)))


def on_loop(executor, fn, *args):
    return executor.schedule(0, fn, *args, run_on="loop").result(PATIENCE)


def seconds(executor):
    return executor.clock.now_ns() / SECOND


def fields(run):
    names = ("name", "future", "deadline_ns", "slot", "started_ns", "finished_ns", "error")
    return tuple(getattr(run, name) for name in names)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_script(source, *args, check=True, timeout=90, **options):
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", textwrap.dedent(source), *args]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


class Payload:
    """Something whose death can be seen."""

    def method(self, *args):
        pass


class Clock:
    def __init__(self):
        self.now = 0
        self.wall = 1_700_000_000 * SECOND

    def now_ns(self):
        return self.now

    def wall_ns(self):
        return self.wall + self.now


class Crank(concurrent.futures.Executor):
    """Runs what it was given only when turned."""

    def __init__(self):
        self.calls = []

    def submit(self, fn, /, *args):
        future = concurrent.futures.Future()
        self.calls.append((future, fn, args))
        return future

    def turn(self):
        try:
            future, fn, args = self.calls.pop(0)
        except IndexError:
            return False
        try:
            value = fn(*args)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(value)
        return True


class Polling(tickwell.AbstractScheduledEventExecutor):
    """The least that a subclass must write. Its creator is its loop."""

    def __init__(self, clock=None):
        super().__init__(clock)
        self.inbox = queue.SimpleQueue()
        self.thread = threading.get_ident()
        self.closed = False

    def execute(self, fn, /, *args):
        if self.closed:
            raise RuntimeError("closed")
        self.inbox.put((fn, args))

    def in_event_loop(self):
        return threading.get_ident() == self.thread

    def turn(self):
        while not self.inbox.empty():
            fn, args = self.inbox.get()
            fn(*args)
        while task := self.poll_scheduled_task():
            task.run()


def new_loop(kind):
    return (pytest.importorskip("uvloop") if kind == "uvloop" else asyncio).new_event_loop()


@contextlib.contextmanager
def running(kind, **options):
    with contextlib.ExitStack() as stack:
        if kind == "manual":
            bell = threading.Semaphore(0)
            executor = tickwell.ManualExecutor(wakeup=bell.release, **options)
            seated = threading.Event()

            def drive():
                executor.timeout()
                seated.set()
                while not executor.is_terminated():
                    bell.acquire(timeout=executor.timeout())
                    with contextlib.suppress(KeyboardInterrupt, SystemExit):
                        executor.run_due()

            thread = threading.Thread(target=drive, daemon=True)
            thread.start()
            seated.wait()
            stack.callback(thread.join, PATIENCE)
        elif kind in ("asyncio", "uvloop"):
            loop = stack.enter_context(contextlib.closing(new_loop(kind)))
            executor = AsyncioExecutor(loop, **options)
            thread = threading.Thread(target=loop.run_forever, daemon=True)
            thread.start()
            until(loop.is_running)
            stack.callback(thread.join, PATIENCE)
            stack.callback(loop.call_soon_threadsafe, loop.stop)
        else:
            executor = tickwell.ScheduledExecutor(workers=2 * (kind == "workers"), **options)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            assert executor.await_termination(PATIENCE)
            executor.shutdown()


@contextlib.contextmanager
def stuck(executor, **job):
    """Hold the executor in a job for the length of the block."""
    entered, leave = threading.Event(), threading.Event()
    future = executor.schedule(0, lambda: (entered.set(), leave.wait(PATIENCE)), **job)
    assert entered.wait(PATIENCE)
    try:
        yield future
    finally:
        leave.set()


class SteppedPool(concurrent.futures.Executor):
    """Its calls begin and end when the test says so."""

    def __init__(self):
        self.futures = []

    def submit(self, fn, /, *args):
        self.futures.append(concurrent.futures.Future())
        return self.futures[-1]

    def begin(self):
        assert self.futures[-1].set_running_or_notify_cancel()
        return self.futures[-1]


class Stepped(tickwell.ManualExecutor):
    """Virtual time that honours `run_on`, which a VirtualExecutor ignores."""

    def __init__(self, **options):
        super().__init__(clock=Clock(), **options)

    def advance(self, duration):
        clock = self.clock
        target = clock.now + round(duration * SECOND)
        while (wait := self.timeout()) is not None and clock.now + round(wait * SECOND) <= target:
            clock.now += round(wait * SECOND)
            self.run_due()
        clock.now = max(clock.now, target)
