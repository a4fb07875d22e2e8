"""Warnings for the two shutdowns that surprise newcomers: too quick, and too slow."""

from typing import Any

from tickwell._codes import CHORE
from tickwell._copies import copy_of
from tickwell._engine import Engine
from tickwell._errors import log
from tickwell._timer import ScheduledFuture

LONG_WAIT_S = 5


def waiting_timers(engine: Engine) -> list[ScheduledFuture[Any]]:
    """The futures of the waiting timers, in deadline order."""
    timers = [job for job in copy_of(engine.repeating) if job._armed()]
    for job in dict.fromkeys(engine.snapshot()):
        if isinstance(job, ScheduledFuture) and job._waiting() and not job._traits & CHORE:
            timers.append(job)
    return sorted(timers, key=lambda timer: timer._sort_key())


def warn_never_ran(engine: Engine, cause: str) -> None:
    names = [job.name for job in copy_of(engine.repeating) if not job.runs and not job._laps()]
    if names:
        log.warning(
            "%s cancelled the periodic job %r%s before its first run: to keep it running, "
            "wait for it with future.result()",
            cause,
            names[0],
            f" and {len(names) - 1} more" if names[1:] else "",
        )


def unfinished_names(engine: Engine) -> list[str]:
    jobs = dict.fromkeys(engine.snapshot())
    return [job._name for job in jobs if not job.done() and not job._traits & CHORE]


def warn_still_running(engine: Engine) -> None:
    running = [job._name for job in engine.snapshot() if job.running() and not job._traits & CHORE]
    running += [job.name for job in copy_of(engine.repeating)]
    if running:
        log.warning(
            "shutdown is waiting for the running job %r: shutdown(cancel_futures=True) stops a "
            "coroutine, but any other job must return",
            running[0],
        )


def warn_long_wait(engine: Engine) -> None:
    timers = waiting_timers(engine)
    if timers and timers[-1].delay() > LONG_WAIT_S:
        log.warning(
            "shutdown is waiting %.0f s for the timer %r: cancel it first, or call "
            "shutdown(cancel_futures=True)",
            timers[-1].delay(),
            timers[-1].name,
        )
