"""Leases among real processes, which are killed, paused and made to exit."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from support import posix_only, run_script, until
from support.stores import can_write

pytestmark = [posix_only, pytest.mark.one_form]

MEMBER = """
import sys, time, tickwell
from tickwell.claims import RedisClaims, SQLiteClaims

address, expression, seconds, lease = sys.argv[1:]
store = (RedisClaims if address.startswith("redis:") else SQLiteClaims)(address)

def job():
    run, began = tickwell.current_run(), time.time()
    print("began", began, flush=True)
    while time.time() < began + float(seconds):
        if run.stop_requested and not leaving:
            print("stopped", flush=True)
            raise RuntimeError("told to stop")
        time.sleep(0.01)
    print("ended", time.time(), flush=True)

leaving = False
executor = tickwell.ScheduledExecutor(workers=1, exit_timeout=0.1)
options = {"claims": store, "name": "n", "lease": float(lease), "catch_up": 1e9}
executor.schedule_cron(expression, job, tz="UTC", **options)
sys.stdin.read()
leaving = True
"""


@pytest.fixture
def start(address):
    def start(seconds, expression="@every 4000d", lease=1):
        command = [sys.executable, "-c", MEMBER, address, expression, str(seconds), str(lease)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        member = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        stack.callback(member.kill)
        return member

    with ExitStack() as stack:
        yield start


def pause(member):
    member.send_signal(signal.SIGSTOP)
    os.waitpid(member.pid, os.WUNTRACED)


def hear(member):
    return member.stdout.readline().split()[0]


@pytest.mark.parametrize("how", ["killed", "exits"])
def test_the_run_of_a_process_that_is_gone_is_repeated(start, store, how):
    holder = start(600)
    assert hear(holder) == "began"
    successor = start(0)
    if how == "killed":
        holder.kill()
    else:
        holder.stdin.close()
    holder.wait()
    assert (hear(successor), hear(successor)) == ("began", "ended")
    until(lambda: store.last("n")[1] is True)


def test_a_paused_holder_is_told_to_stop_and_overwrites_nothing(start, store, address):
    holder = start(600)
    assert hear(holder) == "began"
    pause(holder)
    while not address.startswith("redis:") and not can_write(address):
        holder.send_signal(signal.SIGCONT)  # It was paused while it had the file locked.
        time.sleep(0.05)
        pause(holder)
    successor = start(0)
    assert (hear(successor), hear(successor)) == ("began", "ended")
    until(lambda: store.last("n")[1] is True)
    holder.send_signal(signal.SIGCONT)
    assert hear(holder) == "stopped"
    holder.stdin.close()
    assert holder.wait() == 0 and store.last("n")[1] is True


@pytest.mark.stress
def test_a_job_that_outlasts_its_period_never_overlaps(start):
    fleet = [start(2.5, "@every 1s", lease=2) for _ in range(3)]
    time.sleep(12)
    for member in fleet:
        member.kill()
    lines = [line.split() for member in fleet for line in member.stdout]
    events = [event for event, _ in sorted(lines, key=lambda line: float(line[1]))]
    assert len(events) >= 4 and events == (["began", "ended"] * 10)[: len(events)]


def test_a_forked_child_takes_part_as_another_process(path):
    source = """
        import os, sys, time, tickwell
        from tickwell.claims import SQLiteClaims

        def job():
            os.write(1, b"%d\\n" % tickwell.current_run().slot.timestamp())

        options = {"claims": SQLiteClaims(sys.argv[1]), "tz": "UTC", "survive_fork": True}
        job = tickwell.shared().schedule_cron("@every 1s", job, name="n", **options)
        child = os.fork()
        while job.runs + job.skipped < 2:
            time.sleep(0.01)
        job.cancel()
        job.join()
        assert job.failures == 0 and (not child or os.waitpid(child, 0)[1] == 0)
    """
    slots = run_script(source, path).stdout.split()
    assert len(slots) == len(set(slots)) > 0


IN_A_SUBINTERPRETER = """
import _thread, asyncio, threading, time, tickwell
from datetime import UTC
from tickwell.aio import AsyncioExecutor
from tickwell.claims import SQLiteClaims
from tickwell.testing import VirtualExecutor

def claimed(executor, name, **options):
    options |= {"claims": SQLiteClaims(PATH), "name": name, "catch_up": 60, "times": 1}
    return executor.schedule_cron("* * * * *", print, name, tz=UTC, stop_on_error=True, **options)

async def on_asyncio():
    async with AsyncioExecutor() as executor:
        await claimed(executor, "asyncio")

claimed(VirtualExecutor(), "virtual").result()
with tickwell.ScheduledExecutor() as executor:
    claimed(executor, "leased", lease=30).result()
asyncio.run(on_asyncio())
if not getattr(_thread, "daemon_threads_allowed", lambda: True)():  # Its end has to stop them.
    claimed(tickwell.shared(), "shared", run_on=tickwell.blocking(), lease=30).result()
else:
    while threading.active_count() > 1:
        time.sleep(0.01)
    print("shared")
"""


@pytest.mark.parametrize("kind", ["legacy", "isolated"])
def test_a_claimed_run_in_a_subinterpreter(path, kind):
    if kind == "isolated" and sys.version_info < (3, 13):
        pytest.skip("needs the _interpreters module of Python 3.13")
    source = """
        import sys, tickwell, tickwell.claims

        script = f"PATH = {sys.argv[1]!r}\\n{sys.argv[2]}"
        if sys.version_info >= (3, 13):
            import _interpreters as interpreters
            interpreter = interpreters.create(sys.argv[3])
        else:
            import _xxsubinterpreters as interpreters
            interpreter = interpreters.create(isolated=False)
        failure = interpreters.run_string(interpreter, script)
        interpreters.destroy(interpreter)
        assert failure is None, failure
    """
    printed = run_script(source, path, IN_A_SUBINTERPRETER, kind).stdout
    assert printed.split() == ["virtual", "leased", "asyncio", "shared"]
