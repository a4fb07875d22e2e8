"""What the FastAPI and gunicorn examples share: the report's options, and two pages."""

import os
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest, multiprocess

import tickwell

REPORT_AT = os.environ.get("REPORT_AT", "30 2 * * *")


def is_temporary(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (429, 502, 503, 504)
    return isinstance(error, httpx.TransportError | TimeoutError)


def retry_after(error: BaseException, attempt: int) -> float | None:
    """The wait that the server asked for, up to an hour, or None for the usual backoff."""
    if not isinstance(error, httpx.HTTPStatusError):
        return None
    asked = error.response.headers.get("Retry-After", "")
    try:
        if asked.isdecimal():
            return min(int(asked), 3600)
        return min((parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds(), 3600)
    except (TypeError, ValueError, OverflowError):
        return None


RETRY = tickwell.Retry(is_temporary, attempts=5, first=10, cap=300, wait=retry_after)


def idempotency_key() -> dict[str, str]:
    """A try that timed out may have arrived, so the receiver must be able to drop a repeat."""
    run = tickwell.current_run()
    assert run is not None
    return {"Idempotency-Key": f"report-{(run.slot or datetime.now(UTC)).isoformat()}"}


def jobs_page(jobs: tickwell.Scope) -> list[dict[str, Any]]:
    """This process's periodic jobs. An error's text can hold secrets, so it shows only the type."""
    return [
        {
            "name": job.name,
            "schedule": job.schedule,
            "next": (when := job.next_time) and when.isoformat(),
            "running": job.running(),
            "runs": job.runs,
            "failures": job.failures,
            "skipped": job.skipped,
            "last_error": None if (error := job.last_error) is None else type(error).__name__,
        }
        for job in sorted(jobs.jobs(), key=lambda job: job.name)
        if isinstance(job, tickwell.PeriodicFuture)
    ]


def metrics_page() -> bytes:
    """The metrics of all the workers if PROMETHEUS_MULTIPROC_DIR is set, or else of this one."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
