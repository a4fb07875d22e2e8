"""What tickwell imports, and when: also inside somebody's `mock.patch.dict(sys.modules)`."""

import pytest
from support import run_script


@pytest.mark.parametrize("before", ["import tickwell", "pass"])
def test_what_was_loaded_inside_it_is_not_loaded_again(before):
    result = run_script(f"""
        import sys, threading
        from unittest import mock
        {before}

        def use():
            import tickwell
            from tickwell.testing import virtual_time
            scope = tickwell.Scope("library", run_on=tickwell.blocking())
            scope.schedule_at_fixed_rate(60, print, "flushed", final_run=True, timeout=30)
            scope.schedule_cron("@daily", int, tz="UTC")
            tickwell.Debouncer(scope, 60, int)()
            return scope, tickwell.shared(), tickwell.Scope, virtual_time

        with mock.patch.dict(sys.modules):
            first = use()
        second = use()
        assert first[1:] == second[1:] and first[0].close() and second[0].close()
        assert threading.active_count() == 1
        use()
    """)
    assert (result.stdout.split(), result.stderr) == (["flushed"] * 3, "")


def test_a_first_plain_job_loads_no_periodic_code_and_no_helper_or_warning():
    result = run_script("""
        import atexit, sys
        atexit.register(lambda: print(*sys.modules))
        import tickwell

        with tickwell.Scope("library") as scope:
            scope.schedule(0, int).result(60)
    """)
    loaded = {name.rpartition(".")[2] for name in result.stdout.split()}
    assert "timer_queue" in loaded and result.stderr == ""
    assert not loaded & {"periodic", "_cron", "_helpers", "retry", "around", "advice", "workers"}


def test_shutdown_and_exit_need_no_import():
    result = run_script("""
        import sys, tickwell

        left, closed = tickwell.ScheduledExecutor(), tickwell.ScheduledExecutor()
        sys.meta_path.clear()
        with closed:
            closed.schedule(0.05, print, "waited")
        left.schedule_at_fixed_rate(60, print, "flushed", final_run=True)
        left.schedule(60, print, "never")
    """)
    assert result.stdout.split() == ["waited", "flushed"]
    assert "exit cancelled 1 timer" in result.stderr and "Error" not in result.stderr


def test_after_start_a_signal_handler_can_schedule_without_importing():
    result = run_script("""
        import datetime, sys, tickwell

        scope = tickwell.Scope("library")
        tickwell.shared().start()
        sys.addaudithook(lambda event, args: event == "import" and print(args[0]))
        scope.schedule_at_fixed_rate(60, int, jitter=1, final_run=True)
        scope.schedule_with_fixed_delay(60, int).cancel()
        scope.schedule_at(datetime.datetime.now(datetime.UTC), int).result(60)
    """)
    assert (result.stdout, result.stderr) == ("", "")


def test_our_threads_import_nothing(tmp_path):
    """A fork, or the end of a patch, would leave that module half made, and the thread dead."""
    result = run_script(
        """
        import sys, threading, tickwell

        def note(event, args):
            if event == "import" and threading.current_thread() is not threading.main_thread():
                print(args[0])

        sys.addaudithook(note)
        quiet = {"error_handler": lambda run: None}
        retry = tickwell.Retry(ZeroDivisionError, attempts=2, first=0.001)
        with tickwell.ScheduledExecutor(watchdog=60, **quiet) as executor:
            for run_on in "loop", tickwell.blocking():
                job = executor.schedule(0.05, divmod, 1, 0, retry=retry, timeout=60, run_on=run_on)
                assert job.exception(60)
            executor.schedule_at_fixed_rate(0.01, int, jitter=0.01, times=2).result(60)
            store = tickwell.claims.SQLiteClaims("jobs.db")
            options = {"tz": "UTC", "name": "job", "claims": store, "times": 1, "catch_up": 60}
            executor.schedule_cron("* * * * * *", int, **options).result(60)
        """,
        cwd=tmp_path,
    )
    assert (result.stdout, result.stderr) == ("", "")
