"""What the helpers share. They drive an executor through its public methods alone."""

import concurrent.futures
from contextvars import Context
from typing import Any

from tickwell._executors.protocols import Scheduler
from tickwell._executors.scheduled_event_executor import Scheduling
from tickwell._futures.promise import Promise
from tickwell._jobs.task import name_of
from tickwell._placement.run_on import RunOn, check_run_on
from tickwell._util.checks import checked_context, checked_name
from tickwell._util.errors import quote


def check_executor(executor: object, usage: str) -> None:
    # Checking against a protocol is slow, so our own classes are recognised first.
    if not (isinstance(executor, Scheduling) or isinstance(executor, Scheduler)):  # noqa: SIM101
        raise TypeError(
            "the first argument must be a scheduler, such as tickwell.shared(), "
            f"not {quote(executor)}: the order is {usage}"
        )


def job_options(
    fn: object, name: str | None, run_on: RunOn, context: Context | None
) -> dict[str, Any]:
    """Check the options now, though they will be used later."""
    if run_on is not None:
        check_run_on(run_on)
    return {
        "name": name_of(fn) if name is None else checked_name(name),
        "run_on": run_on,
        "context": None if context is None else checked_context(context),
    }


def mirror(source: concurrent.futures.Future[Any], promise: Promise[Any]) -> None:
    """Give `promise` the outcome of `source`, which is done."""
    if source.cancelled():
        promise.cancel()
    elif (error := source.exception()) is not None:
        promise.try_set_exception(error)
    else:
        promise.try_set_result(source.result())
