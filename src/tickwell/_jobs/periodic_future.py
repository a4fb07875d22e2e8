"""The public face of a periodic job."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from tickwell._futures.future import Future
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.timer import ScheduledFuture
from tickwell._util.cell import set_once
from tickwell._util.clock import later
from tickwell._util.durations import Duration, positive_ns, to_datetime
from tickwell._util.public import public
from tickwell._util.states import ASAP, FIXED_DELAY, JOINER, NEVER, PAUSED, TAKEN

if TYPE_CHECKING:
    from tickwell._jobs.extra_runs import ExtraRuns


@public()
class PeriodicFuture(PeriodicTask, ScheduledFuture[None]):
    """The future of a job that repeats. It ends when the job does."""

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
        due, clock = self._due(), self._owner.loop.clock
        if self._load() < TAKEN or (due == NEVER and self._calendar is not None):
            return None
        if self._calendar is not None:
            return self._calendar.time_of(due)
        return to_datetime(due - clock.now_ns() + clock.wall_ns())

    @property
    def schedule(self) -> str:
        """A short text, such as "every 30 s" or "30 2 * * * Europe/Berlin"."""
        if self._calendar is not None:
            return self._calendar.text
        seconds = f"{self._period / 1e9:.9f}".rstrip("0").rstrip(".")
        return (
            f"{seconds} s after each run" if self._policy == FIXED_DELAY else f"every {seconds} s"
        )

    @property
    def period(self) -> float | None:
        """Seconds between runs, or None for a cron job. A new one counts from the next run."""
        return self._period / 1e9 if self._calendar is None else None

    @period.setter
    def period(self, period: Duration) -> None:
        if self._calendar is not None:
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
        while (word := self._load()) >= TAKEN:
            if self._change(word, PAUSED):
                return True
        return False

    def resume(self) -> bool:
        """Run again, one period from now or at the next slot. Returns whether it was paused."""
        if not self.paused:
            return False
        loop = self._owner.loop
        if self._calendar is not None:
            loop.note_wall_clock()
            return self._aim(PAUSED, self._calendar.resume(loop.clock.wall_ns(), self._name))
        tick = later(loop.now(), self._period)
        return self._change(PAUSED, tick if self._jitter is None else self._jitter.add(tick, ASAP))

    def run_now(self) -> Future[Any]:
        """Ask for one extra run, as soon as none is in progress. The schedule is untouched."""
        return self._extra_runs().request(self)

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until the job is done and no run is in progress. False if time ran out."""
        joined: _Joined = new_promise(_Joined, self._owner)
        joined.periodic = self
        joiner = self._watch(JOINER, lambda _: joined.try_set_result(None))
        try:
            if self.done() and self._is_idle():
                joined.try_set_result(None)
            return joined._done_within(timeout)
        finally:
            self._unwatch(joiner)

    def _extra_runs(self) -> ExtraRuns:
        from tickwell._jobs.extra_runs import ExtraRuns

        return self._extras or set_once(self, "_extras", ExtraRuns())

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
        if self._calendar is not None and (word := self._load()) >= ASAP:
            self._aim(word, self._calendar.stepped_back(word, wall_ns, self._name))

    def _status(self) -> str:
        return "paused" if self.paused else super()._status()


class _Joined(Promise[None]):
    periodic: PeriodicFuture

    def _job(self) -> Future[Any]:
        return self.periodic

    def __repr__(self) -> str:
        return repr(self.periodic)
