"""Seeing, pausing, running and cancelling a fleet's jobs, without their code."""

import dataclasses
import os
import socket

import pytest
from support import fail, nothing, until
from support.stores import on
from support.virtual_fleet import DAY, HOUR, SLOT, App, Flaky, Process, holding, only

import tickwell
from tickwell.testing import virtual_time

pytestmark = pytest.mark.one_form


@pytest.fixture
def memory():
    return Flaky()


def operate(memory, at, action, *job):
    with virtual_time(at):
        return getattr(memory.elsewhere(), action)(*job)


@on("memory", "sqlite", "postgres", "redis")
def test_jobs_are_listed_by_name_and_state(store, monkeypatch):
    monkeypatch.setattr("tickwell._stored.store._PAGE", 2)
    app = App(store, lambda fails: fails and fail(KeyError()))
    for number in range(7):
        app.task.schedule(DAY * (number > 1), number == 0, key=number)
    app.advance()
    Process(store).advance()
    assert store.pause("t", 6)

    def keys(*name, **state):
        return [job.key for job in store.jobs(*name, **state)]

    assert keys() == [None, *"0123456"] and keys("t") == [*"0123456"] and keys("none") == []
    assert keys(state="waiting") == [None, *"2345"]
    assert [keys("t", state=s) for s in ("failed", " Done", "paused")] == [["0"], ["1"], ["6"]]


def test_an_unknown_state_is_refused_at_the_call(memory):
    with pytest.raises(ValueError, match="waiting, running, paused, failed, done"):
        memory.jobs(state="pending")


def test_a_stored_job_is_frozen_and_names_its_holder(memory):
    holder = f"{socket.gethostname()}:{os.getpid()}"
    with holding(memory):
        job = only(memory)
    assert dataclasses.asdict(job) == {
        "name": "n",
        "key": None,
        "state": "running",
        "due": SLOT + DAY,
        "args": (),
        "schedule": "30 2 * * * UTC",
        "attempt": 1,
        "holder": holder,
        "history": (),
    }
    assert dataclasses.asdict(only(memory).history[0]) == {
        "slot": SLOT,
        "started": SLOT,
        "finished": SLOT,
        "holder": holder,
        "attempt": 1,
        "error": None,
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.state = "done"


def test_nothing_changes_for_an_unknown_job(memory):
    calls = [memory.pause, memory.resume, memory.run_now, memory.cancel]
    assert not any(call("n") or call("t", 1) for call in calls) and not memory.commits


def test_a_pause_holds_across_restarts_and_lets_a_run_finish(memory):
    with holding(memory):
        assert operate(memory, SLOT, "pause", "n") and not operate(memory, SLOT, "pause", "n")
    assert (only(memory).state, memory.last("n")) == ("paused", (SLOT, True))
    process = Process(memory, at=SLOT + HOUR).advance(3 * DAY)
    assert operate(memory, process.now, "resume", "n") and only(memory).due == SLOT + 4 * DAY
    assert not operate(memory, process.now, "resume", "n")
    assert process.advance(DAY).slots == [SLOT + 4 * DAY]


def test_after_resume_an_overdue_one_shot_runs_and_a_cron_job_skips(memory):
    app = App(memory)
    app.task.schedule(60, "once", key="once")
    app.task.schedule_cron("@hourly", "cron", tz="UTC", key="cron")
    assert memory.pause("t", "once") and memory.pause("t", "cron") and not app.advance(DAY).runs
    assert memory.resume("t", "once") and memory.resume("t", "cron")
    assert app.advance().calls == [("once",)] and app.task.get("cron").due == app.now + HOUR / 2
    assert not memory.pause("t", "once")


@pytest.mark.parametrize("paused", [False, True])
def test_run_now_runs_a_cron_jobs_latest_slot(memory, paused):
    fleet = [Process(memory, catch_up=0).advance(DAY) for _ in range(2)]
    assert not paused or memory.pause("n")
    assert operate(memory, fleet[0].now, "run_now", "n")
    assert [process.advance().slots for process in reversed(fleet)] == [[SLOT], [SLOT]]
    assert (only(memory).due, only(memory).state == "paused") == (SLOT + DAY, paused)


def test_run_now_waits_for_the_lease_and_stands_for_a_slot_that_is_overdue(memory):
    with holding(memory, lease=2 * DAY):
        process = Process(memory, at=SLOT + DAY + HOUR)
        assert memory.run_now("n") and not process.advance(HOUR).runs
    assert process.advance(HOUR).slots == [SLOT + DAY]


def test_run_now_gives_a_one_shot_its_tries_again(memory):
    app = App(
        memory, lambda fails: fails and fail(OSError()), retry=tickwell.Retry(OSError, attempts=2)
    )
    app.task.schedule(0, True, key="failed")
    app.task.schedule(DAY, False, key="waiting")
    assert app.advance(HOUR).task.get("failed").state == "failed"
    assert memory.run_now("t", "failed") and memory.run_now("t", "waiting")
    app.advance(HOUR)
    assert [each.attempt for each in app.task.get("failed").history] == [1, 2, 1, 2]
    assert app.task.get("waiting").state == "done" and not memory.run_now("t", "waiting")


def test_a_cancelled_cron_job_comes_back_as_new_once_its_run_has_ended(memory):
    with holding(memory, times=1):
        process = Process(memory, at=SLOT, catch_up=DAY).advance()
        assert memory.cancel("n") and not memory.cancel("n")
        assert not process.advance(30).runs and not list(memory.jobs())
    assert not process.advance().runs and (only(memory).history, memory.last("n")) == ((), None)
    assert process.advance(DAY).slots == [SLOT + DAY]


def test_an_operator_is_noticed_among_many_jobs(threaded):
    store = Flaky(poll=0.02)
    options = {"tz": "UTC", "claims": store}
    jobs = [threaded.schedule_cron("@yearly", nothing, name=str(n), **options) for n in range(300)]
    until(lambda: len(list(store.jobs())) == 300)
    assert store.elsewhere().run_now("299") and store.elsewhere().cancel("298")
    until(lambda: jobs[299].runs and list(store.jobs("298")))
