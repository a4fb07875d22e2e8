"""The public face of a periodic job."""

from __future__ import annotations

from datetime import datetime
from typing import Any, cast

from tickwell._futures.future import Future
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs import overrun
from tickwell._jobs.extra_runs import ExtraRuns
from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.timer import ScheduledFuture
from tickwell._util.cell import set_once
from tickwell._util.clock import later
from tickwell._util.durations import Duration, positive_ns, to_datetime
from tickwell._util.public import public
from tickwell._util.states import ASAP, JOINER, NEVER, PAUSED, TAKEN


@public()
class PeriodicFuture(PeriodicTask, ScheduledFuture[None]):
    """The future of a job that repeats. It ends when the job does."""

    _kind = "PeriodicFuture"

    @property
    def runs(self) -> int:
        """How many runs have ended, failed and extra ones included."""
        return self._runs

    @property
    def failures(self) -> int:
        """How many runs have failed."""
        return self._failures

    @property
    def skipped(self) -> int:
        """How many runs were passed over, as missed or as claimed by another process."""
        while True:
            run = (self._run_deadline, self._skipped_before)
            missed = self._missed_so_far()
            if run == (self._run_deadline, self._skipped_before):  # Or another run has begun.
                return max(self._skipped, run[1] + missed)

    @property
    def last_error(self) -> BaseException | None:
        """What the latest run raised, or None if it succeeded."""
        return self._get_last_error()

    @property
    def last_success_ns(self) -> int | None:
        """When the latest good run ended, on the executor's clock."""
        return None if self._last_success == NEVER else self._last_success

    @property
    def running_since_ns(self) -> int | None:
        """When the run in progress began, on the executor's clock, or None."""
        return self._started if self._active else None

    @property
    def paused(self) -> bool:
        """Whether the job is paused."""
        return self._load() == PAUSED

    @property
    def next_time(self) -> datetime | None:
        """When the next run is due on the wall clock, or None when paused or done."""
        due, clock = self._due(), self._config.loop.clock
        if self._load() < TAKEN or (due == NEVER and self._cron is not None):
            return None
        if self._cron is not None:
            return self._cron.time_of(due)
        return to_datetime(due - clock.now_ns() + clock.wall_ns())

    @property
    def schedule(self) -> str:
        """A short text, such as "every 30 s" or "30 2 * * * Europe/Berlin"."""
        return self._schedule_text()

    @property
    def period(self) -> float | None:
        """Seconds between runs, or None for a cron job. A new one counts from the next run."""
        return self._period / 1e9 if self._cron is None else None

    @period.setter
    def period(self, period: Duration) -> None:
        if self._cron is not None:
            raise AttributeError("a cron job has no period: cancel it and schedule another")
        period_ns = positive_ns(period, "period")
        self._count_skipped()
        self._period = period_ns

    def running(self) -> bool:
        """Whether a run is in progress."""
        return bool(self._active) and not self.done()

    def pause(self) -> bool:
        """Start no scheduled run until `resume()`. Returns whether anything changed."""
        self._count_skipped()
        while (state := self._load()) >= TAKEN:
            if self._change(state, PAUSED):
                return True
        return False

    def resume(self) -> bool:
        """Run again, one period from now or at the next slot. Returns whether it was paused."""
        return self.paused and self._restart(PAUSED)

    def run_now(self) -> Future[Any]:
        """Ask for one extra run, as soon as none is in progress. The schedule is untouched."""
        return self._extra_runs().request(self)

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until the job is done and no run is in progress. False if time ran out."""
        joined: _Joined = new_promise(_Joined, self._config.loop)
        joined.periodic = self
        joiner = self._watch(JOINER, lambda _: joined.try_set_result(None))
        try:
            if self.done() and self._is_idle():
                joined.try_set_result(None)
            return joined._done_within(timeout)
        finally:
            self._unwatch(joiner)

    def _extra_runs(self) -> ExtraRuns:
        return cast(ExtraRuns, self._extras or set_once(self, "_extras", ExtraRuns()))

    def _watch_for_overrun(self) -> None:
        overrun.watch(self)

    def _restart(self, old: int) -> bool:
        """Swap `old` for a deadline that is one period from now, or the next slot."""
        loop = self._config.loop
        if self._cron is not None:
            loop.note_wall_clock()
            return self._aim(old, self._cron.resume(loop.clock.wall_ns(), self._title()))
        tick = later(loop.now(), self._period)
        return self._change(old, tick if self._jitter is None else self._jitter.add(tick, ASAP))

    def _restart_after_fork(self) -> None:
        """In the child, which may be about to exec, and must not repeat the parent's run."""
        if (state := self._load()) >= TAKEN:
            self._restart(state)

    def _change(self, old: int, new: int) -> bool:
        try:
            changed = self._swap(old, new)
            self._refresh()
        except BaseException:
            self._refresh()
            raise
        return changed

    def _aim(self, old: int, slot: int) -> bool:
        """Give a cron job another deadline. With no slot left, it ends."""
        changed = self._change(old, slot)
        if changed and slot == NEVER:
            self._end_now(None)
        return changed

    def _stepped_back(self, wall_ns: int) -> None:
        if self._cron is not None and (state := self._load()) >= ASAP:
            self._aim(state, self._cron.stepped_back(state, wall_ns, self._title()))

    def _status(self) -> str:
        return "paused" if self.paused else super()._status()


class _Joined(Promise[None]):
    periodic: PeriodicFuture

    def _job(self) -> Future[Any]:
        return self.periodic

    def __repr__(self) -> str:
        return repr(self.periodic)
