"""Checks the options of a periodic job, and puts it together."""

from collections.abc import Callable
from contextvars import Context
from datetime import tzinfo
from typing import Any, NamedTuple

from tickwell._cadence import Cadence, FixedDelay
from tickwell._codes import ON_WALL
from tickwell._dispatch import RunOn
from tickwell._errors import check_not_generator, whole_number
from tickwell._periodic import PeriodicFuture
from tickwell._time import Duration, later, nonnegative_ns, to_ns
from tickwell._timer import new_timer
from tickwell._timetable import Timetable


class Repeat(NamedTuple):
    """What every periodic job is given, whatever its cadence."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    name: str | None
    run_on: RunOn
    context: Context | None
    times: int | None
    stop_on_error: bool
    survive_fork: bool

    def by_period(
        self, core: Timetable, cadence: FixedDelay, initial_delay: Duration | None, jitter: Duration
    ) -> PeriodicFuture:
        wait = cadence.period_ns if initial_delay is None else to_ns(initial_delay, "initial_delay")
        first = later(core.now(), wait)
        return self._start(core, 0, cadence, first, nonnegative_ns(jitter, "jitter"), None)

    def by_calendar(
        self, core: Timetable, expression: str, tz: str | tzinfo, claims: Any, catch_up: Duration
    ) -> PeriodicFuture:
        from tickwell._calendar.claimed import claimer  # these bring in cronsim and zoneinfo
        from tickwell._calendar.cron import Cron

        cron = Cron(expression, tz)
        catch_up_ns = nonnegative_ns(catch_up, "catch_up")
        if catch_up_ns and claims is None:
            raise ValueError(
                "catch_up needs claims, to know whether the slot has run: "
                "add claims=tickwell.claims.SQLiteClaims(path)"
            )
        claim = None
        if claims is not None:
            claim = claimer(claims, self.name, core.dispatch.awaits(self.run_on))
        first = cron.first(core.clock.wall_ns(), catch_up_ns)
        return self._start(core, ON_WALL, cron, first, 0, claim)

    def _start(
        self, core: Timetable, traits: int, cadence: Cadence, first: int, jitter: int, claim: Any
    ) -> PeriodicFuture:
        check_not_generator(self.fn)
        times = None if self.times is None else whole_number(self.times, "times", least=1)
        job: PeriodicFuture = new_timer(PeriodicFuture, core, first, traits, self.fn, self.args)
        core.equip(job, self.name, self.run_on, self.context)
        job._prepare(cadence, first, jitter, times, self.stop_on_error, self.survive_fork, claim)
        core.add_periodic(job)
        return job
