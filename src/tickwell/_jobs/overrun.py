"""Warns of a periodic job whose run, away from the loop, holds up the runs after it."""

from functools import partial

from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.timer import call_at
from tickwell._util.clock import later
from tickwell._util.durations import MINUTE
from tickwell._util.errors import log
from tickwell._util.states import FIXED_DELAY, NEVER, TAKEN


def watch(job: PeriodicTask) -> None:
    slow_ns = job._config.loop.reporter.slow_ns
    has_slots = job._cron is not None or (job._policy != FIXED_DELAY and job._period != NEVER)
    if has_slots and slow_ns != NEVER:
        two_slots = min(2 * job._period, NEVER) if job._cron is None else 0
        _look_after(job, job._runs, max(two_slots, slow_ns))


def _look_after(job: PeriodicTask, runs: int, after_ns: int) -> None:
    loop = job._config.loop
    job._replace_alarm(call_at(loop, later(loop.now(), after_ns), partial(_check, job, runs)))


def _check(job: PeriodicTask, runs: int) -> None:
    if job._runs > runs + 1 or not job._busy:  # One that has timed out is counted already.
        return
    loop, cron = job._config.loop, job._cron
    now, slow_ns = loop.now(), loop.reporter.slow_ns
    age = now - job._started if job._active else 0
    if cron is None:
        due = job._run_deadline if job._load() == TAKEN else job._started
        overran = now - due >= 2 * job._period
    else:
        overran = cron.missed(loop.clock.wall_ns()) > 0
    if not (overran and age >= slow_ns):
        _look_after(job, runs, max(slow_ns, min(age, MINUTE) // 4))
        return
    if loop.reporter.warnings.admit(("overrun", job._title()), now) is not None:
        log.warning(
            "%s (%s) has been running for %.0f s, and its next runs are waiting: %s",
            job._title(),
            job._schedule_text(),
            age / 1e9,
            "if it can hang, give it a timeout="
            if job._config.timeout_ns == NEVER
            else "if it has hung, timeout= cannot kill it, so limit the calls that it makes",
        )
    _look_after(job, runs, MINUTE)
