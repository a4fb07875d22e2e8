"""Which slots of a claimed cron job run, and where. Each virtual executor stands for a process."""

import asyncio
import pickle
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from support import fail, nothing
from support.stores import insert, on
from support.virtual_fleet import DAY, HOUR, MINUTE, SECOND, SLOT, Flaky, Process, only

import tickwell
from tickwell._stored.format1 import migrated
from tickwell.aio import AsyncioExecutor
from tickwell.claims import MemoryClaims, Store
from tickwell.testing import LoopClock

pytestmark = pytest.mark.one_form


@pytest.fixture
def memory():
    return Flaky()


@on("memory", "sqlite", "postgres", "redis")
def test_each_slot_runs_in_one_process_and_its_outcome_is_recorded(store):
    outcomes = iter([nothing, lambda: fail(KeyError("x"))])
    winner, loser = Process(store, lambda: next(outcomes)()), Process(store, times=1)
    assert store.last("n") is None
    for day, ok in enumerate([True, False]):
        winner.advance(DAY)
        loser.advance(DAY)
        assert store.last("n") == (SLOT + day * DAY, ok)
    assert (winner.job.runs, winner.job.failures, winner.job.skipped) == (2, 1, 0)
    assert (loser.job.runs, loser.job.skipped, loser.job.done()) == (0, 2, False)
    assert loser.executor.stats() == (1, 0, 0, 0, 0)
    assert [type(run.error) for run in winner.errors] == [KeyError]


def test_a_run_and_its_future_describe_the_job(memory):
    process = Process(memory, tz="Europe/Berlin")
    slot = SLOT.replace(tzinfo=ZoneInfo("Europe/Berlin"))
    for _ in range(2):
        assert process.job.next_time == slot
        assert process.job.delay() == (slot - process.now).total_seconds()
        process.advance(HOUR)
    [run] = process.advance(DAY).runs
    assert (run.name, run.future, run.attempt, run.key) == ("n", process.job, 1, None)
    assert (run.slot, str(run.slot.tzinfo)) == (slot, "Europe/Berlin")
    assert run.deadline_ns == run.started_ns == 11 * 3600 * 10**9
    assert (process.job.schedule, process.job.period) == ("30 2 * * * Europe/Berlin", None)
    assert process.executor.jobs() == [process.job] and not process.job.reschedule(1)


def test_slots_that_pass_while_nobody_is_up_make_one_late_run(memory):
    Process(memory).advance().executor.shutdown()
    process = Process(memory, at=SLOT + 2 * DAY + HOUR).advance()
    assert process.slots == [SLOT + 2 * DAY]
    assert Process(memory, at=process.now).advance().slots == []


def test_slots_that_pass_during_a_run_make_one_late_run(memory):
    stalls = iter([2.5 * DAY, 0])
    process = Process(memory, lambda: process.executor.stall(next(stalls)))
    process.until(SLOT + 2.6 * DAY)
    assert (process.slots, process.job.skipped) == ([SLOT, SLOT + 2 * DAY], 1)


def test_a_new_job_starts_from_the_call_however_late_the_store_answers(memory):
    with memory.outage():
        early = Process(memory).until(SLOT + HOUR)
    assert Process(memory, at=SLOT + HOUR).advance().slots == []
    assert early.advance().slots == [SLOT]


@pytest.mark.parametrize(("late", "runs"), [(0, 1), (3600, 1), (3601, 0)])
def test_with_catch_up_a_new_job_looks_back(memory, late, runs):
    fleet = [Process(memory, at=SLOT + late * SECOND, catch_up=3600).advance() for _ in range(2)]
    assert [process.job.runs for process in fleet] == [runs, 0]
    assert {process.job.next_time for process in fleet} == {SLOT + DAY}


@pytest.mark.parametrize(("catch_up", "jitter"), [(0, 0), (3600, 0), (60, 600)])
@pytest.mark.parametrize(("over", "runs"), [(5, 1), (6, 0)])
def test_catch_up_drops_a_slot_that_is_too_old(memory, caplog, catch_up, jitter, over, runs):
    options = {"catch_up": catch_up, "jitter": jitter}
    Process(memory, **options).advance()
    late = SLOT + (catch_up + jitter + over) * SECOND
    fleet = [Process(memory, at=late, **options).advance() for _ in range(2)]
    assert [process.job.runs for process in fleet] == [runs, 0]
    assert caplog.text.count("dropped its slot for 2026-01-01 02:30") == 1 - runs
    assert fleet[0].advance(DAY + HOUR).slots[-1] == SLOT + DAY


def test_jitter_loses_nothing_in_a_rolling_deploy(memory):
    runs, at = [], SLOT - HOUR
    for day in range(20):
        process = Process(memory, at=at, jitter=3600).until(SLOT + day * DAY + 20 * MINUTE)
        process.executor.shutdown()
        runs, at = runs + process.runs, process.now
    runs += Process(memory, at=at, jitter=3600).advance(HOUR).runs
    assert [run.slot for run in runs] == [SLOT + day * DAY for day in range(20)]


