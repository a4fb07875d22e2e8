"""Exit, fork, signals and finalizers, each in a process of its own."""

import pytest
from support import FREE_THREADED, late_threads, posix_only, run_script

# These cannot start a thread once the main thread has returned.


def test_importing_starts_nothing_and_loads_little():
    run_script("""
        import signal, sys, threading
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        gil = getattr(sys, "_is_gil_enabled", bool)()
        import tickwell
        executor = tickwell.ScheduledExecutor()
        assert threading.active_count() == 1
        executor.schedule(0, int).result()
        assert not {"asyncio", "cronsim", "redis", "sqlite3", "Cython"} & set(sys.modules)
        assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        assert gil == getattr(sys, "_is_gil_enabled", bool)()
    """)


@pytest.mark.parametrize("options", ["", "workers=2", "run_on=tickwell.blocking()"])
@late_threads
def test_exit_finishes_ready_work_and_cancels_the_rest(options):
    result = run_script(f"""
        import time, tickwell
        executor = tickwell.ScheduledExecutor({options})
        executor.schedule(3600, print, "never").add_done_callback(lambda f: print(f.cancelled()))
        executor.add_shutdown_hook(lambda: tickwell.shared().submit(print, "hook").result())
        executor.schedule(0, lambda: (time.sleep(0.2), print("ready")))
    """)
    (warning,) = result.stderr.splitlines()
    assert sorted(result.stdout.split()) == ["True", "hook", "ready"]
    assert "cancelled 1 timer(s)" in warning and "'print'" in warning


@pytest.mark.parametrize("options", ["", "workers=1,", "run_on=tickwell.blocking(),"])
def test_exit_abandons_what_is_stuck_and_says_so(options):
    result = run_script(f"""
        import time, tickwell
        executor = tickwell.ScheduledExecutor({options} exit_timeout=0.2)
        executor.schedule(0, time.sleep, 3600, name="sleeper")
        executor.add_shutdown_hook(print)
    """)
    (warning,) = result.stderr.splitlines()
    assert "exit_timeout=0.2 ran out: 'sleeper', 'print'" in warning


def test_exit_logs_a_debounced_call_that_no_loop_is_left_to_run():
    result = run_script("""
        import tickwell
        save = tickwell.Debouncer(tickwell.ManualExecutor(), 3600, print, name="save")
        save("too late")
    """)
    assert (
        result.stdout == "" and result.stderr.count("a debounced call of 'save' was dropped") == 1
    )


def test_exit_warns_of_a_periodic_job_that_never_ran_except_on_shared():
    result = run_script("""
        import tickwell
        tickwell.ScheduledExecutor().schedule_at_fixed_rate(60, print, name="mine")
        tickwell.shared().schedule_at_fixed_rate(60, print, name="a library's")
    """)
    (warning,) = result.stderr.splitlines()
    assert "'mine'" in warning and "future.result()" in warning


@late_threads
def test_executors_work_after_main_returns_and_in_atexit():
    result = run_script("""
        import atexit, threading

        @atexit.register
        def too_late():
            for executor in (old, tickwell.ScheduledExecutor()):
                try:
                    executor.submit(print, "lost")
                except tickwell.ShutdownError:
                    print("refused")

        import tickwell
        old = tickwell.ScheduledExecutor()

        def use(word):
            for executor in (old, tickwell.ScheduledExecutor(workers=2), tickwell.shared()):
                executor.schedule(0.01, int, run_on=tickwell.blocking()).result()
                executor.submit(int).result()
            print(word)

        atexit.register(use, "atexit")
        threading.Thread(target=lambda: (threading.main_thread().join(), use("thread"))).start()
    """)
    assert (result.stdout.split(), result.stderr) == (
        ["thread", "atexit", "refused", "refused"],
        "",
    )


@posix_only
@pytest.mark.skipif(
    FREE_THREADED,
    reason="free-threaded CPython can leave a contended dict locked in the child",
)
@pytest.mark.parametrize("options", ["", "workers=2", "run_on=tickwell.blocking()"])
def test_a_fork_while_other_threads_schedule(options):
    result = run_script(f"""
        import os, threading, time, tickwell
        executor = tickwell.ScheduledExecutor({options})
        parent, called = os.getpid(), []
        executor.add_shutdown_hook(lambda: print("hook"))
        timer = executor.schedule(3600, int)
        timer.add_done_callback(called.append)
        periodic = executor.schedule_at_fixed_rate(0.001, int)
        survivor = executor.schedule_at_fixed_rate(0.001, int, survive_fork=True)
        stop = threading.Event()

        def churn():
            while not stop.is_set():
                executor.schedule(5, int).cancel()
                executor.submit(int).result()

        threading.Thread(target=churn).start()
        try:
            for _ in range(20):
                time.sleep(0.003)
                if os.fork() == 0:
                    assert timer.cancelled() and periodic.cancelled() and not called
                    assert executor.stats().pending == 1
                    runs = survivor.runs
                    while survivor.runs < runs + 2:
                        time.sleep(0.001)
                    assert executor.schedule(0.001, os.getpid).result(30) != parent
                    executor.shutdown()
                    os._exit(0)
                assert os.wait()[1] == 0
        finally:
            stop.set()
        assert not (timer.done() or periodic.done())
        timer.cancel()
    """)
    assert (result.stdout, result.stderr) == ("hook\n", "")


