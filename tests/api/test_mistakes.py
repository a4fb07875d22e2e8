"""A mistake that would surface hours later is an error at the call."""

import copy
import functools
import time
from datetime import timedelta

import pytest
from support import SECOND, Clock, nothing

import tickwell

TAKES_A_DURATION = {
    "delay": lambda on, s: on.schedule(s, nothing),
    "reschedule": lambda on, s: on.schedule(1, nothing).reschedule(s),
    "period": lambda on, s: on.schedule_at_fixed_rate(s, nothing),
    "initial_delay": lambda on, s: on.schedule_with_fixed_delay(1, nothing, initial_delay=s),
    "timeout": lambda on, s: on.schedule(1, nothing, timeout=s),
    "with_timeout": lambda on, s: tickwell.with_timeout(on, on.new_promise(), s),
    "Debouncer": lambda on, s: tickwell.Debouncer(on, s, nothing),
}


@pytest.mark.parametrize("call", TAKES_A_DURATION.values(), ids=TAKES_A_DURATION)
def test_a_unix_timestamp_is_no_duration(virtual, call):
    for timestamp in (time.time() + 5, int(time.time()) - 86_400 * 300):
        with pytest.raises(ValueError, match=r"Unix timestamp.*schedule_at"):
            call(virtual, timestamp)
    for duration in (timedelta(seconds=time.time()), 10**9, time.time() * 2):
        call(virtual, duration)


def test_nor_is_it_a_deadline_unless_the_clock_counts_that_way(virtual):
    with pytest.raises(ValueError, match=r"Unix timestamp.*now_ns"):
        virtual.schedule_at_ns(time.time_ns() + SECOND, nothing)
    clock = Clock()
    clock.now = time.time_ns()
    with tickwell.ManualExecutor(clock=clock) as executor:
        assert executor.schedule_at_ns(clock.now + SECOND, nothing).delay() == 1


def report(day, *, verbose=False):
    pass


@pytest.mark.parametrize("args", [(), (1, 2)])
def test_arguments_that_a_cron_job_cannot_take(virtual, args):
    with pytest.raises(TypeError, match=r"'report' cannot be called with \d argument"):
        virtual.schedule_cron("@daily", report, *args, tz="UTC")
    assert virtual.jobs() == []


def test_the_outermost_callable_is_the_judge(virtual):
    @functools.wraps(report)
    def supplies_the_day():
        report("today")

    for fn in (supplies_the_day, functools.partial(report, 1), print, dict):
        assert virtual.schedule_cron("@daily", fn, tz="UTC", times=1).result() is None


@pytest.mark.parametrize(
    "call",
    [
        lambda on: on.schedule_at_fixed_rate(1, nothing, stop_on_error="false"),
        lambda on: on.schedule_with_fixed_delay(1, nothing, survive_fork="no"),
        lambda on: on.schedule_cron("@daily", nothing, tz="UTC", final_run="0"),
        lambda on: on.shutdown(cancel_futures="false"),
        lambda on: tickwell.ScheduledExecutor().shutdown("false"),
        lambda on: tickwell.Scope("a", daemon="false"),
        lambda on: tickwell.Retry(OSError, randomize="false"),
    ],
)
def test_a_flag_that_is_a_string(virtual, call):
    with pytest.raises(TypeError, match="must be True or False"):
        call(virtual)
    assert virtual.jobs() == [] and not virtual.is_shutting_down()


def test_a_group_of_over_4096():
    with pytest.raises(ValueError, match="4096 at most"):
        tickwell.ScheduledExecutorGroup(4097)


def test_an_executor_cannot_be_copied(virtual):
    for executor in (virtual, tickwell.ScheduledExecutorGroup(1)):
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(executor)


def test_a_run_is_read_only_and_no_tuple(virtual):
    run = virtual.submit(tickwell.current_run).result()
    assert not isinstance(run, tuple) and (run.attempt, run.key) == (1, None)
    for name in ("error", "attempt", "stop_requested", "other"):
        with pytest.raises(AttributeError):
            setattr(run, name, None)
