"""Checks the options of stored tasks and claimed cron jobs."""

from tickwell._stored.row import FOREVER
from tickwell._stored.rules import Terms
from tickwell._util.checks import whole_number
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns

_DEFAULT_LEASE = 60


def checked_terms(lease: Duration | None, reruns: int, keep: Duration | None = None) -> Terms:
    return Terms(
        _microseconds(positive_ns(_DEFAULT_LEASE if lease is None else lease, "lease")),
        whole_number(reruns, "reruns", least=0),
        optional_duration(keep, "keep"),
    )


def optional_duration(duration: Duration | None, what: str) -> int | None:
    return None if duration is None else _microseconds(nonnegative_ns(duration, what))


def _microseconds(ns: int) -> int:
    return min(-(-ns // 1000), FOREVER)
