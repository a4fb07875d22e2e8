"""A job that repeats, built from parts that run once.

A tick is a timer that wakes the job on the loop. A lap is one run. Everything that threads
contend for is in one immutable `Plan`, replaced by compare-and-swap: so pausing, moving,
cancelling and starting a run are ordered, with no lock. A tick exists exactly while the plan is
waiting for a scheduled run; one that fires after it has left the plan does nothing.
"""

from collections.abc import Callable
from contextvars import Context
from datetime import datetime
from typing import Any, NamedTuple

from tickwell._cadence import Cadence
from tickwell._cell import Cell
from tickwell._codes import CHORE, FAILED, NEVER, ON_WALL
from tickwell._dispatch import nothing
from tickwell._errors import RejectedError
from tickwell._flight import Errand
from tickwell._future import Future
from tickwell._lap import Lap
from tickwell._run import here
from tickwell._time import Duration, later, now_ns, positive_ns, to_datetime, to_ns
from tickwell._timer import ScheduledFuture, Timer, new_timer


class Work(NamedTuple):
    fn: Any
    args: tuple[Any, ...]
    context: Context | None
    claim: Callable[[datetime, Any], Any] | None  # wraps `fn` in the claim of a slot

    def fn_for(self, slot: datetime | None) -> Any:
        if self.claim is None or slot is None:
            return self.fn
        if isinstance(self.fn, Errand):
            return Errand(self.fn.target, self.claim(slot, self.fn.fn))
        return self.claim(slot, self.fn)


class Plan(NamedTuple):
    due: int  # the next scheduled run on the grid, or the one in progress
    jitter: int  # added to `due`
    order: int  # its place among ties
    skipped: int = 0
    tick: Timer | None = None
    lap: Lap | None = None  # the run in progress
    extra: Lap | None = None  # the run that `run_now` asked for
    moved: bool = False  # whether `due` was set during the run in progress, and so stands
    paused: bool = False
    ended: bool = False


