"""What exit runs, and what it says."""

import pytest
from support import run_script


@pytest.mark.parametrize("make", ["ScheduledExecutor()", "ScheduledExecutorGroup(3)"])
def test_one_warning_counts_the_one_shots_that_it_cancels(make):
    result = run_script(f"""
        import tickwell
        executor = tickwell.{make}
        for delay, name in [(900, "later"), (600, "send"), (700, "later")]:
            executor.schedule(delay, print, name=name)
        tickwell.Scope("library", parent=executor).schedule(300, print)
        tickwell.shared().schedule(300, print)
    """)
    (warning,) = result.stderr.splitlines()
    assert "cancelled 3 timer(s)" in warning and "the first was 'send'" in warning


@pytest.mark.parametrize("on", ["ScheduledExecutor()", "Scope('a', run_on=tickwell.blocking())"])
def test_a_debounced_call_runs(on):
    result = run_script(f"import tickwell; tickwell.Debouncer(tickwell.{on}, 3600, print)('saved')")
    assert (result.stdout, result.stderr) == ("saved\n", "")


def test_a_scopes_final_run_follows_its_tasks():
    result = run_script("""
        import time, tickwell
        scope = tickwell.Scope("library", run_on=tickwell.blocking())
        scope.schedule_at_fixed_rate(60, print, "final", final_run=True)
        scope.submit(lambda: (time.sleep(0.1), print("task")))
    """)
    assert (result.stdout.split(), result.stderr) == (["task", "final"], "")


@pytest.mark.parametrize("on", ["executor", "tickwell.Scope('a', parent=executor)"])
def test_but_no_backlog_costs_it(on):
    result = run_script(f"""
        import time, tickwell
        executor = tickwell.ScheduledExecutor(run_on=tickwell.blocking(), exit_timeout=2)
        jobs = {on}
        jobs.schedule_at_fixed_rate(60, print, "final", final_run=True)
        for _ in range(5000):
            jobs.submit(time.sleep, 0.05)
    """)
    assert result.stdout == "final\n" and "exiting without" in result.stderr


def test_a_final_run_on_a_standard_thread_pool_is_made_though_that_has_closed():
    result = run_script("""
        import concurrent.futures, tickwell
        scope = tickwell.Scope("library", run_on=concurrent.futures.ThreadPoolExecutor(1))
        scope.schedule_at_fixed_rate(60, print, "final", final_run=True)
    """)
    assert (result.stdout, result.stderr) == ("final\n", "")


def test_and_so_is_one_for_which_no_thread_can_start():
    """Python 3.12.1 starts none once the main thread has returned."""
    result = run_script("""
        import threading, tickwell
        from support import fail
        scope = tickwell.Scope("library", run_on=tickwell.blocking())
        scope.schedule_at_fixed_rate(60, print, "final", final_run=True)
        threading.Thread.start = lambda _: fail(RuntimeError("can't create new thread"))
    """)
    assert (result.stdout, result.stderr) == ("final\n", "")


def test_it_waits_for_the_runs_that_a_stopped_loop_has_on_blocking():
    result = run_script("""
        import asyncio, time, tickwell
        async def main():
            executor = tickwell.aio.AsyncioExecutor()
            work = lambda: (time.sleep(0.2), print("done"))
            executor.schedule(0, work, run_on=tickwell.blocking())
            await asyncio.sleep(0.01)
        asyncio.run(main())
    """)
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_executors_that_another_module_keeps_end_silently(tmp_path):
    (tmp_path / "library.py").write_text(
        "import os, tickwell\n"
        "os.kept = executors = [tickwell.ScheduledExecutor(), tickwell.ManualExecutor()]\n"
        "executors[0].submit(int).result(), executors[1].run_due()\n"
    )
    assert run_script("import library", cwd=tmp_path).stderr == ""


def test_nor_does_a_backlog_in_another_member_or_an_extra_run_that_is_queued():
    result = run_script("""
        import os, time, tickwell
        group = tickwell.ScheduledExecutorGroup(3, workers=1, exit_timeout=2)
        for member in group:
            for _ in range(200):
                member.submit(time.sleep, 0.05)
            member.schedule_at_fixed_rate(60, os.write, 1, b"run ", final_run=True).run_now()
    """)
    assert result.stdout.split() == ["run"] * 6