def test_jitter_delays_a_slot_alike_in_every_process(memory):
    fleet = [Process(memory, jitter=3600).advance() for _ in range(3)]
    [when] = {process.job.next_time for process in fleet}
    assert SLOT < when <= SLOT + HOUR
    assert not fleet[0].until(when - SECOND).runs and fleet[0].advance(1).slots == [SLOT]


@pytest.mark.parametrize("catch_up", [None, DAY])
def test_a_changed_schedule_starts_from_the_call(memory, caplog, catch_up):
    Process(memory).advance(DAY).executor.shutdown()
    new = Process(memory, at=SLOT + DAY / 2, cron="0 3 * * *", catch_up=catch_up).advance()
    assert not new.runs and only(memory).schedule == "30 2 * * * UTC"
    new.until(SLOT + DAY + 5 * MINUTE)
    assert only(memory).due == SLOT + DAY + HOUR / 2  # It does not look overdue meanwhile.
    assert new.advance(HOUR).slots == [SLOT + DAY + HOUR / 2]
    assert only(memory).schedule == "0 3 * * * UTC"
    assert len(caplog.messages) == 1 and "'30 2 * * * UTC' in the store" in caplog.text


def test_the_first_slot_of_a_changed_schedule_survives_a_restart(memory):
    Process(memory).advance(DAY).executor.shutdown()
    for hours in (12, 13):
        Process(memory, at=SLOT + hours * HOUR, cron="0 3 * * *").advance().executor.shutdown()
    late = Process(memory, at=SLOT + DAY + 2 * HOUR, cron="0 3 * * *").advance()
    assert late.slots == [SLOT + DAY + HOUR / 2]


def test_processes_with_three_schedules_do_not_keep_rewriting_the_row(memory):
    fleet = [Process(memory, cron=f"{minute} 2 * * *").advance() for minute in (30, 31, 32)]
    commits = memory.commits
    assert all(not process.advance(60).runs for process in fleet * 3) and memory.commits == commits


def test_processes_that_disagree_each_offer_their_own_slots(memory):
    old, new = Process(memory).advance(), Process(memory, cron="0 3 * * *").advance()
    assert old.advance(DAY).slots == [SLOT] and new.advance(DAY).slots == [SLOT + HOUR / 2]
    assert len(new.advance(DAY).runs) == 2
    assert old.advance(DAY).slots == [SLOT]  # A later one has been taken.


def test_spaces_case_and_comments_are_no_change_of_schedule(memory, caplog):
    Process(memory, cron="30 2 * * THU").advance()
    late = Process(memory, at=SLOT + HOUR, cron=" 30  2 * * thu # weekly", tz="utc").advance()
    assert late.slots == [SLOT] and not caplog.messages


def test_a_fixed_offset_is_a_zone(memory):
    Process(memory, tz=timezone(timedelta(hours=2))).advance()
    late = Process(memory, at=SLOT, tz=timezone(timedelta(hours=2))).advance()
    assert late.slots == [SLOT - 2 * HOUR]


@pytest.mark.parametrize(
    ("recorded", "runs"), [(SLOT - DAY, [SLOT]), (SLOT - HOUR, []), (SLOT, [])]
)
def test_a_migrated_job_catches_up_only_if_its_slot_is_on_its_schedule(memory, recorded, runs):
    insert(memory, migrated("n", int(recorded.timestamp()) * 10**6, True, None))
    assert memory.last("n") == (recorded, True)
    assert Process(memory, at=SLOT + HOUR, catch_up=DAY).advance().slots == runs


@pytest.mark.parametrize("leased", [False, True])
def test_a_migrated_run_is_repeated_only_if_its_lease_lapses(memory, leased):
    slot = int(SLOT.timestamp()) * 10**6
    insert(memory, migrated("n", slot, None, slot + 60 * 10**6 if leased else None))
    process = Process(memory, at=SLOT + SECOND).advance(58)
    assert not process.runs and process.advance(1).slots == [SLOT] * leased


def test_a_process_repeats_no_slot_that_the_store_has_forgotten(memory):
    process = Process(memory, catch_up=7 * DAY).advance(DAY)
    before = list(process.slots)
    assert memory.elsewhere().cancel("n")
    assert process.advance(HOUR).slots == before and only(memory).due == SLOT + DAY
    assert memory.elsewhere().cancel("n")
    process.executor.stall(DAY)
    assert process.advance().slots == [*before, SLOT + DAY]


def test_the_future_is_this_processs_part_in_the_job(memory):
    once, stopping = (
        Process(memory, times=1),
        Process(memory, lambda: fail(tickwell.StopRepeating())),
    )
    failing = Process(memory, lambda: fail(KeyError()), stop_on_error=True)
    for day, process in enumerate([once, stopping, failing]):
        assert process.until(SLOT + day * DAY).slots == [SLOT + day * DAY]
    assert once.job.result(0) is stopping.job.result(0) is None and not stopping.errors
    assert isinstance(failing.job.exception(0), KeyError)
    assert [each.error is None for each in only(memory).history] == [True, True, False]
    assert only(memory).due == SLOT + 3 * DAY


