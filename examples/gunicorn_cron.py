"""A WSGI service that sends one report each night, however many workers it has.

    export REPORT_URL=<where to post it> PROMETHEUS_MULTIPROC_DIR=$(mktemp -d)
    gunicorn --config python:gunicorn_hooks --workers 4 gunicorn_cron:app

Importing it schedules nothing, since with --preload the master imports it too. The hooks start the
jobs in each worker. It serves /jobs and /metrics. Keep both away from the public.
"""

import json
import os
from collections.abc import Callable
from typing import Any

import httpx
from prometheus_client import CONTENT_TYPE_LATEST
from service_parts import REPORT_AT, RETRY, idempotency_key, jobs_page, metrics_page

import tickwell
from tickwell.claims import SQLiteClaims

jobs = tickwell.Scope("jobs")


def send_report(url: str) -> None:
    # A thread cannot be killed, so the call has a time limit of its own.
    httpx.post(url, json={"orders": 42}, headers=idempotency_key(), timeout=60).raise_for_status()


def start_jobs() -> tickwell.PeriodicFuture:
    tickwell.prometheus.instrument(tickwell.shared())
    return jobs.schedule_cron(
        REPORT_AT,
        send_report,
        os.environ["REPORT_URL"],
        tz="Europe/Berlin",
        name="report",
        run_on=tickwell.blocking(),
        timeout=600,
        retry=RETRY,
        # One worker takes each night. If it dies or none is up, the next one makes the report.
        claims=SQLiteClaims("claims.db"),
    )


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    if environ["PATH_INFO"] == "/jobs":
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps(jobs_page(jobs)).encode()]
    if environ["PATH_INFO"] == "/metrics":
        start_response("200 OK", [("Content-Type", CONTENT_TYPE_LATEST)])
        return [metrics_page()]
    start_response("404 Not Found", [("Content-Type", "text/plain")])
    return [b"Try /jobs or /metrics.\n"]
