"""Under gevent, and inside gunicorn's workers."""

import os
import socket
import subprocess
import sys
import textwrap
import urllib.request
from pathlib import Path

import pytest
from support import FREE_THREADED, PATIENCE, posix_only, run_script, until

PATCH = "from gevent import monkey; monkey.patch_all()"
ORDERS = {
    "patched first": f"{PATCH}\nimport tickwell",
    "imported first": f"import tickwell; from tickwell import Scope, shared\n{PATCH}",
    "made first": f"import tickwell; tickwell.shared(), tickwell.blocking()\n{PATCH}",
}


@pytest.fixture(params=ORDERS)
def green(request):
    pytest.importorskip("gevent")
    if FREE_THREADED:
        pytest.skip("gevent turns the GIL on, with a warning")

    def run(script):
        prelude = f"{ORDERS[request.param]}\nimport gevent, os, sys, threading, time\n"
        result = run_script(prelude + textwrap.dedent(script))
        assert result.stderr == ""
        return result.stdout.split()

    return run


def test_greenlets_are_the_threads(green):
    green("""
        import concurrent.futures, logging
        shared, pool = tickwell.shared(), tickwell.blocking()

        # A job that waits for its own loop is told so, and nobody else is.
        error = shared.submit(lambda: shared.submit(int).result()).exception(30)
        assert isinstance(error, tickwell.DeadlockError) and not shared.in_event_loop()
        assert pool.submit(lambda: shared.submit(shared.in_event_loop).result()).result(30)
        call = lambda number: shared.schedule(0.01, abs, number).result()
        callers = [gevent.spawn(call, number) for number in range(9)]
        assert [caller.get(timeout=30) for caller in callers] == list(range(9))

        # Jobs that block overlap, on the one real thread, and each sees its own run.
        together = threading.Barrier(4)

        def meet():
            together.wait(30)
            return tickwell.current_run().name, threading.get_native_id()

        jobs = [shared.schedule(0, meet, name=name, run_on=pool) for name in "abc"]
        together.wait(30)
        assert tickwell.current_run() is None and not concurrent.futures.wait(jobs, 30).not_done
        here = threading.get_native_id()
        assert [job.result() for job in jobs] == [(name, here) for name in "abc"]

        # A loop that is never idle lets the others run.
        busy = shared.schedule_at_fixed_rate(1e-9, int, missed="burst")
        while busy.runs < 100:
            time.sleep(0.001)
        busy.cancel()

        # Threads end when idle, and come back.
        before, hooks = threading.active_count(), []
        with tickwell.ScheduledExecutor(workers=2, idle_timeout=0) as executor:
            executor.add_shutdown_hook(lambda: hooks.append(executor.in_event_loop()))
            for _ in range(3):
                executor.schedule(0.001, int).result(30)
                while threading.active_count() > before:
                    time.sleep(0.001)
        assert hooks == [True]

        # A greenlet that has ended is no longer the loop.
        for start in (gevent.spawn, lambda fn: (t := threading.Thread(target=fn), t.start())[0]):
            manual = tickwell.ManualExecutor()
            start(manual.run_due).join()
            task = manual.submit(int)
            manual.shutdown()
            assert task.result(0) == 0

        # The watchdog finds a greenlet's stack.
        def stuck_here():
            while not records:
                time.sleep(0.001)

        records = []
        logging.getLogger("tickwell").addFilter(records.append)
        with tickwell.ScheduledExecutor(workers=1, watchdog=0.01) as executor:
            executor.submit(stuck_here)
        assert "in stuck_here" in records[0].getMessage()
    """)


def test_close_and_exit(green):
    printed = green("""
        with tickwell.Scope("closed", run_on=tickwell.blocking()) as scope:
            scope.schedule_at_fixed_rate(60, print, "close", final_run=True)
        assert threading.active_count() == 1
        daemon = tickwell.Scope("daemon", run_on=tickwell.blocking(), daemon=True)
        daemon.submit(time.sleep, 3600)
        scope = tickwell.Scope("open", run_on=tickwell.blocking())
        scope.schedule_at_fixed_rate(60, lambda: (time.sleep(0.01), print("exit")), final_run=True)
        time.sleep(0.01)
    """)
    assert printed == ["close", "exit"]


