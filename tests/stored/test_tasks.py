"""Stored tasks: what scheduling, replacing and cancelling a job do. All in virtual time."""

import asyncio
from datetime import timedelta, timezone, tzinfo
from uuid import UUID

import pytest
from support import fail, nothing
from support.stores import on, read
from support.virtual_fleet import DAY, HOUR, MINUTE, SECOND, SLOT, App, Flaky, frozen

import tickwell
from tickwell.claims import Swap
from tickwell.testing import virtual_time

pytestmark = pytest.mark.one_form


@pytest.fixture
def memory():
    return Flaky()


@on("memory", "sqlite", "postgres", "redis")
def test_a_job_runs_on_time_stays_for_a_while_and_is_deleted(store):
    app = App(store, keep=HOUR)
    key = app.task.schedule(3 * DAY, 7, {"a": [None]})
    waiting = app.task.get(key)
    assert (waiting.name, waiting.key, waiting.state) == ("t", key, "waiting")
    assert (waiting.due, waiting.args, waiting.attempt) == (SLOT + 3 * DAY, (7, {"a": [None]}), 1)
    assert not app.advance(3 * DAY - SECOND).runs and app.advance(1).calls == [(7, {"a": [None]})]
    [run] = app.runs
    assert (run.name, run.key, run.slot, run.attempt) == ("t", key, SLOT + 3 * DAY, 1)
    done = app.advance(HOUR - SECOND).task.get(key)
    assert (done.state, done.due, done.holder, done.history[0].error) == ("done", None, None, None)
    assert app.advance(1).task.get(key) is None and len(app.runs) == 1


def test_a_task_is_still_its_function_and_touches_no_store(memory):
    @memory.task("add")
    def add(a, b=2):
        """Adds."""
        return a + b

    assert (add(1), add(1, b=5), add.__doc__, add.__name__) == (3, 6, "Adds.", "add")
    assert repr(add) == "<StoredTask 'add'>" and not memory.calls
    with pytest.raises(ValueError, match="already has a task named 'add'"):
        memory.task("add")(nothing)


def test_a_job_outlives_the_process_that_stored_it(memory):
    App(memory.elsewhere()).task.schedule_at(SLOT + HOUR, "x")
    assert App(memory, at=SLOT + DAY).advance().calls == [("x",)]


def test_jobs_run_earliest_first_whatever_their_task(memory):
    app = App(memory, concurrency=2)
    other = memory.task("other")(app.record)
    for minute in [5, 3, 8, 1, 7, 2, 6, 4]:
        (app.task, other)[minute % 3 == 0].schedule_at(SLOT - HOUR + minute * MINUTE, minute)
    assert app.advance().calls == [(minute,) for minute in range(1, 9)]


@pytest.mark.parametrize("key", [7, UUID(int=7), "'; --\0\n{a}", "é" * 500])
def test_scheduling_a_key_again_replaces_its_job(memory, key):
    app = App(memory)
    assert app.task.schedule(60, "old", key=key) == str(key)
    app.task.schedule(120, "new", key=str(key))
    assert not app.advance(119).runs and app.advance(1).calls == [("new",)]
    app.task.schedule(0, "again", key=key)
    assert app.advance().calls == [("new",), ("again",)] and len(app.task.get(key).history) == 2


def test_replacing_resets_the_tries_and_keeps_a_pause(memory):
    app = App(memory, lambda: fail(OSError()), retry=tickwell.Retry(OSError, wait=lambda *_: 60))
    app.task.schedule(0, key="k")
    assert app.advance(60).task.get("k").attempt == 3 and memory.pause("t", "k")
    app.task.schedule(0, key="k")
    job = app.advance(HOUR).task.get("k")
    assert (job.state, job.attempt, len(app.runs)) == ("paused", 1, 2)


def test_a_job_can_schedule_its_successor(memory):
    app = App(memory, lambda n: n < 3 and app.task.schedule(HOUR, n + 1, key="k"))
    app.task.schedule(0, 1, key="k")
    assert app.advance(2 * HOUR).calls == [(1,), (2,), (3,)] and app.task.get("k").state == "done"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_run_that_is_replaced_gets_no_further_try_and_its_failure_is_reported(memory, elsewhere):
    def job(which):
        if which == "old":
            (other if elsewhere else app.task).schedule_at(SLOT + HOUR, "new", key="k")
            raise OSError

    app = App(memory, job, retry=tickwell.Retry(OSError))
    other = memory.elsewhere().task("t")(job)
    app.task.schedule(0, "old", key="k")
    assert app.advance(HOUR).calls == [("old",), ("new",)]
    assert [(run.name, run.key, type(run.error)) for run in app.errors] == [("t", "k", OSError)]


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_new_job_waits_for_the_run_under_its_key(memory, dies, cancelled):
    app = App(memory)
    app.task.schedule(0, "old", key="k")

    def run_once(fn):
        other = App(memory.elsewhere(), lambda _: (fn(), other.serving.cancel()))
        other.advance()

    with frozen(run_once):
        if cancelled:
            assert app.task.cancel("k") is False
            assert app.task.get("k") is None and not list(memory.jobs())
        app.task.schedule(0, "new", key="k")
        assert not app.advance(59).runs
        assert len(app.advance(dies * SECOND).runs) == dies
    assert app.advance(HOUR).calls == [("new",)] and len(app.errors) == dies