class PeriodicFuture(ScheduledFuture[None]):
    """The future of a job that repeats. It ends when the job does."""

    _owner: Any
    _runs = _failures = _lost_claims = 0
    _last_error: BaseException | None = None
    _last_success_ns: int | None = None

    def _prepare(
        self,
        cadence: Cadence,
        first: int,
        jitter_ns: int,
        times: int | None,
        stop_on_error: bool,
        survive_fork: bool,
        claim: Callable[[datetime, Any], Any] | None,
    ) -> None:
        self._cadence = cadence
        self._jitter_ns = jitter_ns
        self._times_left = times
        self._stop_on_error = stop_on_error
        self._survive_fork = survive_fork
        self._work: Work | None = Work(self._fn, self._args, self._context, claim)
        self._fn = self._context = None
        self._args = ()
        self._plan = Cell(Plan(first, self._draw_jitter(), self._order))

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
        return self._plan.get().skipped + self._lost_claims

    @property
    def last_error(self) -> BaseException | None:
        """What the latest run raised, or None if it succeeded."""
        return self._last_error

    @property
    def last_success_ns(self) -> int | None:
        """When the latest good run ended, on the executor's clock."""
        return self._last_success_ns

    @property
    def next_time(self) -> datetime | None:
        """When the next run is due on the wall clock, or None when paused or done."""
        plan = self._plan.get()
        if plan.paused or self.done():
            return None
        due, clock = self._due(), self._owner.clock
        return self._cadence.slot(due) or to_datetime(due - clock.now_ns() + clock.wall_ns())

    @property
    def period(self) -> float | None:
        """Seconds between runs, or None for a cron job. A new one counts from the next run."""
        period_ns = self._cadence.period_ns
        return None if period_ns is None else period_ns / 1e9

    @period.setter
    def period(self, period: Duration) -> None:
        if self._traits & ON_WALL:
            raise AttributeError("a cron job has no period: cancel it and schedule another")
        self._cadence.period_ns = positive_ns(period, "period")

    def running(self) -> bool:
        """Whether a run is in progress."""
        lap = self._plan.get().lap
        return lap is not None and lap.running() and not self.done()

    def cancel(self) -> bool:
        """Let a run in progress finish, and start no other. False if the job had ended."""
        try:
            self._halt()
        except BaseException:  # Ctrl-C
            self._halt()
            raise
        finally:
            super().cancel()
            self._leave()
        return self.cancelled()

    def pause(self) -> bool:
        """Start no scheduled run until `resume()`. Returns whether anything changed."""
        return self._update(lambda p: None if p.paused or p.ended else p._replace(paused=True))

    def resume(self) -> bool:
        """Run again, one period from now or at the next slot. Returns whether it was paused."""

        def change(plan: Plan) -> Plan | None:
            if plan.ended or not plan.paused:
                return None
            due = self._cadence.from_now(self._now())
            return plan._replace(due=due, jitter=self._draw_jitter(), moved=True, paused=False)

        return self._update(change)

    def reschedule(self, delay: Duration) -> bool:
        """Move the next run, and the grid with it, to `delay` from now."""
        due = later(self._owner.now(), to_ns(delay, "delay"))

        def change(plan: Plan) -> Plan | None:
            if plan.ended or plan.paused or self._traits & ON_WALL or self._owner.frozen:
                return None
            return plan._replace(due=due, jitter=0, order=self._owner.next_rank(), moved=True)

        return self._update(change)

    def run_now(self) -> Future[Any]:
        """Ask for one extra run, as soon as none is in progress. The schedule is untouched."""
        extra = mine = None

        def change(plan: Plan) -> Plan | None:
            nonlocal extra, mine
            work, extra = self._work, plan.extra
            if work is None or plan.ended or self.done():
                raise RejectedError(f"{self!r} has ended: schedule a new job instead")
            if extra is not None and not extra.done():
                return None
            extra = mine = Lap._make(self, work, None, None)
            return plan._replace(extra=extra)

        try:
            self._update(change)
        except Exception:  # also from a subclass's `execute`
            if mine is not None:
                mine._withdraw()
            raise
        assert extra is not None
        return extra

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until the job is done and no run is in progress. False if time ran out."""
        deadline = later(now_ns(), NEVER if timeout is None else to_ns(timeout, "timeout"))
        if not self._wait(timeout):
            return False
        return all(
            lap._wait(None if timeout is None else (deadline - now_ns()) / 1e9)
            for lap in self._laps()
        )

    # Changing the plan.

    def _update(self, change: Callable[[Plan], Plan | None]) -> bool:
        """Apply `change`, which returns None to decline, and act on the new plan."""
        while True:
            old = self._plan.get()
            new = change(old)
            if new is None:
                return False
            new = self._with_tick(old, new)
            try:
                if self._plan.swap(old, new):
                    self._act(old)
                    return True
            except BaseException:  # Ctrl-C
                self._act(old)
                raise

    def _with_tick(self, old: Plan, new: Plan) -> Plan:
        if new.paused or new.ended or new.lap is not None:
            return new if new.tick is None else new._replace(tick=None)
        if new.tick is not None and new[:3] == old[:3]:
            return new
        deadline = later(new.due, new.jitter)
        traits = CHORE | self._traits & ON_WALL
        tick = new_timer(ScheduledFuture, self._owner, deadline, traits, self._drive, ())
        tick._tie_with(new.order)
        return new._replace(tick=tick)

    def _act(self, old: Plan) -> None:
        """Make the world agree with the present plan. Every step can be repeated."""
        plan = self._plan.get()
        if plan.tick is not old.tick:
            if old.tick is not None and old.tick._waiting():
                old.tick.cancel()
            if plan.tick is not None:
                self._owner.arm(plan.tick)
        if plan.extra is not None and plan.lap is None:
            self._owner.hand_over(self._drive)
        self._recall_lap()

    def _recall_lap(self) -> None:
        """A run that is no longer wanted may still be waiting for a worker."""
        plan = self._plan.get()
        if (plan.ended or plan.paused or plan.moved) and plan.lap and plan.lap._scheduled:
            plan.lap._withdraw()
            if plan.lap.cancelled():
                self._after(plan.lap)  # in case Ctrl-C cut its callback short

    def _launch(self) -> None:
        self._owner.repeating[self] = None
        self._update(lambda plan: plan)
        self._leave()

    def _halt(self) -> None:
        self._update(lambda plan: None if plan.ended else plan._replace(ended=True))
        self._work = None
        self._recall_lap()  # whoever ended the plan may not have got that far

    def _withdraw(self) -> bool:
        self._halt()
        withdrawn = super()._withdraw()
        self._leave()
        return withdrawn

    def _leave(self) -> None:
        """Once nothing is left to run, stop keeping the executor alive."""
        if self.done() and all(lap.cancelled() for lap in self._laps()):
            self._owner.repeating.pop(self, None)
            if self._owner.closing:
                self._owner.post(nothing)

    # Running.

    def _drive(self) -> None:
        """On the loop: start the run that is owed, if any."""
        self._update(self._begin_lap)
        lap = self._plan.get().lap
        if lap is None or (lap._waiting() and here.runner.run_now(lap)):
            return
        if lap.done():
            self._after(lap)  # Ctrl-C or a signal handler has stopped its callback

    def _begin_lap(self, plan: Plan) -> Plan | None:
        if plan.lap is not None:
            return None
        if plan.extra is not None:
            return plan._replace(lap=plan.extra, extra=None)
        work = self._work
        if work is None or plan.tick is None or not plan.tick.running():
            return None
        due, skipped = self._cadence.begin(plan.due, self._now())
        deadline = self._owner.from_wall(due) if self._traits & ON_WALL else due + plan.jitter
        lap = Lap._make(self, work, deadline, self._cadence.slot(due))
        return Plan(due, plan.jitter, plan.order, plan.skipped + skipped, lap=lap)

    def _after(self, lap: Lap) -> None:
        """Where `lap` ended: plan the next run."""
        if lap._ending is not None:
            self._work = None
            self._begin()
            try:
                self._end(*lap._ending)
            except BaseException:  # Ctrl-C: a repeat would find the job ended, and tell nobody
                if self.done():
                    self._notify()
                raise

        def change(plan: Plan) -> Plan:
            if plan.lap is not lap:  # a cancelled request, or a repeat that must still act
                return plan._replace(extra=None) if plan.extra is lap else plan
            ended = plan.ended or self.done()
            if ended or plan.paused or plan.moved or not lap._scheduled:
                return plan._replace(lap=None, ended=ended)
            due, skipped = self._cadence.after(plan.due, self._now(), plan.jitter)
            skipped += plan.skipped
            # Jitter of over a period must not put a run before the last, where it would miss.
            jitter = max(self._draw_jitter(), plan.due + plan.jitter - due)
            return Plan(due, jitter, plan.order, skipped, extra=plan.extra)

        try:
            self._update(change)
        except Exception as refusal:  # from a subclass's `execute`
            self._halt()
            self._begin()
            self._end(FAILED, refusal)
            raise
        finally:
            self._leave()

    def _revive(self) -> None:
        """In a forked child: carry on, without the parent's runs."""
        plan = self._plan.get()
        self._plan = Cell(Plan(self._next_due(plan), plan.jitter, plan.order, paused=plan.paused))
        self._launch()

    def _disown(self) -> None:
        self._work = None
        self._plan = Cell(self._plan.get()._replace(tick=None, lap=None, extra=None, ended=True))
        super()._disown()

    # Reading the plan.

    def _laps(self) -> list[Lap]:
        plan = self._plan.get()
        return [lap for lap in (plan.lap, plan.extra) if lap is not None]

    def _armed(self) -> bool:
        return self._plan.get().tick is not None

    def _next_due(self, plan: Plan) -> int:
        if plan.lap is None or not plan.lap._scheduled or plan.moved:
            return plan.due
        return self._cadence.after(plan.due, self._now(), plan.jitter)[0]

    def _due(self) -> int:
        plan = self._plan.get()
        if plan.paused:
            return NEVER
        return later(plan.due, plan.jitter) if plan.lap is None else self._next_due(plan)

    def _sort_key(self) -> tuple[int, int]:
        return super()._sort_key()[0], self._plan.get().order

    def _status(self) -> str:
        return "paused" if self._plan.get().paused and not self.done() else super()._status()

    def _now(self) -> int:
        now: int = self._owner.clock.wall_ns() if self._traits & ON_WALL else self._owner.now()
        return now

    def _draw_jitter(self) -> int:
        if not self._jitter_ns:
            return 0
        import random  # the system's: forked workers must not all draw the same numbers

        jitter: int = (self._owner.random or random.SystemRandom()).randint(0, self._jitter_ns)
        return jitter
