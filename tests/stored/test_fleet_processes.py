"""The README's service in real processes, which are killed and paused while their store fails."""

import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import nothing, posix_only, run_script, until
from support.fleet import Fleet, sentinel, site
from support.servers import Postgres, program
from support.stores import SHARED, on

from tickwell.claims import from_url
from tickwell.testing import VirtualExecutor

pytestmark = [posix_only, pytest.mark.one_form]
stress = pytest.mark.stress

SERVICE = """
import signal
go = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: go.set())
holds, forks = options.pop("holds", False), options.pop("forks", False)
when = options.pop("when", "30 2 * * *")

def report():
    note("began")
    if forks:
        if (child := os.fork()) == 0:
            store.last("report")
            sys.exit()
        note("reaped", os.waitpid(child, 0)[1])
    while holds and not go.wait(0.01):
        if tickwell.current_run().stop_requested:
            note("stopped")
            raise RuntimeError("told to stop")
    note("ended")

def handle(run):
    note("error", repr(run.error))

with tickwell.Scope("app", run_on=tickwell.blocking(), error_handler=handle) as app:
    app.schedule_cron(when, report, tz="Europe/Berlin", name="report", claims=store, **options)
    app.schedule(0.2, note, "ready")  # By then, the next line has begun.
    tickwell.wait_for_signal()
"""
ROOMY = {"lease": 9}  # A successor must not lose its own lease on a busy machine.
EVERY_SECOND = "* * * * * *"


def miss_a_night(store):
    """The service was last up two days ago, so the next process to start owes a run."""
    executor = VirtualExecutor(start=datetime.now(UTC) - timedelta(days=2))
    executor.schedule_cron("30 2 * * *", nothing, tz="Europe/Berlin", name="report", claims=store)
    executor.advance(0)
    executor.shutdown()


def wait_for_success(store, slot):
    until(lambda: store.last("report") == (datetime.fromtimestamp(slot, UTC), True))


def some(*quick, among=(*SHARED, "pgbouncer")):
    """Every kind of store, of which `make test` takes only these."""
    return on(*(pytest.param(kind, marks=() if kind in quick else stress) for kind in among))


@pytest.fixture
def fleet(url, store):
    miss_a_night(store)
    with Fleet(url, SERVICE) as fleet:
        yield fleet


@pytest.fixture(params=[*SHARED, "pgbouncer"])
def own(request, path):
    with site(request.param, path) as found:
        yield found


@some("sqlite", "postgres")
@pytest.mark.parametrize("options", [{"lease": 1}, pytest.param({}, marks=stress)], ids=str)
def test_the_night_of_a_killed_process_is_run_by_another(fleet, store, options):
    holder = fleet.start(holds=True, **options)
    first = fleet.hear("began", holder)
    fleet.kill(holder)
    for _ in range(2):
        fleet.start(**(ROOMY if options else {}))
    assert fleet.hear("ended", within=90).slot == first.slot
    wait_for_success(store, first.slot)
    assert len(fleet.said("began")) == 2
    (job,) = store.jobs()
    assert [each.error is None for each in job.history] == [False, True]


@some("redis")
def test_a_deploy_hands_the_night_over_without_waiting_for_the_lease(fleet, store):
    old = fleet.start(holds=True)
    first = fleet.hear("began", old)
    new = fleet.start()
    fleet.hear("ready", new)
    fleet.terminate(old)
    wait_for_success(store, first.slot)
    assert fleet.hear("stopped", old).at < fleet.hear("began", new).at
    assert len(fleet.said("began")) == 2


@some("pgbouncer")
def test_a_holder_that_was_paused_past_its_lease_stops_and_overwrites_nothing(fleet, store):
    holder = fleet.start(holds=True, lease=1)
    first = fleet.hear("began", holder)
    fleet.pause(holder)
    fleet.start(**ROOMY)
    wait_for_success(store, first.slot)
    before = list(store.jobs())
    holder.send_signal(signal.SIGCONT)
    fleet.hear("stopped", holder)
    fleet.terminate(holder)
    assert list(store.jobs()) == before and len(fleet.said("began")) == 2


