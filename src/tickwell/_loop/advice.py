"""Warns of the shutdowns that surprise: too quick, and too slow."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.task import HelperCall, call_of
from tickwell._jobs.timer import unfinished_timers, waiting_timers
from tickwell._loop.base_loop import BaseLoop
from tickwell._util.errors import log, quote
from tickwell._util.states import ASAP, NEVER, PERIODIC

LONG_WAIT_S = 5


def warn_never_ran(loop: BaseLoop, cause: str, runs_itself: bool) -> None:
    """It is for a script that ends too soon. A service stops when it is told to."""
    asyncio = sys.modules.get("asyncio")
    if loop.awaits or (asyncio is not None and asyncio._get_running_loop() is not None):
        return
    jobs = [
        job
        for job in loop.jobs()
        if isinstance(job, PeriodicTask)
        and job._config.scope is None
        and not (job._runs or job._busy or job._extras or job.done())
    ]
    if jobs:
        log.warning(
            "%s cancelled the periodic job %s%s before its first run: to keep it running, %s",
            cause,
            quote(min(jobs, key=lambda job: job._sort_key()[1])._name),
            f" and {len(jobs) - 1} more" if jobs[1:] else "",
            "wait for it with future.result()" if runs_itself else "go on calling run_due()",
        )


def warn_exit_cancels(loops: Iterable[BaseLoop]) -> None:
    """A scope's one-shots are mostly timeouts, as are a helper's, and are meant to be dropped."""
    doomed = [
        timer
        for loop in loops
        for timer in unfinished_timers(loop.jobs())
        if not timer._flags & PERIODIC
        and timer._config.scope is None
        and ASAP <= timer._load() < NEVER
        and timer.delay_ns() > 0
        and not isinstance(call_of(timer), HelperCall)
    ]
    if doomed:
        first = min(doomed)
        log.warning(
            "the program's exit cancelled %d timer(s) that had not run, of which the first was %s, "
            "due in %.1f s: to wait for them, call shutdown() or use `with`; to drop them quietly, "
            "call shutdown(cancel_futures=True)",
            len(doomed),
            quote(first.name),
            first.delay(),
        )


def warn_still_running(loop: BaseLoop) -> None:
    if running := loop.running_tasks():
        log.warning(
            "shutdown is waiting for the running job %s: shutdown(cancel_futures=True) stops a "
            "coroutine, but any other job must return",
            quote(running[0]._name),
        )


def warn_long_wait(loop: BaseLoop) -> None:
    timers = [timer for timer in waiting_timers(loop.jobs()) if not timer._runs_at_close()]
    if timers and timers[-1].delay() > LONG_WAIT_S:
        log.warning(
            "shutdown is waiting %.0f s for the timer %s: cancel it first, or call "
            "shutdown(cancel_futures=True)",
            timers[-1].delay(),
            quote(timers[-1].name),
        )