@posix_only
def test_a_job_may_fork():
    result = run_script("""
        import os, tickwell
        executor = tickwell.ScheduledExecutor()

        def job():
            if os.fork() == 0:
                print(executor.schedule(0.001, str, "child").result(30), flush=True)
                os._exit(0)
            return os.wait()[1]

        print(executor.submit(job).result())

        manual = tickwell.ManualExecutor()
        pid = []
        manual.execute(lambda: pid.append(os.fork()))
        behind = manual.submit(int)
        manual.run_due()
        if pid[0] == 0:
            after = manual.submit(int)
            os._exit(not (behind.cancelled() and manual.run_due() == 1 and after.done()))
        print(os.wait()[1], behind.result())
    """)
    assert (result.stdout.split(), result.stderr) == (["child", "0", "0", "0"], "")


@posix_only
def test_a_fork_from_a_hook_a_process_pool_or_under_a_debouncer():
    result = run_script("""
        import multiprocessing, os, tickwell
        from concurrent.futures import ProcessPoolExecutor
        fork = multiprocessing.get_context("fork")
        debouncer = tickwell.Debouncer(tickwell.shared(), 3600, str)
        debouncer("the parent's")

        def child():
            for _ in range(200):
                tickwell.shared().submit(int).result()
            assert debouncer.flush() is None
            debouncer("child")
            print(debouncer.flush().result(30), flush=True)

        def hook():
            process = fork.Process(target=child)
            process.start()
            process.join()

        with ProcessPoolExecutor(1, fork) as pool:
            tickwell.shared().schedule(0, child, run_on=pool).result()
        with tickwell.ScheduledExecutor() as executor:
            executor.add_shutdown_hook(hook)
        debouncer.cancel()
    """)
    assert (result.stdout.split(), result.stderr) == (["child", "child"], "")


@late_threads
def test_the_log_is_still_open_at_exit_and_a_group_outlasts_its_users(tmp_path):
    script = """
        import tickwell
        import logging, time
        logging.basicConfig(filename="log", filemode="w")
        executor = tickwell.ScheduledExecutor(run_on=tickwell.ScheduledExecutorGroup(2))
        executor.execute(time.sleep, 0.2)
        executor.schedule(0, divmod, 1, 0)
    """
    run_script(script, cwd=tmp_path)
    assert "ZeroDivisionError" in (tmp_path / "log").read_text()


@posix_only
@late_threads
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("early", ["import tickwell; tickwell.shared().start()", ""])
def test_a_multiprocessing_child_finishes_its_ready_work(tmp_path, method, early):
    (tmp_path / "child.py").write_text(
        "import threading, time\n"
        "def later(word):\n"
        "    import tickwell\n"
        "    tickwell.shared().execute(lambda: (time.sleep(0.1), print(word, flush=True)))\n"
        "def main():\n"
        "    later('main')\n"
        "    threading.Timer(0.3, later, ['thread']).start()\n"
    )
    script = f"""
        import multiprocessing, child
        {early}
        process = multiprocessing.get_context({method!r}).Process(target=child.main)
        process.start()
        process.join()
    """
    result = run_script(script, cwd=tmp_path)
    assert (result.stdout.split(), result.stderr) == (["main", "thread"], "")


@posix_only
@pytest.mark.parametrize("wait", [False, True])
def test_a_signal_handler_shuts_down_in_the_middle_of_schedule(wait):
    run_script(f"""
        import random, signal, tickwell
        for round in range(200):
            executor = tickwell.ScheduledExecutor(workers=round % 2)
            executor.start()
            signal.signal(signal.SIGALRM, lambda *_: executor.shutdown({wait}, cancel_futures=True))
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            futures = []
            try:
                while True:
                    futures.append(executor.schedule(0.001, int))
                    futures.append(executor.schedule_at_fixed_rate(60, int))
                    futures[-2].cancel()
            except tickwell.ShutdownError:
                assert executor.await_termination(30) and all(f.done() for f in futures)
    """)


@pytest.mark.parametrize("make", ["ScheduledExecutor", "ManualExecutor"])
def test_finalizers_schedule_and_cancel(make):
    result = run_script(f"""
        import gc, tickwell
        executor = tickwell.{make}()
        turn = getattr(executor, "run_due", lambda: executor.submit(int).result())
        turn()
        made, ran = [], []

        class Litter:
            def __init__(self):
                self.cycle, self.timer = self, executor.schedule(3600, int)

            def __del__(self):
                assert self.timer.reschedule(1800) and self.timer.cancel()
                made.append(executor.schedule(0, ran.append, 1))

        gc.set_threshold(1)
        for i in range(3000):
            Litter()
            executor.execute(Litter)
            if i % 10 == 0:
                turn()
        while len(ran) < 6000:
            turn()
            gc.collect()
        executor.shutdown()
        assert len(made) == len(ran) == 6000 and executor.stats().pending == 0
    """)
    assert result.stderr == ""


@posix_only
@pytest.mark.parametrize(
    "call", ["timer.result()", "job.join()", "executor.await_termination()", "executor.shutdown()"]
)
def test_blocking_calls_answer_ctrl_c(call):
    result = run_script(f"""
        import signal, tickwell
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        executor = tickwell.ScheduledExecutor()
        timer, job = executor.schedule(3600, int), executor.schedule_at_fixed_rate(1, int)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            {call}
        except KeyboardInterrupt:
            executor.shutdown(cancel_futures=True)
            print(timer.cancelled())
    """)
    assert result.stdout == "True\n"


def test_a_long_pass_of_c_callables_lets_other_threads_run():
    run_script("""
        import sys, threading, tickwell
        sys.setswitchinterval(1e-5)
        executor, ran, seen = tickwell.ManualExecutor(), [], set()
        for _ in range(300_000):
            executor.execute(ran.append, None)

        def watch():
            while len(ran) < 300_000:
                seen.add(len(ran))

        threading.Thread(target=watch).start()
        executor.run_due()
        assert seen - {0, 300_000}
    """)
