"""Threads that end when they are idle, and wake-ups that are shared."""

import math
import threading
import time

import pytest
from support import PATIENCE, nothing, on_threads, run_script, running, stuck, until

import tickwell


def threads():
    return sorted(t.name for t in threading.enumerate() if t.name.startswith("idler"))


@pytest.mark.parametrize(("kind", "watchdog"), [("thread", None), ("workers", 60)])
@pytest.mark.parametrize("idle_timeout", [0, 0.01])
def test_threads_end_and_come_back(idle_timeout, kind, watchdog):
    with running(kind, name="idler", idle_timeout=idle_timeout, watchdog=watchdog) as executor:
        for number in range(3):
            assert executor.schedule(0.001, abs, number).result(PATIENCE) == number
            until(lambda: not threads())
        promise, told = executor.new_promise(), threading.Event()
        promise.add_listener(lambda _: executor.in_event_loop() and told.set())
        promise.set_result(None)
        assert told.wait(PATIENCE)


def test_a_pending_job_keeps_the_loop_and_no_worker():
    with running("workers", name="idler", idle_timeout=0.01) as executor:
        job = executor.schedule_at_fixed_rate(3600, nothing)
        job.pause()
        until(lambda: threads() == ["idler"])
        time.sleep(0.05)
        assert threads() == ["idler"]
        job.cancel()
        until(lambda: not threads())


def test_spare_workers_end_under_a_light_load():
    with running("workers", name="idler", idle_timeout=0.05) as executor:
        with stuck(executor), stuck(executor):
            assert len(threads()) == 3
        until(lambda: executor.submit(threads).result(PATIENCE)[2:] == [])


def test_start_keeps_the_loop_and_one_worker():
    with running("workers", name="idler", idle_timeout=0) as executor:
        executor.start()
        with stuck(executor), stuck(executor):
            pass
        until(lambda: len(threads()) == 2)
        time.sleep(0.05)
        assert threads() == ["idler", "idler-worker-1"]


@pytest.mark.parametrize("kind", ["thread", "workers"])
def test_no_job_is_lost_as_threads_come_and_go(kind, eager_switching):
    def call(_):
        for turn in range(100):
            executor.schedule(60, nothing).cancel()
            job = executor.submit(nothing) if turn % 2 else executor.schedule(0, nothing)
            job.result(PATIENCE)
            time.sleep(turn % 5 / 10_000)

    with running(kind, idle_timeout=0) as executor:
        on_threads(2, call)


def test_hooks_still_run_once_the_thread_has_ended():
    executor, seen = tickwell.ScheduledExecutor(name="idler", idle_timeout=0), []
    executor.add_shutdown_hook(lambda: seen.append(threads()))
    until(lambda: not threads())
    executor.shutdown()
    assert seen == [["idler"]] and not threads()


@pytest.mark.parametrize("option", ["idle_timeout", "slack"])
@pytest.mark.parametrize("value", [-1, math.nan, "1", True])
def test_a_bad_duration_is_refused(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        tickwell.ScheduledExecutor(**{option: value})


class TestSlack:
    def test_timers_share_a_wake_up_and_none_runs_early(self):
        resource = pytest.importorskip("resource")
        if not hasattr(resource, "RUSAGE_THREAD"):
            pytest.skip("needs a count of one thread's sleeps")

        def note():
            run = tickwell.current_run()
            assert run.started_ns >= run.deadline_ns
            return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

        with running("thread", slack=0.1) as executor:
            timers = [executor.schedule(0.05 + step / 500, note) for step in range(100)]
            sleeps = timers[-1].result(PATIENCE) - timers[0].result(0)
        assert sleeps < 25

    def test_it_delays_neither_a_task_nor_shutdown(self):
        with running("thread", slack=3600) as executor:
            executor.schedule(60, nothing)
            assert all(executor.submit(abs, n).result(PATIENCE) == n for n in range(20))

    @pytest.mark.parametrize("options", [{"slack": math.inf}, {"slack": 1, "spin": 1}])
    def test_what_makes_no_sense_is_refused(self, options):
        with pytest.raises(ValueError, match="slack"):
            tickwell.ScheduledExecutor(**options)


class TestProcessWide:
    def test_closing_the_last_scope_leaves_no_thread(self):
        result = run_script("""
            import asyncio, threading, tickwell
            from tickwell.testing import virtual_time
            unused, tested = tickwell.Scope("unused"), tickwell.Scope("tested")
            with virtual_time():
                tested.submit(int).result()
            for turn in range(30):
                first = tickwell.Scope("first")
                last = tickwell.Scope("last", run_on=tickwell.blocking())
                assert threading.active_count() == 1
                first.schedule(0, int).result()
                for job in [last.submit(int) for _ in range(turn % 5)]:
                    job.result()
                last.schedule_at_fixed_rate(60, int, final_run=True, timeout=(None, 9)[turn % 2])
                assert first.close() and threading.active_count() > 1
                assert last.close() if turn % 3 else asyncio.run(last.aclose())
                assert threading.active_count() == 1, threading.enumerate()
        """)
        assert result.stderr == ""

    def test_a_close_ends_them_whichever_scopes_are_open(self):
        run_script("""
            import threading, tickwell
            other = tickwell.Scope("open", run_on=tickwell.blocking())
            other.submit(int).result()
            with tickwell.Scope("brief", run_on=tickwell.blocking()) as brief:
                brief.submit(int).result()
            assert threading.active_count() == 1 and other.submit(abs, -1).result(30) == 1
        """)

    def test_and_whoever_has_used_them_unless_they_were_started(self):
        run_script("""
            import threading, tickwell
            tickwell.shared().schedule(0, int, run_on=tickwell.blocking()).result()
            tickwell.blocking().submit(int).result()
            assert tickwell.Scope("library").close() and threading.active_count() == 1
            tickwell.shared().start(), tickwell.blocking().start()
            before = set(threading.enumerate())
            with tickwell.Scope("library") as scope:
                scope.submit(int).result()
            assert set(threading.enumerate()) == before and len(before) == 4
        """)

    @pytest.mark.one_form
    @pytest.mark.stress
    def test_otherwise_they_end_after_ten_seconds(self):
        run_script("""
            import threading, time, tickwell
            from support import until
            scope = tickwell.Scope("library", run_on=tickwell.blocking())
            began = time.monotonic()
            scope.submit(int).result()
            until(lambda: threading.active_count() == 1)
            assert time.monotonic() - began >= 10 and scope.submit(abs, -1).result(30) == 1
        """)

    @pytest.mark.parametrize("warm", [False, True])
    def test_a_warning_names_the_jobs_that_hold_every_worker(self, warm):
        result = run_script(f"""
            import logging, threading, time, tickwell
            from support import until
            records, release, pool = [], threading.Event(), tickwell.blocking()
            logging.getLogger("tickwell").addFilter(records.append)
            if {warm}:
                together = threading.Barrier(64)
                list(pool.map(together.wait, [30] * 64))
                time.sleep(0.1)

            def fetch():
                release.wait()

            def heartbeat():
                pass

            began = time.monotonic()
            jobs = [pool.submit(fn) for fn in [fetch] * 64 + [heartbeat]]
            until(lambda: records)
            assert time.monotonic() - began >= 1
            time.sleep(0 if {warm} else 1.2)
            release.set()
            jobs[-1].result()
            print(*[record.getMessage() for record in records], sep="\\n")
        """)
        (warning,) = result.stdout.splitlines()
        assert "'heartbeat' has waited" in warning and "all 64 are held by 'fetch'" in warning
