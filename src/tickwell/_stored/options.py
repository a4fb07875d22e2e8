"""Checks the options of stored tasks and claimed cron jobs."""

from tickwell._executors.job_options import check_retry
from tickwell._jobs.retry import Retry
from tickwell._placement.run_on import RunOn, check_run_on, is_in_another_process
from tickwell._stored.row import FOREVER
from tickwell._stored.rules import Terms
from tickwell._util.checks import whole_number
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns

_DEFAULT_LEASE = 60


def checked_terms(lease: Duration | None, reruns: int) -> Terms:
    return Terms(
        _microseconds(positive_ns(_DEFAULT_LEASE if lease is None else lease, "lease")),
        whole_number(reruns, "reruns", least=0),
    )


def check_task_options(run_on: RunOn, timeout: Duration | None, retry: Retry | None) -> None:
    """They are used only where the task is served, which may be another process, much later."""
    if run_on is not None and is_in_another_process(check_run_on(run_on)):
        raise ValueError(
            "a task runs in the process that serves it, so run_on cannot be a process pool or "
            "Dask: serve the store in several processes instead"
        )
    if timeout is not None:
        positive_ns(timeout, "timeout")
    if retry is not None:
        check_retry(retry)


def duration(value: Duration, what: str) -> int:
    return _microseconds(nonnegative_ns(value, what))


def optional_duration(value: Duration | None, what: str) -> int | None:
    return None if value is None else duration(value, what)


def _microseconds(ns: int) -> int:
    return min(-(-ns // 1000), FOREVER)
