"""A timer that re-arms.

    a scheduled run begins    its deadline       -> TAKEN
    that run is released      TAKEN              -> the next deadline, or the job's end
    reschedule                a deadline, TAKEN  -> now + delay
    pause                     a deadline, TAKEN  -> PAUSED
    resume                    PAUSED             -> now + period, or the next slot
    cancel                    any of those       -> CANCELLED

If the swap at the release fails, a caller wrote during the run, and that write stands.

Until the job ends, only the loop sets `_busy`. The run that holds it owns the counts. A timer that
comes due meanwhile is left out of the queue, and the release clears `_busy` and then queues it.
`_active` means that a run has begun: the runner sets it and then swaps, and a canceller swaps and
then reads it, so the call is never dropped under a run.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tickwell._jobs import timer
from tickwell._jobs.config import JobConfig
from tickwell._jobs.timer import Timer
from tickwell._util import clock, native
from tickwell._util.errors import StopRepeating
from tickwell._util.states import (
    ASAP,
    BURST,
    CANCELLED,
    FAILED,
    FIXED_DELAY,
    JOINER,
    NEVER,
    PAUSED,
    PERIODIC,
    RUNNING,
    SKIP,
    SUCCEEDED,
    TAKEN,
    UNREAD,
)

if TYPE_CHECKING:
    from tickwell._jobs.cron_schedule import CronSchedule
    from tickwell._jobs.jitter import Jitter


class Extras(Protocol):
    """A job's runs that are off its schedule."""

    def update(self, job: PeriodicTask) -> None: ...
    def idle(self) -> bool: ...
    def forget_runs(self) -> None: ...


