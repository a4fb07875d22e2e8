"""`virtual_time`, in which a library's users test it."""

import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import PATIENCE, SECOND, nothing, on_thread, run_script, until

import tickwell
from tickwell.testing import VirtualExecutor, virtual_time

START = datetime(2030, 1, 1, tzinfo=UTC)


def test_shared_is_virtual_on_every_thread_and_only_inside():
    real, pool = tickwell.shared(), tickwell.blocking()
    with virtual_time(START) as time:
        assert isinstance(time, VirtualExecutor) and tickwell.blocking() is pool
        assert tickwell.shared() is on_thread(tickwell.shared) is time
        assert time.clock.wall_ns() == START.timestamp() * SECOND
        timer = on_thread(lambda: tickwell.shared().schedule(3600, abs, -1))
        time.advance(3600)
        assert timer.result(0) == 1
        assert real.submit(threading.get_ident).result(PATIENCE) != threading.get_ident()
        assert pool.submit(threading.get_ident).result(PATIENCE) != threading.get_ident()
    assert tickwell.shared() is real


def test_a_scope_made_earlier_follows_it_in_and_out():
    with tickwell.Scope("library", run_on=tickwell.blocking()) as scope:
        for _ in range(2):
            assert scope.submit(threading.get_ident).result(PATIENCE) != threading.get_ident()
            with virtual_time() as time:
                assert scope.clock is time.clock
                assert scope.schedule(3600, threading.get_ident).result() == threading.get_ident()
            assert scope.clock is tickwell.shared().clock


def test_a_scope_with_a_parent_stays_real():
    with tickwell.Scope("library", parent=tickwell.shared()) as scope, virtual_time() as time:
        assert scope.schedule(0.001, abs, -1).result(PATIENCE) == 1 and time.stats().completed == 0


def test_close_advances_time():
    with virtual_time() as time:
        with tickwell.Scope("library") as scope:
            job = scope.schedule_at_fixed_rate(60, time.stall, 3, final_run=True)
        assert job.runs == 1 and time.clock.now_ns() == 3 * SECOND


def test_close_still_waits_for_a_real_job():
    scope = tickwell.Scope("library")
    real = scope.schedule_at_fixed_rate(60, threading.Event().wait, 0.05, final_run=True)
    with virtual_time():
        virtual = scope.schedule_at_fixed_rate(60, nothing, final_run=True)
        assert scope.close(PATIENCE) and (real.runs, virtual.runs) == (1, 1)


@pytest.mark.parametrize("error", [None, KeyError()])
def test_leaving_cancels_the_virtual_jobs(error, caplog):
    with tickwell.Scope("library") as scope:
        real = scope.schedule(3600, nothing)
        try:
            with virtual_time():
                jobs = [scope.submit(nothing), scope.schedule_at_fixed_rate(1, int, final_run=True)]
                if error:
                    raise error
        except KeyError:
            pass
        assert all(job.cancelled() for job in jobs) and jobs[1].runs == 0
        assert scope.jobs() == [real] and not caplog.messages


def test_the_code_under_test_cannot_shut_it_down():
    with virtual_time() as time:
        with tickwell.shared() as shared:
            shared.shutdown(cancel_futures=True)
            shared.shutdown_gracefully()
        assert time.schedule(1, abs, -1).result() == 1


def test_it_does_not_nest():
    with virtual_time() as time:
        with pytest.raises(RuntimeError, match="does not nest"), virtual_time():
            pass
        assert tickwell.shared() is time


def test_a_bad_start_changes_nothing():
    with pytest.raises(ValueError, match="naive"), virtual_time(datetime(2030, 1, 1)):
        pass
    assert not isinstance(tickwell.shared(), VirtualExecutor)


@pytest.mark.one_form
def test_the_fixture_in_the_manual(tmp_path):
    pytest.importorskip("time_machine")
    page = (Path(__file__).parents[2] / "docs" / "libraries.md").read_text("utf-8")
    (block,) = [b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "@pytest.fixture" in b]
    (tmp_path / "test_manual.py").write_text(block)
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in run_script("import pytest; pytest.main()", cwd=tmp_path, env=env).stdout


def test_only_leaves_the_other_scopes_real(threaded):
    mine, placed = tickwell.Scope("mine"), tickwell.Scope("placed", parent=threaded)
    with tickwell.Scope("another library") as other:
        with virtual_time(only=[mine, placed]) as time:
            jobs = [scope.schedule(3600, abs, -1) for scope in (mine, placed)]
            heartbeat = other.schedule_at_fixed_rate(0.001, nothing)
            time.advance(3600)
            assert [job.result(0) for job in jobs] == [1, 1] and tickwell.shared() is not time
        runs = heartbeat.runs
        until(lambda: heartbeat.runs > runs)
    assert placed.submit(threaded.in_event_loop).result(PATIENCE)


@pytest.mark.parametrize("only", [tickwell.Scope("alone"), ["mine"]])
def test_only_takes_a_list_of_scopes(only):
    with pytest.raises(TypeError, match=r"only=\[scope\]"), virtual_time(only=only):
        pass
