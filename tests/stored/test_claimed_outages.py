"""What a claimed cron job does when its store fails, in virtual time."""

import gc
import weakref

import pytest
from support import Payload, fail, frees_at_once, frees_errors_at_once, nothing
from support.stores import read
from support.virtual_fleet import DAY, HOUR, SECOND, SLOT, Flaky, Process, holding, only

import tickwell
from tickwell.claims import Swap
from tickwell.testing import VirtualExecutor


@pytest.fixture
def memory():
    return Flaky()


@pytest.mark.parametrize("down_for", [2, 3599])
def test_the_store_is_tried_again_until_it_is_back(memory, down_for):
    process, seen = Process(memory, times=1, stop_on_error=True).advance(), []
    process.executor.add_observer(seen.append)
    memory.before = lambda _: setattr(memory, "down", SLOT <= process.now < back)
    back = SLOT + down_for * SECOND
    assert process.job.result() is None and process.slots == [SLOT]
    assert back <= process.now <= back + min(down_for / 4, 30) * SECOND
    assert 2 < len(process.errors) < 20 + down_for / 9
    assert {(run.name, type(run.error)) for run in process.errors} == {("n", ConnectionError)}
    assert (process.job.runs, process.job.failures, process.job.skipped, len(seen)) == (1, 0, 0, 1)


def test_each_error_handler_hears_of_an_error_once(memory, tolerant, failures):
    in_scope = []
    scope = tickwell.Scope("s", parent=tolerant, error_handler=in_scope.append)
    for number in range(20):
        scheduler = (scope, tolerant)[number % 2]
        scheduler.schedule_cron("@daily", nothing, tz="UTC", claims=memory, name=str(number))
    with memory.outage():
        tolerant.advance(0)
    assert (len(in_scope), len(failures), memory.calls) == (1, 1, 1)


def test_a_slot_that_grows_too_old_during_an_outage_is_dropped(memory, caplog):
    process = Process(memory, catch_up=60).advance()
    with memory.outage():
        process.until(SLOT + HOUR)
    process.advance()
    assert (process.job.runs, process.job.skipped, process.job.next_time) == (0, 1, SLOT + DAY)
    assert "too old" in caplog.text


def test_a_take_whose_reply_is_lost_still_wins(memory):
    process, rival = Process(memory, reruns=0).advance(), Process(memory)
    memory.replies_to_lose = 1
    assert not process.until(SLOT).runs and not rival.until(SLOT).runs
    assert process.advance(1).slots == [SLOT] and rival.advance(HOUR).job.skipped == 1
    assert memory.last("n") == (SLOT, True) and len(only(memory).history) == 1


def test_it_gets_on_if_every_reply_to_a_write_is_lost(memory, caplog):
    memory.replies_to_lose = 1000
    process = Process(memory).advance(3 * DAY)
    assert process.slots == [SLOT + day * DAY for day in range(3)] and not caplog.messages


@pytest.mark.parametrize("raised", [None, KeyError(), tickwell.StopRepeating()], ids=repr)
def test_an_outcome_that_cannot_be_written_is_kept_until_it_can(memory, raised):
    def job():
        memory.down = True
        if raised:
            raise raised

    process, seen = Process(memory, job), []
    process.executor.add_observer(seen.append)
    process.until(SLOT + 30 * SECOND)
    own = [raised] if isinstance(raised, KeyError) else []
    assert [run.error for run in seen] == [process.job.last_error] == (own or [None])
    assert {type(run.error) for run in process.errors} == {ConnectionError, *map(type, own)}
    assert (process.job.runs, process.job.failures) == (1, len(own))
    assert process.job.done() == isinstance(raised, tickwell.StopRepeating)
    memory.down = False
    process.advance(10)
    assert memory.last("n") == (SLOT, not own)


def test_after_an_outage_a_holder_has_a_third_of_a_lease_to_come_back(memory):
    with holding(memory):
        other = Process(memory, at=SLOT).advance()
        with memory.outage():
            other.advance(HOUR)
        assert not other.advance(19).runs and other.advance(1).slots == [SLOT]


@pytest.mark.parametrize("refuses", [True, False])
def test_a_store_that_can_only_be_read_is_in_an_outage_too(memory, refuses):
    def wait_for_the_lock(swaps):
        if swaps and other.now < back:
            other.executor.stall(back - other.now)

    with holding(memory):
        other, back = Process(memory, at=SLOT).advance(), SLOT + 63 * SECOND
        memory.before = wait_for_the_lock
        if refuses:
            memory.before = lambda _: setattr(memory, "read_only", other.now < back)
        assert not other.until(back + 19 * SECOND).runs and other.advance(30).slots == [SLOT]


def test_a_store_that_fails_now_and_then_still_has_its_lapsed_jobs_taken(memory):
    with holding(memory):
        other = Process(memory, at=SLOT)
        for second in range(100):
            memory.down = second % 10 == 5
            other.advance(1)
        assert other.slots == [SLOT]


def test_writes_that_fail_are_backed_off_from_though_reads_work(memory):
    process = Process(memory, lease=HOUR).advance()
    memory.read_only = True
    assert 2 < len(process.until(SLOT + HOUR).errors) < 200


def test_a_holder_is_quick_to_come_back(memory):
    back = SLOT + 200.5 * SECOND
    process = Process(memory, lambda: setattr(memory, "before", go_down))
    go_down = lambda _: setattr(memory, "down", process.now < back)  # noqa: E731
    process.until(back + SECOND)
    assert memory.last("n") == (SLOT, True)


def test_a_store_that_is_always_slow_still_has_its_lapsed_jobs_taken(memory):
    with holding(memory):
        other = Process(memory, at=SLOT)
        memory.before = lambda _: other.executor.stall(3)
        assert other.advance(120).slots == [SLOT]


def test_a_shutdown_does_not_wait_for_a_store_that_is_down(memory):
    process = Process(memory, lambda: setattr(memory, "down", True)).until(SLOT)
    process.executor.shutdown()
    assert process.executor.is_terminated()


def test_a_damaged_row_is_reported_and_kept_and_costs_no_slot(memory):
    process, neighbour = Process(memory).advance(), Process(memory, name="other")
    [row] = read(memory, ("n", ""))
    memory.exchange([Swap(row.id, row.version, row._replace(version=1, data="{"))], (), ())
    assert not process.advance(DAY).runs and neighbour.advance(DAY).runs
    assert "store.cancel('n')" in str(process.errors[0].error) and only(memory).state == "failed"
    assert memory.cancel("n") and process.advance().slots == [SLOT]


def test_a_store_that_may_evict_rows_is_reported_once_and_used(memory):
    memory._check_durable = lambda: fail(RuntimeError("allkeys-lru"))
    process = Process(memory).advance(2 * DAY)
    assert [str(run.error) for run in process.errors] == ["allkeys-lru"] and process.job.runs == 2


def test_a_store_that_answers_nonsense_is_reported(memory):
    memory.exchange = nothing
    assert "must return a Reply" in str(Process(memory).advance().errors[0].error)


@frees_at_once
@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"retry": tickwell.Retry(KeyError)}])
@frees_errors_at_once
def test_a_failed_run_is_freed_without_the_collector(memory, options):
    def job():
        payload = Payload()
        refs.append(weakref.ref(payload))
        if len(refs) == 1:
            raise KeyError

    refs, executor = [], VirtualExecutor(error_handler=nothing)
    executor.schedule_cron("@daily", job, tz="UTC", claims=memory, name="n", **options)
    gc.disable()
    try:
        executor.advance(2 * DAY)
        assert refs[0]() is None
    finally:
        gc.enable()