def test_cancel_says_whether_it_prevented_a_start(memory):
    app = App(memory, lambda fails=False: fails and fail(KeyError()))
    app.task.schedule(0, key="done")
    app.task.schedule(0, True, key="failed")
    app.advance().task.schedule(60, key="waiting")
    app.task.schedule_cron("@daily", tz="UTC", key="cron")
    keys = ["done", "failed", "waiting", "cron", "unknown"]
    assert [app.task.cancel(key) for key in keys] == [False, False, True, True, False]
    assert not memory.page(None, None, None, 10) and len(app.advance(2 * DAY).runs) == 2


def test_a_failed_job_is_tried_again_across_restarts_and_then_stays(memory):
    options = {"retry": tickwell.Retry(OSError, attempts=3, first=60, randomize=False), "keep": 0}
    first = App(memory.elsewhere(), lambda: fail(OSError("no mail")), **options)
    first.task.schedule(0, key="k")
    first.advance(30).executor.shutdown()
    second = App(memory, lambda: fail(OSError("no mail")), first.now, **options).advance(400 * DAY)
    job = second.task.get("k")
    assert [(t.attempt, t.started - SLOT) for t in job.history] == [
        (1, 0 * SECOND),
        (2, 60 * SECOND),
        (3, 180 * SECOND),
    ]
    assert (job.state, job.attempt, job.due) == ("failed", 3, None)
    assert job.history[-1].error.startswith("Traceback") and "no mail" in job.history[-1].error
    assert (len(first.errors), [run.attempt for run in second.errors]) == (0, [3])


def test_history_is_bounded(memory):
    def recurse(depth):
        return recurse(depth - 1) if depth else fail(OSError("x" * 10**6))

    app = App(memory, lambda: recurse(50), retry=tickwell.Retry(OSError, attempts=25))
    app.task.schedule(0, key="k")
    history = app.advance(DAY).task.get("k").history
    assert [each.attempt for each in history] == list(range(16, 26))
    assert all(len(t.error) < 4100 and "in recurse" in t.error for t in history)
    assert "\nOSError: xxx" in history[0].error


@pytest.mark.parametrize(("reruns", "state"), [(0, "failed"), (1, "done")])
def test_a_job_whose_process_dies_is_run_again(memory, reruns, state):
    app = App(memory, reruns=reruns)
    app.task.schedule(0, key="k")
    with frozen(lambda fn: App(memory.elsewhere(), fn).advance()):
        assert app.task.get("k").holder and app.advance(60).task.get("k").state == state
    assert len(app.runs) == reruns and "died" in app.task.get("k").history[0].error
    assert [(run.name, run.key) for run in app.errors] == [("t", "k")]


def test_each_key_has_its_own_cron_schedule(memory):
    app = App(memory)
    app.task.schedule_cron("0 9 * * *", "berlin", tz="Europe/Berlin", key=1)
    app.task.schedule_cron("0 9 * * *", "offset", tz=timezone(2 * HOUR, "EET"), key=2)
    assert app.advance(DAY).calls == [("offset",), ("berlin",)]
    assert [run.slot.isoformat() for run in app.runs] == [
        "2026-01-01T09:00:00+02:00",
        "2026-01-01T09:00:00+01:00",
    ]
    assert app.task.get(1).schedule == "0 9 * * * Europe/Berlin"


def test_a_schedule_that_was_spelled_otherwise_when_it_was_stored_still_runs(memory):
    app = App(memory)
    app.task.schedule_cron("@hourly", tz="UTC", key="k")
    [row] = read(memory, ("t", "k"))
    memory.exchange([Swap(row.id, row.version, row._replace(schedule="hourly"))], (), ())
    assert len(app.advance(2 * HOUR).runs) == 2


