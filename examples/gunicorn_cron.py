"""Every worker holds the job, and each slot runs once.

    gunicorn --workers 4 gunicorn_cron:app

`survive_fork` makes it work with --preload too.
"""

import os
from collections.abc import Callable

import tickwell
from tickwell.claims import SQLiteClaims

claims = SQLiteClaims("claims.db")


def report() -> None:
    run = tickwell.current_run()
    assert run is not None
    print(f"report for {run.slot} by process {os.getpid()}", flush=True)


tickwell.shared().schedule_cron(
    os.environ.get("REPORT_AT", "30 2 * * *"),
    report,
    tz="Europe/Berlin",
    name="report",
    claims=claims,
    catch_up=3600,
    run_on=tickwell.blocking(),
    survive_fork=True,
)


def app(environ: dict[str, object], start_response: Callable[..., object]) -> list[bytes]:
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"last report: {claims.last('report')}\n".encode()]
