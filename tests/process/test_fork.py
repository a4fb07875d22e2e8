"""What a forked child does not repeat or inherit."""

import os
import subprocess
import sys

import pytest
from support import posix_only, run_script

pytestmark = posix_only


def test_a_child_that_only_execs_runs_no_survivor():
    result = run_script("""
        import os, subprocess, time, tickwell
        parent = os.getpid()
        beat = lambda: os.getpid() == parent or os.write(1, b"ran in the child")
        tickwell.shared().schedule_at_fixed_rate(0.001, beat, survive_fork=True)
        for _ in range(5):
            subprocess.run(["true"], preexec_fn=lambda: time.sleep(0.02))
    """)
    assert (result.stdout, result.stderr) == ("", "")


def test_a_survivor_first_runs_a_period_after_the_fork_or_at_its_next_slot():
    run_script("""
        import os, tickwell
        executor = tickwell.testing.VirtualExecutor()
        beat = executor.schedule_at_fixed_rate(100, int, survive_fork=True)
        cron = executor.schedule_cron("* * * * *", int, tz="UTC", survive_fork=True)
        executor.stall(99)
        if os.fork() == 0:
            executor.advance(0)
            os._exit((beat.runs, cron.runs, beat.delay(), cron.delay()) != (0, 0, 100, 21))
        assert os.wait()[1] == 0
    """)


def test_the_futures_of_the_helpers_are_cancelled():
    run_script("""
        import os, tickwell
        executor = tickwell.testing.VirtualExecutor()
        tried = tickwell.retry(executor, int, "x", on=ValueError, first=60, randomize=False)
        limited = tickwell.with_timeout(executor, executor.new_promise(), 60)
        executor.advance(1)
        debouncer = tickwell.Debouncer(executor, 60, int)
        debouncer()
        futures = [tried, limited, debouncer.flush()]
        if os.fork() == 0:
            os._exit(not all(future.cancelled() for future in futures))
        assert os.wait()[1] == 0
    """)


def test_forks_leave_no_hook_behind():
    run_script("""
        import os, tickwell
        tickwell.shared().schedule_at_fixed_rate(60, int, survive_fork=True)
        hooks = []
        os.register_at_fork = lambda **hook: hooks.append(hook)
        for _ in range(3):
            os.fork() or os._exit(0)
            os.wait()
        assert hooks == []
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_jobs_subprocess_has_the_usual_timer_slack(threaded):
    def slack():
        return subprocess.check_output(["cat", "/proc/self/timerslack_ns"])

    if not os.path.exists("/proc/self/timerslack_ns"):
        pytest.skip("this kernel does not say")
    assert threaded.schedule(0.001, slack).result(30) == slack()


def test_a_child_that_exits_at_once_makes_its_final_run():
    result = run_script("""
        import os, sys, time, tickwell
        flush = lambda: os.write(1, b"flushed ")
        scope = tickwell.Scope("exporter")
        scope.schedule_at_fixed_rate(60, flush, final_run=True, survive_fork=True)
        os.register_at_fork(after_in_child=lambda: time.sleep(0.005))  # The loop is up by its end.
        for _ in range(20):
            if os.fork() == 0:
                sys.exit()
            os.wait()
    """)
    assert (result.stdout.split(), result.stderr) == (["flushed"] * 21, "")