def test_a_cron_job_keeps_its_place_unless_its_schedule_changes(memory):
    App(memory.elsewhere()).task.schedule_cron("0 3 * * *", "old", tz="UTC", key="same")
    App(memory.elsewhere()).task.schedule_cron("0 3 * * *", "old", tz="UTC", key="changed")
    app = App(memory, at=SLOT + 3 * DAY)
    app.task.schedule_cron("0  3 * * *", "same", tz="utc", key="same")
    app.task.schedule_cron("0 4 * * *", "changed", tz="UTC", key="changed", catch_up=DAY)
    assert app.advance().calls == [("same",)] and app.runs[0].slot == SLOT + 2 * DAY + HOUR / 2
    before = read(memory, ("t", "same"))
    app.task.schedule_cron("0 3 * * *", "same", tz="UTC", key="same")
    assert read(memory, ("t", "same")) == before
    assert app.advance(2 * HOUR).calls[-1] == ("changed",)


def test_scheduling_a_cron_job_at_start_up_loses_no_run_that_died(memory):
    app = App(memory)
    app.task.schedule_cron("0 3 * * *", tz="UTC", key="k")
    with frozen(lambda fn: App(memory.elsewhere(), fn).advance(HOUR)):
        app.executor.stall(HOUR)
        app.task.schedule_cron("0 3 * * *", tz="UTC", key="k")
        assert [run.attempt for run in app.advance().runs] == [2]


def test_catch_up_of_a_stored_cron_job(memory, caplog):
    app = App(memory)
    app.task.schedule_cron("0 2 * * *", tz="UTC", key="k", catch_up=HOUR)
    assert [run.slot for run in app.advance().runs] == [SLOT - HOUR / 2]
    app.executor.stall(DAY + HOUR)
    assert len(app.advance().runs) == 1 and "with key 'k' has dropped its slot" in caplog.text


def test_a_failed_slot_does_not_end_a_cron_job_and_its_last_slot_does(memory):
    app = App(memory, lambda: fail(KeyError()))
    app.task.schedule_cron("@hourly", tz="UTC", key="k", start=SLOT + HOUR, end=SLOT + 3 * HOUR)
    assert app.advance(2 * HOUR).task.get("k").state == "waiting"
    assert app.advance(2 * HOUR).task.get("k").state == "done" and len(app.errors) == 2
    assert app.advance(DAY).task.get("k") is None


def test_stop_repeating_ends_a_job_as_done(memory):
    app = App(memory, lambda: fail(tickwell.StopRepeating()))
    app.task.schedule_cron("@hourly", tz="UTC", key="cron")
    app.task.schedule(0, key="once")
    app.advance(5 * HOUR)
    assert [job.state for job in memory.jobs()] == ["done"] * 2
    assert (len(app.runs), app.errors, app.executor.stats().failed) == (2, [], 0)
    app.task.schedule_cron("@hourly", tz="UTC", key="cron")
    assert app.task.get("cron").due == SLOT + 5.5 * HOUR


@pytest.mark.parametrize(
    "damage",
    [
        {"data": "{"},
        {"data": "[]"},
        {"data": '{"owed":["x","y"]}'},
        {"data": '{"from_the_future":1}'},
        {"data": '{"cron":["@daily","Mars/Olympus",null,null],"next_slot":1}'},
        {"args": "\ufffd"},
        {"args": "3"},
    ],
    ids=str,
)
def test_a_row_that_cannot_be_read_fails_alone_and_is_kept(memory, damage):
    app = App(memory, keep=0)
    app.task.schedule(0, key="bad")
    app.task.schedule(1, key="good")
    [row] = read(memory, ("t", "bad"))
    memory.exchange([Swap(row.id, row.version, row._replace(**damage))], (), ())
    assert [run.key for run in app.advance(400 * DAY).runs] == ["good"]
    [job] = memory.jobs()
    assert (job.key, job.state) == ("bad", "failed") and "cannot be read" in job.history[-1].error
    assert [run.key for run in app.errors] == ["bad"]
    app.task.schedule(0, key="bad")
    assert app.advance().runs[-1].key == "bad"


@pytest.mark.parametrize("locked", [1, 300])
def test_a_locked_row_delays_only_its_own_job(memory, locked):
    app = App(memory)
    keys = [app.task.schedule_at(SLOT - HOUR, key=number) for number in range(locked)]
    app.task.schedule(0, key="behind")
    memory.locked.update(keys)
    assert [run.key for run in app.advance(2).runs] == ["behind"]
    memory.locked.clear()
    assert len(app.advance(1).runs) == locked + 1 and not app.errors


