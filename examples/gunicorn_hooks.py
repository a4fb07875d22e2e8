"""The gunicorn configuration for gunicorn_cron.py. The master reads it, so it imports little."""

import os
from typing import Any


def post_worker_init(worker: Any) -> None:
    """In each worker, after the fork and after gevent has patched it."""
    import gunicorn_cron

    gunicorn_cron.start_jobs()
    worker.jobs = gunicorn_cron.jobs


def worker_exit(server: Any, worker: Any) -> None:
    if hasattr(worker, "jobs"):  # One that failed to start has none.
        worker.jobs.close(timeout=10)


def child_exit(server: Any, worker: Any) -> None:
    """In the master. A dead worker's pending jobs must no longer count."""
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        from prometheus_client import multiprocess

        multiprocess.mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
