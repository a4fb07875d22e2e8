"""A time limit on any future."""

import concurrent.futures
from typing import TypeVar

from tickwell._future import Future
from tickwell._helpers import check_executor, mirror
from tickwell._protocols import Scheduler
from tickwell._time import Duration, to_ns

T = TypeVar("T")

_USAGE = "with_timeout(executor, future, delay)"


def with_timeout(
    executor: Scheduler, future: concurrent.futures.Future[T], delay: Duration
) -> Future[T]:
    """A future that mirrors `future`, or after `delay` cancels it and fails with TimeoutError."""
    check_executor(executor, _USAGE)
    if not isinstance(future, concurrent.futures.Future):
        raise TypeError(
            f"future must be a concurrent.futures.Future, not {future!r:.60}: the order is "
            f"{_USAGE}, and for asyncio's own futures there is asyncio.timeout()"
        )
    seconds = to_ns(delay, "delay") / 1e9
    promise = executor.new_promise()
    expired = False

    def expire() -> None:
        nonlocal expired
        if not future.done():
            expired = True
            future.cancel()  # first, so that whoever sees the timeout finds it cancelled
            promise.try_set_exception(TimeoutError(f"timed out after {seconds:g} s"))

    def future_ended(_: object) -> None:
        timer.cancel()
        if not (expired and future.cancelled()):
            mirror(future, promise)

    def timer_ended(_: object) -> None:
        if timer.cancelled() and not future.done():  # shutdown took it: nothing limits the wait
            promise.cancel()

    def promise_ended(_: object) -> None:
        if promise.cancelled():
            timer.cancel()
            future.cancel()

    timer = executor.schedule(delay, expire, name="with_timeout", run_on="loop")
    promise.add_done_callback(promise_ended)
    future.add_done_callback(future_ended)
    timer.add_done_callback(timer_ended)
    return promise
