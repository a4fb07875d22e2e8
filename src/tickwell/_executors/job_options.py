"""Checks the options that every job has, and makes its config of them."""

from __future__ import annotations

from concurrent.futures import Executor

from tickwell._jobs import config as configs
from tickwell._jobs.config import JobConfig, Placement, RetryPolicy
from tickwell._placement.run_on import (
    HasLoops,
    RunOn,
    check_run_on,
    is_in_another_process,
    refuse_around,
)
from tickwell._util import clock
from tickwell._util.durations import Duration, positive_ns
from tickwell._util.errors import quote
from tickwell._util.states import NEVER

_RetryPolicy = RetryPolicy  # Compiled, this is a C variable.


def configure(
    base: JobConfig, run_on: RunOn, timeout: Duration | None, retry: RetryPolicy | None
) -> JobConfig:
    """`base`, which is the scheduler's, with a job's own options."""
    stays = run_on is None or (base.placement is None and type(run_on) is str and run_on == "loop")
    if stays and timeout is None and retry is None:
        return base
    placement = base.placement if stays else _placement_for(base, run_on)
    timeout_ns = NEVER if timeout is None else _timeout_ns(timeout)
    if retry is not None:
        check_retry(retry)
    return configs.new_config(base.loop, placement, base.scope, timeout_ns, retry)


def awaits(config: JobConfig) -> bool:
    """Whether a coroutine would be awaited where these jobs run."""
    return config.loop.awaits if config.placement is None else config.placement.awaits


def placement_on(target: Executor) -> Placement:
    workers = target._own_workers() if isinstance(target, HasLoops) else None
    if workers is not None:
        return workers
    from tickwell._placement.external import External

    return External(target)


def _placement_for(base: JobConfig, run_on: RunOn) -> Placement | None:
    target = run_on if isinstance(run_on, HasLoops) else check_run_on(run_on)
    if base.around and is_in_another_process(target):
        refuse_around()
    if target is None or base.loop.inline:
        return None
    placement = placement_on(target)
    return placement if base.scope is None else placement.for_scope(base.scope)


def _timeout_ns(timeout: Duration) -> int:
    ns = clock.after(0, timeout, "timeout")
    return ns if ns > 0 else positive_ns(timeout, "timeout")


def check_retry(retry: object) -> None:
    if not isinstance(retry, _RetryPolicy):
        attempts = retry if type(retry) is int and 0 < retry < 1000 else 5
        raise TypeError(
            f"retry must be a tickwell.Retry, not {quote(retry)}: say which errors are worth "
            f"another try, as in retry=tickwell.Retry(OSError, attempts={attempts})"
        )
    retry._attempts  # noqa: B018  # It raises if a subclass has skipped `__init__`.