class PeriodicTask(Timer):
    __slots__ = (
        *("_active", "_busy", "_uncounted", "_over", "_failed", "_stop_on_error", "_survive_fork"),
        *("_period", "_policy", "_jitter", "_cron", "_extras", "_alarm", "_tick", "_started"),
        *("_times_left", "_runs", "_failures", "_skipped", "_skipped_before"),
        *("_run_deadline", "_last_error", "_last_success"),
    )

    if TYPE_CHECKING:
        _period: int
        _policy: int
        _jitter: Jitter | None
        _cron: CronSchedule | None
        _extras: Extras | None
        _alarm: Timer | None  # It warns of a run that overruns.
        _run_deadline: int  # That of the latest scheduled run.
        _tick: int  # The same without its jitter: its place on the grid.
        _started: int
        _busy: bool
        _active: bool
        _uncounted: bool  # A scheduled run has begun and not finished.
        _over: bool  # The latest run was the last.
        _failed: bool  # And `_last_error` is the job's outcome.
        _stop_on_error: bool
        _survive_fork: bool
        _times_left: int
        _runs: int
        _failures: int
        _skipped: int
        _skipped_before: int
        _last_error: BaseException | None
        _last_success: int  # NEVER until there is one.

    def cancel(self) -> bool:
        """Let a run in progress finish, and start no other. False if the job had ended."""
        return self._cancel(CANCELLED) or FAILED < native.load(self) < RUNNING

    def _cancel(self, state: int) -> bool:
        self._count_skipped()
        return Timer._cancel(self, state)

    def _update(self) -> None:
        native.fence()
        if self._extras is not None:  # First, so that a final run is queued while we still count.
            self._extras.update(self)
        loop, state = self._config.loop, native.load(self)
        if state < RUNNING:
            loop.retire(self, state)
            if not self._active:
                self._drop_call()
            else:
                self._reconsider()
            if self._is_idle():
                if self._config.scope is not None:
                    self._config.scope.discard(self)
                if self._side is not None:
                    self._wake(JOINER)
        loop.update(self, state)
        if state < RUNNING and self._last_error is not None:
            loop.request_pass()  # Or its queue would keep that error's frames while it sleeps.

    def _reserve(self) -> bool:
        if self._busy:
            return False
        self._busy = True
        return True

    def _begin(self, state: int, now: int) -> bool:
        if native.load(self) != state:
            return False
        self._started, self._run_deadline, self._skipped_before = now, state, self._skipped
        self._tick = state if self._jitter is None else self._jitter.tick_of(state)
        self._active = True
        if not native.swap(self, state, TAKEN):
            return False
        self._uncounted = True
        if self._cron is not None:
            self._tick, passed = self._cron.begin(state, self._config.loop.clock.wall_ns())
            self._skipped = self._skipped_before = self._skipped + passed
        return True

    def _succeed(self, value: Any, now: int) -> None:
        if self._uncounted:  # It is not, in the child of a fork that this run made.
            native.bump(self._config.loop._completed)
            self._count(None, now, True)
            self._release(now)

    def _lateness(self, started: int) -> int:
        if self._cron is not None:
            return Timer._lateness(self, started)
        return max(started - self._run_deadline, 0)

    def _count(self, error: BaseException | None, now: int, scheduled: bool) -> None:
        self._uncounted = False
        self._runs += 1
        if scheduled:
            self._times_left -= 1
            self._over = self._times_left == 0
        if error is None:
            self._last_success = now
            if self._last_error is not None:
                self._set_last_error(None)
        elif isinstance(error, StopRepeating):
            self._last_success, self._over = now, True
            self._set_last_error(None)
        else:
            self._failures += 1
            self._set_last_error(error)
            if self._stop_on_error:
                self._failed = self._over = True

    def _release(self, now: int) -> None:
        if not self._over and native.load(self) == TAKEN:
            self._rearm(now)
        ended = self._over and self._end()
        if self._alarm is not None:
            self._replace_alarm(None)
        self._active = False
        native.fence()
        self._busy = False
        self._update()
        if ended:
            self._notify()

    def _rearm(self, now: int) -> None:
        if self._cron is None:
            deadline = self._next_tick(now)
            self._add_skipped(self._missed(now))
            if self._jitter is not None:  # A run before the last one would be missed.
                deadline = self._jitter.add(deadline, self._run_deadline)
        else:
            wall = self._config.loop.clock.wall_ns()
            self._add_skipped(self._cron.missed(wall))
            deadline = self._cron.rearm(wall, self._title())
            self._over = deadline == NEVER
        if not self._over and native.swap(self, TAKEN, deadline):
            self._deadline = deadline

    def _next_tick(self, now: int) -> int:
        """With a period of 100, when the run due at 100 ends at 350:

        skip    400, 500
        burst   200, 300 (both at once), 400
        delay   450, 550
        """
        period = self._period
        tick = clock.later(self._tick, period)
        if self._policy == BURST or (self._policy != FIXED_DELAY and self._behind(now) <= 0):
            return tick
        if self._policy == SKIP:
            return clock.later(tick, self._missed(now) * period)
        return clock.later(now, period)

    def _behind(self, now: int) -> int:
        """How long ago the next tick was. The lateness that jitter added misses nothing."""
        return now - self._run_deadline - self._period if now > self._run_deadline else 0

    def _missed(self, now: int) -> int:
        behind = self._behind(now) if self._policy == SKIP else 0
        return (behind - 1) // self._period + 1 if behind > 0 else 0

    def _add_skipped(self, missed: int) -> None:
        """Several threads may count the same run's, so it is a maximum and not a sum."""
        self._skipped = max(self._skipped, self._skipped_before + missed)

    def _end(self) -> bool:
        self._count_skipped()
        self._seize(RUNNING)
        if native.load(self) != RUNNING:
            return False
        state = FAILED if self._failed else SUCCEEDED
        self._config.loop.retire(self, state)
        if not self._uncounted:  # `resume` can end a job under a run, which may try again.
            self._drop_call()
        return native.complete(self, RUNNING, state, self._last_error if self._failed else None)

    # The rest is for the rarer paths and the interpreted modules, so it is looked up by name.

    def _schedule_text(self) -> str:
        if self._cron is not None:
            return self._cron.text
        seconds = f"{self._period / 1e9:.9f}".rstrip("0").rstrip(".")
        if self._policy == FIXED_DELAY:
            return f"{seconds} s after each run"
        return f"every {seconds} s"

    def _missed_so_far(self) -> int:
        """The slots that the run in progress has already made certain to be skipped."""
        if native.load(self) != TAKEN or self._times_left <= self._uncounted:
            return 0
        if self._cron is None:
            return self._missed(self._config.loop.now())
        if self._cron.deadline != self._run_deadline:  # It has yet to hear of this run.
            return 0
        return self._cron.missed(self._config.loop.clock.wall_ns())

    def _count_skipped(self) -> None:
        """For whoever takes the state from a run, whose release will then not count them."""
        try:
            if missed := self._missed_so_far():
                self._add_skipped(missed)
        except Exception:
            pass  # A broken clock must not make `cancel` raise.

    def _count_extra(
        self, error: BaseException | None, now: int, returned: bool, scheduled: bool
    ) -> None:
        self._count(error, now, scheduled)
        self._end_early(returned)

    def _end_early(self, returned: bool) -> None:
        """A run that has timed out ends the job now, though it is not released yet."""
        if not returned and self._over and self._end():
            self._repair()

    def _end_now(self, error: BaseException | None) -> None:
        if error is not None:
            self._set_last_error(error)
        self._failed, self._over = error is not None, True
        if self._end():
            self._repair()

    def _replace_alarm(self, alarm: Timer | None) -> None:
        """The loop may renew it just as the run ends on another thread."""
        native.lock(self)
        old, self._alarm = self._alarm, alarm
        native.unlock(self)
        if old is not None:
            old._withdraw()

    def _set_last_error(self, error: BaseException | None) -> None:
        native.lock(self)
        old = self._last_error  # noqa: F841  # It is freed outside the lock.
        self._last_error = error
        native.unlock(self)

    def _get_last_error(self) -> BaseException | None:
        native.lock(self)
        error = self._last_error
        native.unlock(self)
        return error

    def _may_start(self, now: int) -> bool:
        self._started = now
        return True

    def _refused(self, error: Exception) -> None:
        if native.load(self) >= ASAP:
            self._end_now(error)

    def _in_run(self) -> bool:
        return self._uncounted

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return None if isinstance(error, StopRepeating) else error

    def _record(self, value: Any, error: BaseException | None, now: int, returned: bool) -> None:
        self._count(error, now, True)
        self._end_early(returned)

    def _abort(self, state: int = CANCELLED) -> None:
        self._uncounted = False

    def _is_idle(self) -> bool:
        """Whether no run is in progress or owed. Read in the order in which a run passes."""
        return (self._extras is None or self._extras.idle()) and not self._active

    def _stop_requested(self) -> bool:
        return FAILED < native.load(self) < RUNNING or Timer._stop_requested(self)

    def _due(self) -> int:
        state: int = native.load(self)
        if state >= ASAP or state == PAUSED:
            return NEVER if state == PAUSED else state
        if state != TAKEN:
            return self._deadline
        if self._cron is None:
            return self._next_tick(self._config.loop.now())
        return self._cron.after(self._config.loop.clock.wall_ns())

    def _planned(self) -> tuple[int | None, datetime | None]:
        if self._cron is None:
            return self._run_deadline, None
        return self._config.loop.from_wall(self._tick), self._cron.slot

    def _forget_runs(self) -> None:
        """In a forked child: the runs were the parent's. None starts until the next release."""
        self._active = self._uncounted = False
        self._busy = True
        self._alarm = None
        if self._extras is not None:
            self._extras.forget_runs()

    def _restart_after_fork(self) -> None:
        raise NotImplementedError

    def _disown(self) -> None:
        self._forget_runs()
        Timer._disown(self)


K = TypeVar("K", bound=PeriodicTask)


def new_periodic(
    cls: type[K], config: JobConfig, deadline: int, flags: int, fn: Any, args: tuple[Any, ...]
) -> K:
    job = timer.new_timer(cls, config, deadline, flags | PERIODIC | UNREAD, fn, args)
    job._busy = job._active = job._uncounted = job._over = job._failed = False
    job._runs = job._failures = job._skipped = job._skipped_before = job._started = 0
    job._last_error = job._jitter = job._cron = job._extras = job._alarm = None
    job._last_success = job._times_left = job._period = NEVER
    job._tick = job._run_deadline = deadline
    job._policy = SKIP
    return job
