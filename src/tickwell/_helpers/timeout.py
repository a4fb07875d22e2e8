"""The signature of `with_timeout`, as a plain function in both forms."""

import concurrent.futures
from typing import TypeVar

from tickwell._executors.protocols import Scheduler
from tickwell._futures.future import Future
from tickwell._helpers.time_limit import limit
from tickwell._util.durations import Duration

T = TypeVar("T")


def with_timeout(
    executor: Scheduler, future: concurrent.futures.Future[T], delay: Duration
) -> Future[T]:
    """A future that mirrors `future`, or after `delay` cancels it and fails with TimeoutError."""
    return limit(executor, future, delay)  # type: ignore[no-any-return]
