"""A real executor, beside somebody's test that fakes clocks and threads."""

import threading
import time
import weakref
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from support import PATIENCE, nothing, run_script, running, until

FREEZERS = {
    "freezegun": "freezegun.freeze_time({when!r})",
    "time_machine": "time_machine.travel({when!r}, tick=False)",
}


@pytest.fixture(params=FREEZERS)
def freeze(request):
    module = pytest.importorskip(request.param)
    if request.param == "freezegun":
        return module.freeze_time
    return lambda when: module.travel(when, tick=False)


def runs_again(job):
    runs = job.runs
    until(lambda: job.runs > runs)


@pytest.mark.parametrize("when", ["2024-02-05", "2100-02-05"])
def test_jobs_go_on_during_and_after_a_freeze(freeze, when, threaded, caplog):
    heartbeat = threaded.schedule_at_fixed_rate(0.005, nothing)
    hourly = threaded.schedule_at_fixed_rate(3600, nothing)
    yearly = threaded.schedule_cron("@yearly", nothing, tz="UTC")
    tomorrow = threaded.schedule_at(datetime.now(UTC) + timedelta(days=1), nothing)
    planned = yearly.next_time
    with freeze(when):
        runs_again(heartbeat)
        assert threaded.schedule(0.01, abs, -1).result(PATIENCE) == 1
        with pytest.raises(TimeoutError):
            tomorrow.result(0.01)
    runs_again(heartbeat)
    assert (hourly.runs, yearly.runs, yearly.next_time) == (0, 0, planned)
    assert not caplog.messages


@pytest.mark.parametrize("when", ["2024-02-05", "2100-02-05"])
def test_a_cron_job_scheduled_in_a_freeze_follows_the_real_clock(freeze, when, threaded):
    with freeze(when):
        daily = threaded.schedule_cron("@daily", nothing, tz="Europe/Berlin")
        threaded.schedule(0.02, nothing).result(PATIENCE)
    threaded.schedule(0.02, nothing).result(PATIENCE)
    assert daily.runs <= 1 and daily.skipped == 0
    assert -PATIENCE < daily.next_time.timestamp() - time.time() <= 25 * 3600


@pytest.mark.parametrize("package", FREEZERS)
def test_the_import_may_be_in_a_freeze(package):
    pytest.importorskip(package)
    run_script(f"""
        import datetime, time, {package}
        with {FREEZERS[package].format(when="2024-02-05")}:
            import tickwell
            heartbeat = tickwell.shared().schedule_at_fixed_rate(0.02, int, times=3)
            cron = tickwell.shared().schedule_cron("* * * * * *", int, tz="UTC", times=1)
        heartbeat.result(30), cron.result(30)
        now = datetime.datetime.now(datetime.UTC)
        tickwell.shared().schedule_at(now, int).result(30)
        assert cron.skipped < 30 and tickwell.now_ns() < 90e9
    """)


@pytest.mark.parametrize("target", ["threading.Thread", "threading.Timer"])
def test_the_first_use_may_be_under_a_mock(target):
    result = run_script(f"""
        from unittest import mock
        with mock.patch({target!r}) as fake:
            import tickwell
            first = tickwell.shared().schedule(0, abs, -1, run_on=tickwell.blocking())
        later = tickwell.shared().schedule(0, abs, -2, run_on=tickwell.blocking())
        print(first.result(30), later.result(30), fake.called)
    """)
    assert (result.stdout, result.stderr) == ("1 2 False\n", "")


@pytest.mark.parametrize("kind", ["thread", "workers"])
def test_a_mocked_start_refuses_the_call_and_the_next_one_works(kind):
    with running(kind) as executor:
        with mock.patch.object(threading.Thread, "start"):
            with pytest.raises(RuntimeError, match="mock"):
                executor.submit(pytest.fail)
            assert executor.stats().pending == 0
        assert executor.submit(abs, -1).result(PATIENCE) == 1


def test_a_method_can_be_held_weakly(virtual):
    timer = virtual.schedule(1, nothing)
    assert weakref.WeakMethod(virtual.submit)()(int).result() == 0
    assert weakref.WeakMethod(timer.cancel)()()