def test_a_job_ends_with_its_last_slot(memory):
    process = Process(memory, lambda: fail(KeyError()), end=SLOT + DAY)
    assert process.job.result() is None and process.slots == [SLOT, SLOT + DAY]
    assert (only(memory).state, only(memory).due, process.job.next_time) == ("done", None, None)
    extended = Process(memory, at=process.now).advance()
    assert only(memory).state == "waiting" and extended.advance(DAY).slots == [SLOT + 2 * DAY]


def test_an_error_in_the_last_slot_stops_the_job_with_it(memory):
    process = Process(memory, lambda: fail(KeyError()), end=SLOT, stop_on_error=True)
    assert isinstance(process.job.exception(), KeyError)


def test_a_paused_process_leaves_the_slots_to_the_others(memory):
    paused, other = Process(memory).advance(), Process(memory)
    assert paused.job.pause() and paused.job.next_time is None
    assert not paused.advance(DAY).runs and other.advance(DAY).slots == [SLOT]
    paused.advance(DAY)
    assert paused.job.resume() and not paused.job.resume()
    assert paused.advance(DAY).slots == [SLOT + 2 * DAY] and paused.job.skipped == 0


def test_a_job_follows_a_clock_that_is_corrected(memory):
    process = Process(memory, at=SLOT + DAY + SECOND, cron="* * * * *").advance()
    process.executor.step_wall(-DAY)
    assert process.advance(60).slots == [SLOT + MINUTE]


def test_nothing_polls_in_virtual_time(memory):
    process = Process(memory, cron="@hourly").advance(30 * DAY)
    assert process.job.runs == 720 and memory.calls < 2 * 720 + 10


def test_a_job_on_a_loop_clock_follows_it(memory):
    looptime = pytest.importorskip("looptime")

    async def main():
        async def slow():
            await asyncio.sleep(600)  # That is ten leases.
            runs.append((tickwell.current_run().slot, tickwell.current_run().stop_requested))

        async with AsyncioExecutor(clock=LoopClock(SLOT - HOUR)) as executor:
            await executor.schedule_cron(
                "30 2 * * *", slow, tz="UTC", claims=memory, name="n", times=2
            )

    runs = []
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        runner.run(main())
    assert runs == [(SLOT, False), (SLOT + DAY, False)] and memory.last("n") == (SLOT + DAY, True)


def test_a_name_is_live_once_on_an_executor(virtual, memory):
    def schedule(scheduler, store=memory):
        return scheduler.schedule_cron("@daily", nothing, tz="UTC", claims=store, name="n")

    first = schedule(virtual)
    with pytest.raises(ValueError, match="'n' is already scheduled"):
        schedule(tickwell.Scope("s", parent=virtual))
    schedule(virtual, MemoryClaims())
    first.cancel()
    second = schedule(virtual)
    virtual.advance(DAY)
    assert (first.runs, second.runs) == (0, 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"name": None}, ValueError, "needs a name"),
        ({"name": ""}, ValueError, "name is empty"),
        ({"name": "é" * 501}, ValueError, "1,000 bytes"),
        ({"claims": None, "catch_up": 60}, ValueError, "needs claims"),
        ({"claims": None, "lease": 30}, TypeError, "lease needs a store"),
        ({"claims": "redis://:s3cret@localhost"}, TypeError, "^(?!.*s3cret).*from_url"),
        ({"claims": MemoryClaims}, TypeError, "must be a store"),
        ({"lease": 0}, ValueError, "lease"),
        ({"lease": float("nan")}, ValueError, "lease"),
        ({"lease": True}, TypeError, "lease"),
        ({"lease": "30s"}, TypeError, "lease"),
        ({"catch_up": -1}, ValueError, "catch_up"),
        ({"reruns": -1}, ValueError, "reruns"),
        ({"reruns": None}, TypeError, "reruns"),
    ],
)
def test_bad_options(virtual, memory, options, error, message):
    options = {"claims": memory, "name": "n", **options}
    with pytest.raises(error, match=message):
        virtual.schedule_cron("@daily", nothing, tz="UTC", **options)
    virtual.advance(DAY)
    assert not virtual.jobs() and not memory.calls


class Own(Store):
    """It does not call `Store.__init__`, and has a `_client` of its own."""

    def __init__(self):
        self._client = MemoryClaims()

    def exchange(self, swaps, ids, scans):
        return self._client.exchange(swaps, ids, scans)

    def page(self, name, state, after, limit):
        return self._client.page(name, state, after, limit)


def test_a_store_of_your_own_needs_two_methods():
    store = Own()
    store.task("t")(nothing)
    assert Process(store).advance(DAY).slots == [SLOT]
    copy = pickle.loads(pickle.dumps(store))
    assert copy.last("n") == (SLOT, True)
    copy.task("t")(nothing)  # Tasks stay with the object that they were registered on.


def test_a_store_of_your_own_cannot_be_async():
    with pytest.raises(TypeError, match="exchange is an `async def`"):

        class Async(Own):
            async def exchange(self, swaps, ids, scans):
                pass