def test_an_error_says_whether_the_job_may_have_been_stored(memory):
    task = memory.task("t")(nothing)
    with memory.outage(), pytest.raises(ConnectionError, match=r"was not stored.*store is down"):
        task.schedule(0)
    memory.replies_to_lose = 1
    task.schedule(0, key="k")  # A new job is looked for, and found.
    memory.replies_to_lose = 2
    with pytest.raises(ConnectionError, match=r"key 'k' may have been stored.*reply is lost"):
        task.schedule(0, key="k")
    memory._check_durable = lambda: fail(RuntimeError("allkeys-lru"))
    with pytest.raises(RuntimeError, match=r"was not stored.*allkeys-lru"):
        task.schedule(0)
    assert [job.key for job in memory.jobs()] == ["k"]


def repeating(store, meanwhile):
    """The reply to its next write is lost, and after a while the store sends that write again."""

    def exchange(swaps, ids, scans):
        if not swaps:
            return real(swaps, ids, scans)
        del store.exchange
        real(swaps, ids, scans)
        meanwhile()
        return real(swaps, ids, scans)._replace(repeated=True)

    real, store.exchange = store.exchange, exchange


def test_a_write_that_the_store_repeats_is_made_once(memory):
    app = App(memory)
    repeating(memory, app.advance)
    app.task.schedule(0, key="k")
    assert len(app.advance().runs) == 1
    app.task.schedule(60, key="k")
    repeating(memory, app.advance)
    assert memory.run_now("t", "k") and len(app.advance().runs) == 2
    app.task.schedule(60, key="k")
    repeating(memory, nothing)
    assert app.task.cancel("k")


def test_a_repeated_write_of_a_job_that_has_gone_is_in_doubt(memory):
    app = App(memory, keep=0)
    app.task.schedule(60, key="k")
    repeating(memory, app.advance)
    with pytest.raises(ConnectionError, match="may have been stored"):
        memory.run_now("t", "k")
    assert len(app.advance().runs) == 1


def test_a_call_waits_for_a_locked_row_and_then_gives_up(memory, monkeypatch):
    task = memory.task("t")(nothing)
    memory.locked.add("k")
    memory.before = lambda _: memory.calls == 5 and memory.locked.clear()
    task.schedule(0, key="k")
    memory.locked.add("k")
    monkeypatch.setattr("tickwell._stored.editor._PATIENCE_NS", 10**7)
    with pytest.raises(TimeoutError, match=r"was not stored.*connection="):
        task.cancel("k")


def test_a_delay_counts_from_the_stores_clock(memory):
    task, memory.skew = memory.task("t")(nothing), DAY
    before = memory.exchange((), (), ()).now
    due = task.get(task.schedule(60)).due.timestamp() * 10**6
    assert before <= due - 60 * 10**6 + 1 <= memory.exchange((), (), ()).now + 30 * 10**6


def test_a_new_one_shot_is_one_round_trip(memory):
    app = App(memory)
    for number in range(10):
        app.task.schedule(HOUR, key=number)
    assert memory.calls == 10


def test_calls_follow_virtual_time(memory):
    ran, scope = [], tickwell.Scope("app")
    task = memory.task("t")(ran.append)
    with virtual_time(SLOT) as time:
        task.schedule(HOUR, 1, key="k")
        assert task.get("k").due == SLOT + HOUR
        memory.serve(scope)
        time.advance(HOUR)
    with virtual_time(SLOT, only=[scope]) as time:
        assert task.get(task.schedule(HOUR, 2)).due > SLOT + 30 * DAY
        memory.serve(scope)
        task.schedule(HOUR, 3)
        time.advance(HOUR)
    assert ran == [1, 3]


def test_the_async_calls_leave_the_loop(memory):
    async def main():
        memory.before = lambda _: loops.add(asyncio._get_running_loop())
        keys = [
            await task.aschedule(60, 1),
            await task.aschedule_at(SLOT, 2, key=2),
            await task.aschedule_cron("@daily", 3, tz="UTC", key=3),
        ]
        assert [(await task.aget(key)).args for key in keys] == [(1,), (2,), (3,)]
        assert await task.acancel(2) and await task.aget(2) is None
        with pytest.raises(TypeError, match="cannot join a transaction"):
            await task.aschedule(0, connection=object())

    task, loops = memory.task("t")(nothing), set()
    asyncio.run(main())
    assert loops == {None}


class Nameless(tzinfo):
    def utcoffset(self, when):
        return timedelta()

    dst = utcoffset


def test_a_zone_must_have_a_name(memory):
    with pytest.raises(ValueError, match="IANA name"):
        memory.task("t")(nothing).schedule_cron("@daily", tz=Nameless(), key=1)
