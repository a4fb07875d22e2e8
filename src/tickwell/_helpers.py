"""What the helpers share. They drive an executor through its public methods alone."""

import concurrent.futures
from contextvars import Context
from typing import Any

from tickwell._dispatch import RunOn, check_run_on
from tickwell._promise import Promise
from tickwell._protocols import Scheduler
from tickwell._task import name_of


def check_executor(executor: object, usage: str) -> None:
    if not isinstance(executor, Scheduler):
        raise TypeError(
            "the first argument must be a scheduler, such as tickwell.shared(), "
            f"not {executor!r:.60}: the order is {usage}"
        )


def job_options(
    fn: object, name: str | None, run_on: RunOn, context: Context | None
) -> dict[str, Any]:
    """Check the options now, though they will be used later."""
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string, not {name!r:.60}")
    if not isinstance(context, Context | None):
        raise TypeError(f"context must come from contextvars.copy_context(), not {context!r}")
    if run_on is not None:
        check_run_on(run_on)
    return {"name": name_of(fn) if name is None else name, "run_on": run_on, "context": context}


def mirror(source: concurrent.futures.Future[Any], promise: Promise[Any]) -> None:
    """Give `promise` the outcome of `source`, which is done."""
    if source.cancelled():
        promise.cancel()
    elif (error := source.exception()) is not None:
        promise.try_set_exception(error)
    else:
        promise.try_set_result(source.result())
