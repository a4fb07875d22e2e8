"""The service examples, under the real uvicorn and gunicorn."""

import contextlib
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from support import PATIENCE, posix_only, until

pytest.importorskip("httpx")
parser = pytest.importorskip("prometheus_client.parser")
pytestmark = [posix_only, pytest.mark.one_form]

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def receiver():
    """It turns the first report away for a second, and notes when each one came."""
    arrivals = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append((self.headers["Idempotency-Key"], time.monotonic()))
            self.send_response(429 if len(arrivals) == 1 else 204)
            self.send_header("Retry-After", "1")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        server.arrivals = arrivals
        yield server
        server.shutdown()


@contextlib.contextmanager
def serving(command, receiver, directory, **variables):
    """Gives the server's process, and a function that gets a page. It must exit on SIGTERM."""
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env |= variables | {"HOME": str(directory), "XDG_RUNTIME_DIR": str(directory)}
    env["PYTHONPATH"] += os.pathsep + str(EXAMPLES)
    env["REPORT_URL"] = f"http://127.0.0.1:{receiver.server_port}/"
    env["REPORT_AT"] = "* * * * * *"
    direct, log = urllib.request.build_opener(urllib.request.ProxyHandler({})), directory / "log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=directory,
            env=env,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        try:
            yield server, lambda path: direct.open(url + path, timeout=PATIENCE * 2).read().decode()
            server.terminate()
            assert server.wait(PATIENCE) in (0, -signal.SIGTERM)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
                server.wait()
            print(log.read_text())
    assert "Traceback" not in log.read_text() and "exiting without" not in log.read_text()


def metric(page, name, /, **labels):
    families = parser.text_string_to_metric_families(page("/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]


def check_reports(receiver, page):
    started = time.time()
    (job,) = json.loads(page("/jobs"))
    assert (job["name"], job["schedule"]) == ("report", "* * * * * * Europe/Berlin")
    until(lambda: len(receiver.arrivals) >= 4)
    (refused, refused_at), (accepted, accepted_at), *later = receiver.arrivals
    assert refused == accepted and accepted_at - refused_at >= 1
    assert len({accepted, *(key for key, _ in later)}) == 1 + len(later)
    until(lambda: sum(metric(page, "tickwell_runs_total", name="report", outcome="ok")) >= 3)
    assert metric(page, "tickwell_runs_total", outcome="error") == []
    (last_success,) = metric(page, "tickwell_last_success_timestamp_seconds", name="report")
    assert started < last_success < time.time()


def test_fastapi_under_uvicorn_exits_with_a_timer_three_days_off(receiver, tmp_path):
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    (tmp_path / "service.py").write_text(
        "from fastapi_lifespan import app\n"
        "app.get('/remind')(lambda: app.state.jobs.schedule(3 * 86_400, print).name)\n"
    )
    with serving("uvicorn --fd {fd} service:app", receiver, tmp_path) as (_, page):
        check_reports(receiver, page)
        page("/remind")
        assert metric(page, "tickwell_pending", executor="api") == [2]
    assert "Application shutdown complete" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    "flags",
    [
        "--preload",
        pytest.param("", marks=pytest.mark.stress),
        pytest.param("--worker-class gevent", marks=pytest.mark.stress),
        pytest.param("--worker-class gevent --preload", marks=pytest.mark.stress),
    ],
)
def test_gunicorn_schedules_in_its_workers_only(receiver, tmp_path, flags):
    pytest.importorskip("gevent" if "gevent" in flags else "gunicorn")
    (files := tmp_path / "metrics").mkdir()
    command = f"gunicorn -c python:gunicorn_hooks -w 3 -b fd://{{fd}} {flags} gunicorn_cron:app"

    def workers():
        return {int(file.stem.rpartition("_")[2]) for file in files.glob("gauge_livesum_*")}

    with serving(command, receiver, tmp_path, PROMETHEUS_MULTIPROC_DIR=str(files)) as (
        master,
        page,
    ):
        check_reports(receiver, page)
        until(lambda: metric(page, "tickwell_pending") == [3])
        assert len(workers()) == 3 and master.pid not in workers()
        master.send_signal(signal.SIGTTOU)  # One worker fewer.
        until(lambda: metric(page, "tickwell_pending") == [2])
