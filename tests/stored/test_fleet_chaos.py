"""Eight processes hold fifty leased jobs, while they are killed and paused and the store fails.

Run as a script, this file is one of those processes. It writes what its runs do to a log.
"""

import itertools
import json
import logging
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from support import posix_only
from support.stores import can_write, locked, open_store

import tickwell

PROCESSES, JOBS, SECONDS = 8, 50, 45
PERIOD, LEASE = 10, 2.5
GRACE = 2.5  # A busy machine has this long to act on a lapsed lease.


def member(address, log):
    file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(event, run, at):
        line = [event, run.name, run.slot.timestamp(), os.getpid(), at]
        os.write(file, json.dumps(line).encode() + b"\n")

    def job(seconds):
        run, end = tickwell.current_run(), time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            at = time.time()
            if run.stop_requested:
                return note("stopped", run, at)
            note("live", run, at)
            time.sleep(min(0.1, end - now))
        return note("returned", run, time.time())

    def observe(run):
        if run.error is None and store.last(run.name) == (run.slot, True):
            note("finished", run, time.time())

    logging.disable()
    store = open_store(address)
    executor = tickwell.ScheduledExecutor(workers=JOBS, error_handler=lambda run: None)
    executor.add_observer(lambda run: tickwell.blocking().submit(observe, run))
    for number in range(JOBS):
        executor.schedule_cron(
            f"@every {PERIOD}s",
            job,
            [0.05, 1, 2, 3, 1.5 * PERIOD][number % 5],
            tz="UTC",
            start=datetime.fromtimestamp(number % PERIOD, UTC),
            name=f"job {number}",
            claims=store,
            lease=LEASE,
            catch_up=PERIOD,
        )
    print(flush=True)
    sys.stdin.read()  # It ends if the test dies.
    os._exit(0)


@dataclass
class Run:
    slot: float
    pid: int
    first: float  # It held a lease, by its own account, from `first` to `last`.
    last: float
    ending: str | None = None
    finished: float | None = None


def read_runs(log):
    runs = defaultdict(dict)
    for event, name, slot, pid, at in map(json.loads, log.read_text().splitlines()):
        if event == "live":
            if (slot, pid) not in runs[name] or runs[name][slot, pid].ending:
                if earlier := runs[name].get((slot, pid)):
                    runs[name][slot, pid, at] = earlier
                runs[name][slot, pid] = Run(slot, pid, at, at)
            runs[name][slot, pid].last = at
        elif run := runs[name].get((slot, pid)):
            if event == "finished":
                run.finished = at
            else:
                run.ending = event
    return [sorted(job.values(), key=lambda run: run.first) for job in runs.values()]


def is_redone(run, runs):
    return any(other.slot == run.slot and other.first > run.first for other in runs)


def count(jobs, kills, disturbed):
    counts = Counter(overlaps=0, finished_slots_run_again=0, due_a_redo_and_not_redone=0)
    for runs in jobs:
        for a, b in itertools.combinations(runs, 2):
            counts["overlaps"] += b.first < a.last
            if a.slot == b.slot and a.finished is not None:
                counts["finished_slots_run_again"] += a.finished < b.first
            if a.slot == b.slot:
                counts["redone_too_late"] += b.first > b.slot + PERIOD + GRACE
        counts["runs"] += len(runs)
        counts["slots"] += len({run.slot for run in runs})
        counts["runs_that_lost_their_lease"] += sum(run.ending == "stopped" for run in runs)
        for run in runs:
            if run.ending == "returned" and run.finished is None:
                counts["returned_unrecorded_and_redone"] += is_redone(run, runs)
            if run.ending is None and run.pid in kills:
                redone = is_redone(run, runs)
                died = kills[run.pid]
                by = died + LEASE + GRACE
                due = by < run.slot + PERIOD and not any(a < by and died < b for a, b in disturbed)
                counts["runs_killed"] += 1
                counts["killed_and_redone"] += redone
                counts["due_a_redo"] += due
                counts["due_a_redo_and_not_redone"] += due and not redone
    return counts


@pytest.mark.stress
@pytest.mark.one_form
@posix_only
def test_chaos(address, request, tmp_path, capsys):
    log, chance = tmp_path / "log", random.Random(1)
    proxy = request.getfixturevalue("proxy") if address.startswith("redis:") else None
    kills, disturbed, faults = {}, [], Counter()

    def start():
        command = [sys.executable, __file__, proxy.url if proxy else address, log]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(process.kill)
        return process

    def holder():
        """The process that wrote last, since it probably holds a lease."""
        pid = json.loads(log.read_text().splitlines()[-2])[3]
        return next((p for p in fleet if p.pid == pid), chance.choice(fleet))

    with ExitStack() as stack:
        fleet = [start() for _ in range(PROCESSES)]
        assert all(process.stdout.readline() for process in fleet)
        time.sleep(2)
        end = time.time() + SECONDS
        for fault in itertools.cycle(["kill"] * 5 + ["pause", "kill", "outage"]):
            if (began := time.time()) > end:
                break
            faults[fault] += 1
            victim = holder()
            if fault == "kill":
                victim.kill()
                kills[victim.pid] = time.time()
                fleet.remove(victim)
                fleet.append(start())
                assert fleet[-1].stdout.readline()
            elif fault == "pause":
                victim.send_signal(signal.SIGSTOP)
                time.sleep(LEASE + 0.5)
                if not (proxy or can_write(address)):  # It was paused with the file locked.
                    faults["pause that locked the store"] += 1
                    disturbed.append((began, time.time() + GRACE))
                victim.send_signal(signal.SIGCONT)
            else:
                with proxy.outage() if proxy else locked(address):
                    time.sleep([LEASE + 0.5, 0.5][faults[fault] % 2 - 1])
                disturbed.append((began, time.time() + GRACE))
            time.sleep(max(began + 2 - time.time(), 0.5))
        disturbed.append((time.time(), float("inf")))
    counts = count(read_runs(log), kills, disturbed)
    with capsys.disabled():
        print(f"\n{request.node.name}: {dict(faults)}")
        print(*(f"  {key.replace('_', ' ')}: {n}" for key, n in counts.items()), sep="\n")
    assert (
        counts["overlaps"] == counts["finished_slots_run_again"] == counts["redone_too_late"] == 0
    )
    assert counts["due_a_redo"] > 0 == counts["due_a_redo_and_not_redone"]


if __name__ == "__main__":
    member(*sys.argv[1:])
