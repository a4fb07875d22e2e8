"""A library's jobs at exit and across a fork, each in a process of its own."""

import time

import pytest
from support import posix_only, run_script

PLACES = [
    "",
    "run_on=tickwell.blocking()",
    "parent=tickwell.ScheduledExecutor(exit_timeout=60)",
    "parent=tickwell.ScheduledExecutor(exit_timeout=60, workers=2)",
    "parent=tickwell.ScheduledExecutorGroup(2), run_on=tickwell.blocking()",
]


@pytest.mark.parametrize("place", PLACES)
def test_exit_makes_the_final_run(place):
    result = run_script(f"""
        import time, tickwell
        scope = tickwell.Scope("library", {place})
        scope.schedule_at_fixed_rate(60, lambda: (time.sleep(0.05), print("last")), final_run=True)
        scope.schedule_at_fixed_rate(60, print, "never")
    """)
    assert (result.stdout, result.stderr) == ("last\n", "")


@pytest.mark.parametrize("limit", [None, 600])
@pytest.mark.parametrize("place", PLACES)
def test_exit_neither_waits_for_a_daemon_nor_mentions_it(place, limit):
    result = run_script(f"""
        import os, threading, time, tickwell
        scope, entered = tickwell.Scope("library", daemon=True, {place}), threading.Event()

        def heartbeat():
            entered.set()
            os.read(os.pipe()[0], 1)

        scope.schedule_at_fixed_rate(0.001, heartbeat, final_run=True, timeout={limit})
        scope.schedule_at_fixed_rate(60, print, "never", final_run=True)
        entered.wait()
        scope.execute(int)
        print(time.time())
    """)
    assert time.time() - float(result.stdout) < 9 and result.stderr == ""


def test_nor_one_that_is_waiting_for_a_worker():
    result = run_script("""
        import time, tickwell
        from support import until
        pool = tickwell.ScheduledExecutor(workers=1)
        scope = tickwell.Scope("library", daemon=True, run_on=pool)
        for limit in (None, None, 600):
            scope.schedule(0, time.sleep, 3600, timeout=limit)
        until(lambda: pool.stats().pending == 3)
        print(time.time())
    """)
    assert time.time() - float(result.stdout) < 9 and result.stderr == ""


def test_a_stuck_daemon_costs_no_other_scope_its_final_run():
    result = run_script("""
        import time, tickwell
        from support import until
        daemon = tickwell.Scope("daemon", daemon=True, run_on=tickwell.blocking())
        until(daemon.submit(time.sleep, 3600).running)
        scope = tickwell.Scope("library", run_on=tickwell.blocking())
        scope.schedule_at_fixed_rate(60, print, "last", final_run=True)
    """)
    assert (result.stdout, result.stderr) == ("last\n", "")


def test_a_dropped_executor_whose_thread_has_ended_still_runs_its_hooks():
    result = run_script("""
        import gc, os, threading, tickwell
        from support import until
        tickwell.ScheduledExecutor(idle_timeout=0).add_shutdown_hook(lambda: os.write(1, b"first "))
        executor = tickwell.ScheduledExecutor(idle_timeout=0)
        executor.add_shutdown_hook(lambda: os.write(1, b"second "))
        until(lambda: threading.active_count() == 1)
        del executor
        gc.collect()
    """)
    assert (sorted(result.stdout.split()), result.stderr) == (["first", "second"], "")


@posix_only
class TestFork:
    @pytest.mark.parametrize("place", PLACES[:2])
    def test_no_inherited_job_runs_before_the_last_hook_has_returned(self, place):
        result = run_script(f"""
            import os, time, tickwell
            scope, owner, sent = tickwell.Scope("library", {place}), [os.getpid()], []

            def hook():
                assert scope.schedule(0.005, os.getpid).result(30) == os.getpid()
                owner[0] = os.getpid()

            def fork(depth):
                if os.fork() == 0:
                    runs = job.runs
                    while job.runs == runs:
                        time.sleep(0.001)
                    os._exit(not all(sent) or (depth and fork(depth - 1)))
                return os.wait()[1] != 0

            flush = lambda: sent.append(owner[0] == os.getpid())
            job = scope.schedule_at_fixed_rate(0.001, flush, survive_fork=True)
            for _ in range(5):
                os.register_at_fork(after_in_child=hook)
                assert not fork(depth=1)
        """)
        assert result.stderr == ""

    def test_a_scope_stays_open_and_only_a_survivor_makes_a_final_run(self):
        result = run_script("""
            import os, sys, threading, tickwell
            from support import stuck
            scope = tickwell.Scope("library", run_on=tickwell.blocking())
            say = lambda word: print(word, flush=True)
            survivor = scope.schedule_at_fixed_rate(
                60, say, "survivor", final_run=True, survive_fork=True
            )
            scope.schedule_at_fixed_rate(60, say, "parent", final_run=True)
            with stuck(scope), stuck(scope, timeout=60):
                if os.fork() == 0:
                    assert scope.jobs() == [survivor] and scope.submit(abs, -1).result(30) == 1
                    os._exit(not (scope.close(30) and threading.active_count() == 1))
            assert os.wait()[1] == 0
            survivor.cancel()
        """)
        assert (result.stdout.split(), result.stderr) == (["survivor", "parent"], "")

    def test_close_in_a_hook_does_not_wait_for_a_job_that_is_held_back(self):
        result = run_script("""
            import os, time, tickwell
            scope, began = tickwell.Scope("library"), time.monotonic()
            job = scope.schedule_at_fixed_rate(60, print, "last", final_run=True, survive_fork=True)
            os.register_at_fork(after_in_child=lambda: print(scope.close(60)))
            if os.fork():
                job.cancel()
                assert os.wait()[1] == 0 and time.monotonic() - began < 60
        """)
        assert (result.stdout.split(), result.stderr) == (["False", "last"], "")
