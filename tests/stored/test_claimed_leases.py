"""Leases, reruns, tries and `run_now()` of claimed cron jobs, in virtual time."""

import pytest
from support import fail, nothing
from support.stores import on
from support.virtual_fleet import DAY, HOUR, MINUTE, SECOND, SLOT, Flaky, Process, holding, only

import tickwell


@pytest.fixture
def memory():
    return Flaky()


def messages(process):
    return "\n".join(str(run.error) for run in process.errors)


def test_no_slot_starts_anywhere_while_a_lease_is_held(memory):
    with holding(memory, lease=7 * DAY):
        other = Process(memory).until(SLOT + 2.5 * DAY)
        assert (other.job.runs, other.job.skipped, other.job.running()) == (0, 2, False)
        assert only(memory).state == "running" and memory.last("n") == (SLOT, None)
    assert other.advance().slots == [SLOT + 2 * DAY] and other.job.skipped == 2


@on("memory", "sqlite", "postgres", "redis")
@pytest.mark.parametrize("start", [SLOT - HOUR, SLOT + 30 * SECOND])
def test_one_process_runs_an_abandoned_slot_again(store, caplog, start):
    with holding(store, lambda: fail(KeyError())):
        fleet = [Process(store, at=start).until(SLOT + 59 * SECOND) for _ in range(3)]
        assert {(p.job.runs, p.job.next_time) for p in fleet} == {(0, SLOT + DAY)}
        assert [process.advance(1).slots for process in fleet] == [[SLOT], [], []]
    assert fleet[0].runs[0].attempt == 2
    assert [len(process.errors) for process in fleet] == [1, 0, 0]
    assert "did not finish its run for 2026-01-01 02:30" in messages(fleet[0])
    # The first holder has come back since, and could not overwrite the outcome.
    assert store.last("n") == (SLOT, True) and "lost its lease" in caplog.text
    died, succeeded = only(store).history
    assert "died" in died.error and (died.slot, succeeded.error) == (SLOT, None)


def test_a_later_slot_runs_in_place_of_an_abandoned_one(memory):
    with holding(memory, cron="* * * * *", lease=90):
        survivor = Process(memory, at=SLOT, cron="* * * * *").advance(100)
    assert survivor.slots == [SLOT + MINUTE] and "a later slot" in messages(survivor)


@pytest.mark.parametrize(("catch_up", "runs"), [(55, 1), (54, 0)])
def test_catch_up_limits_a_rerun(memory, caplog, catch_up, runs):
    with holding(memory):
        survivor = Process(memory, at=SLOT + SECOND, catch_up=catch_up).advance(HOUR)
    assert survivor.job.runs == runs and ("too old" in caplog.text) != runs
    assert memory.last("n") == (SLOT, bool(runs))


@pytest.mark.parametrize("reruns", [0, 3])
def test_a_job_that_kills_its_process_fails_after_its_reruns(memory, reruns):
    def die(deaths):
        if deaths <= reruns:
            with holding(memory, at=SLOT + deaths * MINUTE - SECOND, reruns=reruns):
                return die(deaths + 1)
        return Process(memory, at=SLOT + HOUR, reruns=reruns).advance()

    survivor = die(0)
    assert not survivor.runs and f"failed, as reruns={reruns}" in messages(survivor)
    assert memory.last("n") == (SLOT, False) and len(only(memory).history) == reruns + 1
    assert survivor.advance(DAY).slots == [SLOT + DAY]


def test_a_failed_run_is_not_repeated(memory, caplog):
    with holding(memory, lambda: fail(KeyError())):
        other = Process(memory).until(SLOT)
    other.advance(HOUR)
    assert (other.job.runs, other.job.skipped, memory.last("n")) == (0, 1, (SLOT, False))
    assert not other.errors and not caplog.text


def test_the_last_slot_of_a_job_is_run_again_too(memory):
    with holding(memory, end=SLOT):
        other = Process(memory, end=SLOT)
        assert other.job.result() is None and other.slots == [SLOT]


def test_jitter_leaves_the_slot_of_a_repeated_run_alone(memory):
    with holding(memory):
        assert Process(memory, jitter=600).advance(2 * DAY).slots == [SLOT, SLOT + DAY]


def test_a_paused_or_cancelled_job_repeats_nothing_until_it_is_resumed(memory):
    with holding(memory):
        paused, cancelled = (Process(memory, at=SLOT).advance() for _ in range(2))
        assert paused.job.pause() and cancelled.job.cancel()
        assert not paused.advance(HOUR).runs and not cancelled.advance(HOUR).runs
        paused.job.resume()
        assert paused.advance().slots == [SLOT]


def test_an_endless_lease_and_catch_up(memory):
    endless = {"lease": float("inf"), "catch_up": float("inf")}
    with holding(memory, start=SLOT, **endless):
        assert not Process(memory, start=SLOT, **endless).advance(1000 * DAY).runs
    assert memory.last("n") == (SLOT, True)


@pytest.mark.parametrize("suspend", [False, True])
def test_a_holder_that_could_not_renew_is_asked_to_stop_and_may_still_record(memory, suspend):
    def job():
        for seconds in (59, 1):
            (process.executor.step_wall if suspend else process.executor.stall)(seconds)
            asked.append(tickwell.current_run().stop_requested)

    asked, process = [], Process(memory, job)
    process.advance(DAY)
    assert asked == [False, True] and memory.last("n") == (SLOT, True)