@posix_only
def test_fork(green):
    printed = green("""
        scope, owner, sent = tickwell.Scope("library"), [os.getpid()], []
        flush = lambda: sent.append(owner[0] == os.getpid())
        # `threading` complains in the child of any green thread that is starting at the fork.
        list(tickwell.blocking().map(threading.Barrier(3).wait, [30] * 3))
        for run_on in (None, tickwell.blocking()):
            survivor = scope.schedule_at_fixed_rate(0.001, flush, survive_fork=True, run_on=run_on)
        dropped = scope.schedule_at_fixed_rate(0.001, int)
        os.register_at_fork(after_in_child=lambda: (time.sleep(0.01), owner.insert(0, os.getpid())))
        for _ in range(3):
            scope.schedule(0.005, int).result(30)
            if (child := os.fork()) == 0:
                runs = survivor.runs, dropped.runs
                while survivor.runs < runs[0] + 3:
                    time.sleep(0.001)
                print(all(sent) and dropped.runs == runs[1] and scope.close(30), flush=True)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
    """)
    assert printed == ["True"] * 3


def test_a_first_job_from_another_real_thread_is_warned_of():
    pytest.importorskip("gevent")
    result = run_script(f"""
        {PATCH}
        import gevent, os, tickwell
        gevent.get_hub().threadpool.apply(tickwell.shared().schedule, (60, int))
        os._exit(0)
    """)
    assert "tickwell-shared is starting as a greenlet outside the main thread" in result.stderr


APP = """
    {patch}
    import os
    import tickwell
    from batching_exporter import Exporter

    def send(batch):
        with open("sent", "a") as sent:
            sent.writelines(f"{{item}} {{os.getpid()}}\\n" for item in batch)

    timely, last = Exporter(send, period=0.01), Exporter(send, period=3600)
    last.export(f"import {{os.getpid()}}")

    def app(environ, start_response):
        timely.export(f"period {{os.getpid()}}")
        last.export(f"exit {{os.getpid()}}")
        start_response("200 OK", [])
        return [tickwell.shared().schedule(0.001, str, os.getpid()).result(30).encode()]
"""


@posix_only
@pytest.mark.parametrize(
    ("worker", "preload", "patch"),
    [
        ("sync", False, ""),
        ("sync", True, ""),
        ("gevent", False, ""),
        ("gevent", True, ""),
        pytest.param("gevent", True, PATCH, id="gevent-True-patched"),
    ],
)
def test_in_gunicorn_each_process_sends_its_own_items_once(tmp_path, worker, preload, patch):
    pytest.importorskip("gunicorn")
    if worker == "gevent":
        pytest.importorskip("gevent")
    (tmp_path / "site_app.py").write_text(textwrap.dedent(APP.format(patch=patch)))
    ready = "def post_worker_init(worker): open(f'ready-{worker.pid}', 'w').close()"
    (tmp_path / "gunicorn.conf.py").write_text(ready)
    sent = tmp_path / "sent"
    sent.touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--workers=2", f"--worker-class={worker}"]
        command += [
            "--pythonpath",
            Path(__file__).parents[2] / "examples",
            "--log-level=warning",
        ]
        command += [f"--bind=fd://{listener.fileno()}", *["--preload"] * preload, "site_app:app"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | {"HOME": str(tmp_path), "PYTHONWARNINGS": "ignore"},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
    try:
        until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)  # Until then they miss SIGTERM.
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        served = [direct.open(url, timeout=PATIENCE).read().decode() for _ in range(6)]
        until(lambda: sent.read_text().count("period") == 6)
    finally:
        server.terminate()
        errors = server.communicate(timeout=2 * PATIENCE)[1]
    items = [line.split() for line in sent.read_text().splitlines()]
    assert all(made == sender for _, made, sender in items) and "tickwell" not in errors, errors
    for kind in ("period", "exit"):
        assert sorted(made for what, made, _ in items if what == kind) == sorted(served)
    imports = [made for what, made, _ in items if what == "import"]
    assert imports == [str(server.pid)] if preload else set(imports) >= set(served)
