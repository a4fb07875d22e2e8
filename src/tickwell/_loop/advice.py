"""Lists a loop's jobs, and warns of the two shutdowns that surprise: too quick, and too slow."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from tickwell._jobs.task import Task
from tickwell._jobs.timer import ScheduledFuture
from tickwell._util.errors import log, quote
from tickwell._util.states import ASAP, PERIODIC, SCOPED

if TYPE_CHECKING:
    from tickwell._loop.event_loop import EventLoop

LONG_WAIT_S = 5


def unfinished_timers(jobs: list[Any]) -> list[ScheduledFuture[Any]]:
    return [job for job in jobs if isinstance(job, ScheduledFuture) and not job.done()]


def waiting_timers(loop: EventLoop) -> list[ScheduledFuture[Any]]:
    """The futures of the waiting timers, in deadline order."""
    timers = [timer for timer in unfinished_timers(loop.jobs()) if timer._load() >= ASAP]
    return sorted(timers, key=lambda timer: timer._sort_key())


def running_tasks(loop: EventLoop) -> list[Task]:
    """Those with a run in progress, even if they have been cancelled or have timed out."""
    placement = loop.owner.placement
    runners = [loop.runner, *([] if placement is None else placement.runners())]
    return [*filter(None, (runner.calling() for runner in runners)), *list(loop.in_flight.values())]


def warn_never_ran(loop: EventLoop, cause: str) -> None:
    """It is for a script that ends too soon. A service stops when it is told to."""
    asyncio = sys.modules.get("asyncio")
    if loop.awaits or (asyncio is not None and asyncio._get_running_loop() is not None):
        return
    jobs: list[Any] = [job for job in loop.jobs() if job._flags & (PERIODIC | SCOPED) == PERIODIC]
    jobs = [job for job in jobs if not (job.runs or job._busy or job._extras or job.done())]
    if jobs:
        log.warning(
            "%s cancelled the periodic job %s%s before its first run: to keep it running, %s",
            cause,
            quote(min(jobs, key=lambda job: job._sort_key()[1]).name),
            f" and {len(jobs) - 1} more" if jobs[1:] else "",
            "wait for it with future.result()"
            if loop.driver.owns_thread or loop.inline
            else "go on calling run_due()",
        )


def warn_still_running(loop: EventLoop) -> None:
    if running := running_tasks(loop):
        log.warning(
            "shutdown is waiting for the running job %s: shutdown(cancel_futures=True) stops a "
            "coroutine, but any other job must return",
            quote(running[0]._name),
        )


def warn_long_wait(loop: EventLoop) -> None:
    timers = waiting_timers(loop)
    if timers and timers[-1].delay() > LONG_WAIT_S:
        log.warning(
            "shutdown is waiting %.0f s for the timer %s: cancel it first, or call "
            "shutdown(cancel_futures=True)",
            timers[-1].delay(),
            quote(timers[-1].name),
        )