def test_a_run_that_gives_up_for_a_lost_lease_is_repeated(memory):
    def job():
        process.executor.stall(60 * (len(process.runs) == 1))
        if tickwell.current_run().stop_requested:
            raise InterruptedError

    process = Process(memory, job).advance(0)
    assert process.advance(DAY).slots == [SLOT, SLOT]
    assert (process.job.runs, process.job.failures, process.errors) == (1, 0, [])


def test_the_wait_between_tries_is_kept_in_the_store(memory):
    options = {"retry": tickwell.Retry(OSError, attempts=3, wait=lambda *_: 600), "catch_up": 0}
    first = Process(memory, lambda: fail(OSError()), **options).until(SLOT + MINUTE)
    waiting = only(memory)
    assert (waiting.state, waiting.attempt, waiting.due) == ("waiting", 2, SLOT + 10 * MINUTE)
    assert (first.job.runs, first.errors, memory.last("n")) == (0, [], (SLOT, None))
    first.executor.shutdown()
    second = Process(memory, lambda: fail(OSError()), first.now, **options).advance(HOUR)
    assert [(run.slot, run.attempt) for run in second.runs] == [(SLOT, 2), (SLOT, 3)]
    assert (second.job.runs, second.job.failures, len(second.errors)) == (1, 1, 1)
    assert memory.last("n") == (SLOT, False)


def test_a_broken_retry_predicate_is_reported_and_fails_the_run(memory):
    retry = tickwell.Retry(lambda error: 1 / 0)
    process = Process(memory, lambda: fail(OSError()), retry=retry).advance(DAY)
    assert [type(run.error) for run in process.errors] == [ZeroDivisionError, OSError]
    assert memory.last("n") == (SLOT, False)


def test_a_timeout_is_a_failure_even_during_a_close(memory):
    def job():
        process.job.cancel()
        process.executor.stall(11)

    process = Process(memory, job, timeout=10)
    process.advance(DAY)
    assert isinstance(process.job.last_error, TimeoutError) and memory.last("n") == (SLOT, False)


def interrupted(store, at, **options):
    """A process is stopped during its run, which then raises."""
    process = Process(store, lambda: (process.job.cancel(), fail(KeyError())), at, **options)
    return process.advance(1)


def test_a_run_that_raises_after_a_stop_is_given_back(memory):
    first = interrupted(memory, SLOT - SECOND, catch_up=0)
    assert (first.job.runs, first.errors, only(memory).history) == (0, [], ())
    second = Process(memory, at=SLOT + HOUR, catch_up=0).advance()
    assert [(run.slot, run.attempt) for run in second.runs] == [(SLOT, 1)]


@pytest.mark.parametrize(("reruns", "tries"), [(0, 1), (1, 11), (3, 13)])
def test_giving_back_has_a_limit(memory, reruns, tries):
    fleet = [interrupted(memory, SLOT + (n - 1) * SECOND, reruns=reruns) for n in range(15)]
    assert [len(process.runs) for process in fleet] == [1] * tries + [0] * (15 - tries)
    assert [len(process.errors) for process in fleet[:tries]] == [0] * (tries - 1) + [1]
    assert memory.last("n") == (SLOT, False)


def test_a_run_that_returns_after_a_stop_has_succeeded(memory):
    process = Process(memory, lambda: process.job.cancel())
    process.advance(DAY)
    assert process.job.runs == 1 and memory.last("n") == (SLOT, True)


@pytest.mark.parametrize("ending", ["cancel", "pause", "close"])
def test_a_slot_that_is_taken_as_its_job_stops_is_given_back(memory, ending):
    process = Process(memory, reruns=0).advance()
    stop = process.executor.shutdown if ending == "close" else getattr(process.job, ending)
    memory.before = lambda swaps: swaps and (stop(False) if ending == "close" else stop())
    assert not process.advance(DAY).runs
    memory.before = nothing
    assert Process(memory, at=process.now, reruns=0).advance().slots == [SLOT]


def test_run_now_waits_for_the_lease_and_has_no_slot(memory):
    process = Process(memory, lambda: (only(memory).state, 7), at=SLOT, times=1)
    with holding(memory):
        extra = process.job.run_now()
        assert process.job.run_now() is extra
        assert not process.advance(30).runs and not extra.done()
    assert extra.result() == ("running", 7)
    assert (process.slots, process.runs[0].deadline_ns) == ([None], None)
    assert (process.job.runs, process.job.done(), memory.last("n")) == (1, False, (SLOT, True))
    assert process.job.result() is None and process.slots == [None, SLOT + DAY]


def test_run_now_is_tried_again_here_and_works_while_paused(memory):
    retry = tickwell.Retry(OSError, attempts=2, wait=lambda *_: 600)
    process, other = Process(memory, lambda: fail(OSError()), retry=retry), Process(memory)
    process.job.pause()
    extra = process.job.run_now()
    assert len(process.advance(599).runs) == 1 and not other.advance(HOUR).runs
    assert isinstance(extra.exception(), OSError)
    assert [run.attempt for run in process.runs] == [1, 2] and process.job.failures == 1


def test_run_now_that_is_cancelled_or_outlived_never_runs(memory):
    process = Process(memory, at=SLOT)
    with holding(memory):
        assert process.job.run_now().cancel()
    assert not process.advance(HOUR).runs
    extra = process.job.run_now()
    process.job.cancel()
    assert extra.cancelled() and not process.advance(HOUR).runs
    with pytest.raises(tickwell.RejectedError, match="has ended"):
        process.job.run_now()


def test_a_final_run_takes_no_lease(memory):
    with holding(memory):
        process = Process(memory, at=SLOT, final_run=True).advance()
        process.executor.shutdown()
        assert (process.slots, memory.last("n")) == ([None], (SLOT, None))
