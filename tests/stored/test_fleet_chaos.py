"""Many jobs in real processes, under one fault after another."""

import itertools
import random
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from support import nothing, on_threads, posix_only, until
from support.fleet import Fleet, site
from support.stores import SHARED

from tickwell.claims import from_url

pytestmark = [posix_only, pytest.mark.stress, pytest.mark.one_form]

MEMBER = """
def work(seconds, *detail):
    note("began", detail)
    end = time.monotonic() + seconds
    while (now := time.time()) and time.monotonic() < end:
        if tickwell.current_run().stop_requested:
            note("stopped")
            raise RuntimeError("told to stop")
        note("live", now)  # At that time it still held its lease, by its own account.
        time.sleep(0.05)
    note("ended")

lease = options["lease"]
store.task("task", lease=lease, reruns=100)(work)
with tickwell.Scope("app", run_on=tickwell.blocking(), error_handler=lambda run: None) as app:
    for number in range(options.get("crons", 0)):
        seconds = [0.05, 0.3, 1, 2, 4.5][number % 5]
        job = {"tz": "UTC", "name": f"job {number}", "claims": store, "lease": lease}
        app.schedule_cron("@every 3s", work, seconds, **job)
    store.serve(app)
    app.schedule(0.2, note, "ready")
    tickwell.wait_for_signal()
"""


@dataclass
class Run:
    slot: float | None
    detail: list
    pid: int
    first: float
    last: float  # It held the job from `first` to `last`.
    ending: str | None = None


def runs_by_job(fleet):
    jobs, latest = defaultdict(list), {}
    for what, name, key, slot, pid, at, detail in sorted(fleet.events, key=lambda each: each.at):
        if what == "began":
            latest[name, key, pid] = Run(slot, detail, pid, at, at)
            jobs[name, key].append(latest[name, key, pid])
        elif what == "live":
            latest[name, key, pid].last = detail
        elif what in ("stopped", "ended"):
            latest[name, key, pid].ending = what
    return jobs


def overlaps(jobs):
    pairs = (pair for runs in jobs.values() for pair in itertools.pairwise(runs))
    return [(a, b) for a, b in pairs if b.first < a.last]


@pytest.fixture(params=SHARED)
def own(request, path):
    with site(request.param, path) as found:
        yield found


@pytest.fixture
def report(request, capsys):
    def report(**figures):
        with capsys.disabled():
            print(f"\n{request.node.name}: {figures}")

    return report


def replace(fleet, how, **options):
    """End the member that has been up longest, and start another."""
    fleet.hear("ready", victim := fleet.members[0])
    how(victim)
    fleet.start(**options)


def test_cron_jobs_under_kills_deploys_pauses_and_outages(own, report):
    options, disturbances = {"lease": 3, "crons": 50}, []
    with Fleet(own.url, MEMBER) as fleet:
        for _ in range(5):
            fleet.start(**options)
        fleet.hear("ready", count=5)
        began = time.time()
        for fault in ["kill", "deploy", "kill", "pause", "kill", "outage"] * 3:
            time.sleep(1.5)
            start = time.time()
            if fault == "pause":
                fleet.pause(victim := fleet.members[0])
                time.sleep(4)
                victim.send_signal(signal.SIGCONT)
                disturbances.append((victim.pid, start, time.time()))
            elif fault == "outage":
                with own.outage():
                    time.sleep(4)
                disturbances.append((None, start, time.time() + 3))
            else:
                replace(fleet, fleet.kill if fault == "kill" else fleet.terminate, **options)
        calm = time.time()
        time.sleep(20)
        killed, jobs = set(fleet.killed), runs_by_job(fleet)

    def may_repeat(run):
        excuses = (p in (None, run.pid) and a - 1 < run.last < b for p, a, b in disturbances)
        return run.ending == "stopped" or run.pid in killed or any(excuses)

    pairs = [pair for runs in jobs.values() for pair in itertools.pairwise(runs)]
    repeated = [a for a, b in pairs if a.slot == b.slot]
    report(runs=len(pairs) + 50, repeated=len(repeated), seconds=round(calm - began))
    assert len(jobs) == 50 and overlaps(jobs) == []
    assert [run for run in repeated if not may_repeat(run)] == [] != repeated
    assert all(a.slot <= b.slot <= b.first for a, b in pairs)
    for runs in jobs.values():
        assert any(run.ending == "ended" and run.slot > calm for run in runs)