@some("sqlite")
def test_a_job_that_forks_keeps_its_lease(fleet, store):
    holder = fleet.start(holds=True, forks=True)
    assert fleet.hear("reaped").detail == 0
    (job,) = store.jobs()
    assert (job.state, job.history) == ("running", ()) and job.holder.endswith(f":{holder.pid}")
    holder.send_signal(signal.SIGUSR1)
    wait_for_success(store, fleet.hear("ended").slot)
    assert len(fleet.said("began")) == 1 and fleet.said("error") == []


@stress
@pytest.mark.parametrize("options", [{}, {"lease": 6}], ids=["within the lease", "past it"])
def test_an_outage_during_the_night_does_not_double_it(own, options):
    miss_a_night(store := from_url(own.url))
    with Fleet(own.url, SERVICE) as fleet:
        holder = fleet.start(holds=True, **options)
        first = fleet.hear("began", holder)
        fleet.hear("ready", fleet.start(**options))
        with own.outage():
            holder.send_signal(signal.SIGUSR1)
            fleet.hear("ended")
            time.sleep(8)
        time.sleep(5)
        wait_for_success(store, first.slot)
        assert len(fleet.said("began")) == 1 and fleet.said("error")


@stress
def test_a_night_that_falls_in_an_outage_runs_after_it(own):
    miss_a_night(store := from_url(own.url))
    with Fleet(own.url, SERVICE) as fleet:
        with own.outage():
            for _ in range(3):
                fleet.start()
            fleet.hear("error")
            assert fleet.said("began") == []
        wait_for_success(store, fleet.hear("ended").slot)
        time.sleep(2)
        assert len(fleet.said("began")) == 1


def start_three(fleet):
    for _ in range(3):
        fleet.start(when=EVERY_SECOND)
    fleet.hear("ready", count=3)
    fleet.hear("ended", count=2)


def check_that_it_goes_on(fleet):
    """Returns how many slots ran twice."""
    fleet.hear("ended", count=len(fleet.said("ended")) + 3, within=90)
    assert fleet.said("error") and time.time() - fleet.said("ended")[-1].slot < 5
    for member in list(fleet.members):
        fleet.terminate(member)
    slots = [event.slot for event in fleet.said("began")]
    return len(slots) - len(set(slots))


@stress
def test_a_full_disk_repeats_no_slot(own):
    """A limit on the size of files makes every write fail, as a full disk does."""
    psutil, prlimit = pytest.importorskip("psutil"), program("prlimit", "util-linux")

    def limit(size):
        writers = fleet.members
        if own.server:
            writers = [main := psutil.Process(own.server.process.pid), *main.children()]
        for writer in writers:  # Only its own user may do that to a process.
            user = own.server.user if own.server else {}
            subprocess.run([prlimit, f"--pid={writer.pid}", f"--fsize={size}:"], **user)

    with Fleet(own.url, SERVICE) as fleet:
        start_three(fleet)
        limit(0)
        fleet.hear("error")
        time.sleep(3)
        if own.server:  # It gives up, since it can no longer promise that a write will last.
            own.server.crash()
            own.server.start()
        else:
            limit("unlimited")
        assert check_that_it_goes_on(fleet) == 0


@stress
def test_a_redis_failover_repeats_no_slot_that_was_replicated():
    with sentinel() as (watcher, primary, replica), Fleet(str(watcher.port), SERVICE) as fleet:
        start_three(fleet)
        time.sleep(1.5 - time.time() % 1)  # Half-way between two slots.
        primary.crash()
        until(lambda: replica.execute("INFO")["role"] == "master")
        assert check_that_it_goes_on(fleet) == 0


@stress
def test_a_postgres_failover_repeats_no_slot_that_was_replicated():
    with Postgres() as primary, Postgres(standby_of=primary) as standby:
        url = f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        with Fleet(url, SERVICE) as fleet:
            start_three(fleet)
            time.sleep(1.5 - time.time() % 1)
            primary.crash()
            fleet.hear("error")
            standby.execute("SELECT pg_promote()")
            assert check_that_it_goes_on(fleet) == 0


def test_a_forked_child_takes_part_as_another_process(path):
    source = """
        import os, sys, time, tickwell
        from tickwell.claims import SQLiteClaims

        def job():
            os.write(1, b"%d\\n" % tickwell.current_run().slot.timestamp())

        options = {"claims": SQLiteClaims(sys.argv[1]), "tz": "UTC", "survive_fork": True}
        job = tickwell.shared().schedule_cron("@every 1s", job, name="n", times=1, **options)
        child = os.fork()
        job.result(60)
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
