"""Checks the options of a job, and puts together the jobs that are more than a plain timer."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from tickwell._futures.owner import Owner
from tickwell._jobs.cadence import Calendar, Jitter
from tickwell._jobs.periodic import new_periodic
from tickwell._jobs.periodic_future import PeriodicFuture
from tickwell._jobs.placement import Placement
from tickwell._jobs.retry import Retry
from tickwell._jobs.task import Task, equip, name_of
from tickwell._placement.external import External, RunOn, check_run_on
from tickwell._util import process
from tickwell._util.checks import check_not_generator, whole_number
from tickwell._util.clock import later, to_ns
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns
from tickwell._util.errors import quote
from tickwell._util.states import ASAP, NEVER, ON_WALL

if TYPE_CHECKING:
    from tickwell._placement.supervised import Claim


class Claims(Protocol):
    """Decides which process runs each slot of a cron job. It must be picklable."""

    def claim(self, name: str, slot: datetime, /) -> bool:
        """Whether the caller, and nobody else, may run this slot."""

    def finish(self, name: str, slot: datetime, ok: bool, /) -> None:
        """Record how a claimed run ended."""

    def last(self, name: str, /) -> tuple[datetime, bool | None] | None:
        """The latest claimed slot and its outcome, which is None while it is unfinished."""


def placed(owner: Owner, run_on: RunOn) -> Owner:
    """`owner`, with the placement that `run_on` names."""
    if run_on is None:
        return owner
    target: Executor | None = check_run_on(run_on)
    placement: Placement | None = None
    if target is not None and not owner.loop.inline:
        placement = External(target)
    return Owner(owner.loop, placement, owner.scope)


def supervised(
    owner: Owner,
    timeout: Duration | None,
    retry: Retry | None,
    new_claim: Callable[[Task], Claim] | None = None,
) -> Owner:
    """`owner`, with a time limit, tries and a claim around its placement."""
    if timeout is None and retry is None and new_claim is None:
        return owner
    from tickwell._placement.supervised import Supervised

    timeout_ns = NEVER if timeout is None else positive_ns(timeout, "timeout")
    if not isinstance(retry, Retry | None):
        attempts = retry if type(retry) is int and 0 < retry < 1000 else 5
        raise TypeError(
            f"retry must be a tickwell.Retry, not {quote(retry)}: say which errors are worth "
            f"another try, as in retry=tickwell.Retry(OSError, attempts={attempts})"
        )
    if retry is not None:
        retry._attempts  # noqa: B018  # It raises if a subclass has skipped `__init__`.
    inner = Owner(owner.loop, owner.placement, None)
    return Owner(owner.loop, Supervised(inner, timeout_ns, retry, new_claim), owner.scope)


class Repeating:
    """What every periodic job is given, whatever its schedule."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        times: int | None,
        stop_on_error: bool,
        survive_fork: bool,
        final_run: bool,
        name: str | None,
        context: Context | None,
    ) -> None:
        check_not_generator(fn)
        self.fn = fn
        self._args = args
        self._times = NEVER if times is None else min(whole_number(times, "times", least=1), NEVER)
        self._stop_on_error = bool(stop_on_error)
        self._survive_fork = bool(survive_fork)
        self._final_run = final_run
        self._name = name_of(fn) if name is None else name
        self._context = context

    def by_period(
        self,
        owner: Owner,
        period_ns: int,
        policy: int,
        initial_delay: Duration | None,
        jitter: Duration,
    ) -> PeriodicFuture:
        wait = period_ns if initial_delay is None else to_ns(initial_delay, "initial_delay")
        first, delays = later(owner.loop.now(), wait), None
        if jitter_ns := nonnegative_ns(jitter, "jitter"):
            delays = Jitter(jitter_ns, owner.loop.random)
            first = delays.add(first, ASAP)
        job: PeriodicFuture = new_periodic(PeriodicFuture, owner, first, 0, self.fn, self._args)
        job._period, job._policy, job._jitter = period_ns, policy, delays
        return self._start(job)

    def by_calendar(self, owner: Owner, calendar: Calendar) -> PeriodicFuture:
        loop: Any = owner.loop
        loop.note_wall_clock()
        first = calendar.first(loop.clock.wall_ns())
        job: PeriodicFuture
        job = new_periodic(PeriodicFuture, owner, first, ON_WALL, self.fn, self._args)
        job._calendar = calendar
        self._start(job)
        if first == NEVER:
            job._end_now(None)
        return job

    def _start(self, job: PeriodicFuture) -> PeriodicFuture:
        equip(job, self._name, self._context)
        job._times_left, job._stop_on_error = self._times, self._stop_on_error
        job._survive_fork = self._survive_fork
        process.has_survivors |= self._survive_fork
        try:
            if self._final_run:
                job._extra_runs().owe_final_run(job)
            job._owner.loop.accept(job)
        except BaseException:
            job._withdraw()
            raise
        return job