@pytest.mark.timeout(900)
def test_100_000_jobs_all_finish_and_only_killed_runs_repeat(own, report):
    count, options, store = 100_000, {"lease": 20}, from_url(own.url)
    task = store.task("task")(nothing)

    def fill(part):
        for key in range(part, count, 4):
            due = round(time.time() + (20 if key % 10 == 0 else 0), 3)
            task.schedule_at(datetime.fromtimestamp(due, UTC), 0, due, key=key)

    on_threads(4, fill)
    faults, began = Counter(), time.time()
    with Fleet(own.url, MEMBER) as fleet:
        for _ in range(4):
            fleet.start(**options)
        for number, fault in enumerate(["kill", "deploy", "kill", "outage"] * 2 + ["kill"], 1):
            while len(fleet.events) < number * count / 6:
                time.sleep(0.05)
            faults[fault] += 1
            if fault == "outage":
                with own.outage():
                    time.sleep(2)
            else:
                replace(fleet, fleet.kill if fault == "kill" else fleet.terminate, **options)
        while any(next(store.jobs(state=state), None) for state in ("waiting", "running")):
            time.sleep(2)
        killed = set(fleet.killed)
    jobs = runs_by_job(fleet)
    repeated = [run for runs in jobs.values() for run in runs[:-1]]
    report(**faults, repeated=len(repeated), seconds=round(time.time() - began))
    assert Counter(job.state for job in store.jobs()) == {"done": count}
    assert len(jobs) == count and all(runs[-1].ending == "ended" for runs in jobs.values())
    assert [run for runs in jobs.values() for run in runs if run.first < run.detail[0] - 1e-6] == []
    assert [run for run in repeated if run.pid not in killed] == []


def test_edits_race_with_runs_and_deaths(own, report):
    rng, options, store = random.Random(1), {"lease": 2}, from_url(own.url)
    task = store.task("task")(nothing)
    wanted, replaced, paused, pauses, edits = {}, {}, {}, [], Counter()
    grace = 2  # A run that was taken before an edit has this long to begin.

    def edit(key, what, number):
        edits[what] += 1
        if what not in ("pause", "replace") and key in paused:  # The rest may start a run.
            pauses.append((key, paused.pop(key), time.time()))
        if what == "replace":
            due = round(time.time() + rng.choice([0, 0.2, 2]), 3)
            when, seconds = datetime.fromtimestamp(due, UTC), rng.choice([0, 0.3, 1])
            task.schedule_at(when, seconds, due, number, key=key)
        elif getattr(store, what)("task", key) and what == "pause":
            # A last run that is in progress finishes, and a job that is done is paused no longer.
            job = task.get(key)
            if job.state == "paused" or job.due is not None:
                paused[key] = time.time()
        if what in ("replace", "cancel") and key in wanted:
            replaced[wanted.pop(key)] = time.time()
        if what == "replace":
            wanted[key] = number
        if what == "run_now":
            hurried.add(wanted.get(key))

    hurried, keys = set(), [str(number) for number in range(40)]
    with Fleet(own.url, MEMBER) as fleet:
        for _ in range(4):
            fleet.start(**options)
        for number in range(1, 1501):
            what = rng.choice(["replace"] * 4 + ["cancel", "pause", "resume", "run_now"])
            edit(rng.choice(keys), what, number)
            time.sleep(0.02)
            if number % 100 == 0:
                replace(fleet, fleet.kill if number % 300 else fleet.terminate, **options)
        for key in keys:
            edit(key, "resume", None)
        until(lambda: {job.key: job.state for job in store.jobs()} == dict.fromkeys(wanted, "done"))
        killed = set(fleet.killed)
    jobs = runs_by_job(fleet)
    report(**edits, runs=sum(map(len, jobs.values())), kills=len(killed))
    assert overlaps(jobs) == []
    for (_, key), runs in jobs.items():
        for run in runs:
            due, number = run.detail
            assert run.first >= due - 1e-6 or number in hurried
            assert run.first < replaced.get(number, run.first) + grace
            assert [(a, b) for k, a, b in pauses if k == key and a + grace < run.first < b] == []
        for a, b in itertools.pairwise(runs):
            assert a.detail[1] <= b.detail[1]
            if a.detail == b.detail:
                assert a.pid in killed or a.ending == "stopped" or a.detail[1] in hurried
    for key, number in wanted.items():
        assert any(run.detail[1] == number and run.ending == "ended" for run in jobs["task", key])
