"""Shutdown, from the first request to termination.

Any thread may raise the flags, which never fall, and sweep out the jobs they doom. Only the
loop concludes anything from them. It sweeps again, for the jobs that were on their way in, and
terminates when it finds nothing left. It never waits for a caller to finish a call, so a signal
handler may shut down in the middle of one.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from tickwell import _native
from tickwell._codes import ASAP, CHORE, NEVER, SUCCEEDED
from tickwell._copies import copy_of
from tickwell._dispatch import nothing
from tickwell._engine import Engine
from tickwell._errors import ShutdownError, call_each, log
from tickwell._future import Future
from tickwell._periodic import PeriodicFuture
from tickwell._run import current_run
from tickwell._task import Task, name_of
from tickwell._time import later
from tickwell._timer import ScheduledFuture, Timer
from tickwell._watchers import take

REFUSAL = "cannot schedule new futures after shutdown"

_LOOK_AGAIN_NS = 5 * 10**8


class Termination(Future[None]):
    """Done when all of `engines` have terminated. It cannot be cancelled."""

    def __init__(self, *engines: Engine) -> None:
        self._adopt(engines[0])
        self._engines = engines

    def cancel(self) -> bool:
        return False

    def _needs_this_thread(self) -> bool:
        run = current_run()
        return any(
            engine.in_loop()
            or engine.dispatch.holds_this_thread()
            or (run is not None and run.future._owner is engine)
            for engine in self._engines
        )


class Lifecycle:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.termination = Termination(engine)
        self.start: Callable[[], None] = nothing  # makes sure that there is a loop, or raises
        self.resident: object = None  # see `_resident`
        self.timers_off = False  # timers are cancelled, new ones too
        self.exiting = False  # timers that are not due are cancelled
        self._refusing = False
        self._orphaned = False  # nobody can call the executor any more
        self._halts = [NEVER]  # from the earliest of these, nothing may start
        self._quiet_periods: list[tuple[int, int]] = []  # asked for when, and how long
        self._activity = (0, ASAP)  # how many runs had ended, and when the loop last saw one
        self._swept: tuple[bool, ...] = ()
        self._hooks: dict[object, Callable[[], object]] = {}
        self._hooks_begun: list[Callable[[], object]] = []
        self._hooks_closed = False
        self._terminating = False
        self._dropped: deque[str] = deque()
        engine.gate = self

    def is_shutting_down(self) -> bool:
        return self._refusing or self.timers_off

    def is_shutdown(self) -> bool:
        return self._refusing or self._halted()

    def _halted(self) -> bool:
        return self.engine.now() >= self.engine.halt_at

    # Requests, from any thread.

    def vet(self, job: Task) -> None:
        """Look at a job before it is handed to the loop, and again after."""
        if self.is_shutdown():
            if job._withdraw():
                self.engine.ledger.count_refusal()
                raise ShutdownError(REFUSAL)
        elif self.timers_off and isinstance(job, Timer):
            job.cancel()
        else:
            self.start()

    def refuse(self) -> None:
        self._close()
        self._refusing = True

    def shutdown(self, cancel_futures: bool) -> None:
        self.refuse()
        if cancel_futures:
            self._halt_at(ASAP)
        self._announce()

    def shutdown_gracefully(self, quiet_ns: int, timeout_ns: int) -> None:
        self._close()
        now = self.engine.now()
        if not self._quiet_periods:
            self._activity = (self._runs(), now)
        self.timers_off = True
        self._halt_at(later(now, timeout_ns))
        self._quiet_periods.append((now, quiet_ns))
        self._announce()

    def orphan(self) -> None:
        """Terminate once nothing is pending."""
        self._orphaned = self.engine.closing = True

    def add_hook(self, hook: Callable[[], object]) -> None:
        if not self._hooks_closed:
            self.start()
        key = object()
        self._hooks[key] = hook
        if self._hooks_closed and self._hooks.pop(key, None) is not None:
            raise ShutdownError("the shutdown hooks have run already: call this one yourself")

    def unfinished_hooks(self) -> list[str]:
        """The names of the hook that is running and of those after it."""
        waiting = list(copy_of(self._hooks).values())
        running = copy_of(self._hooks_begun)[-len(waiting) - 1 :][:1]
        return [name_of(hook) for hook in running + waiting]

    def note_dropped(self, name: str) -> None:
        self._dropped.append(name)  # logged on the loop: this may be a signal handler
        self.engine.post(self._log_dropped)

    def _close(self) -> None:
        self.engine.closing = self.engine.guarded = self.engine.frozen = True

    def _halt_at(self, instant: int) -> None:
        self._halts.append(instant)
        self.engine.halt_at = min(self._halts)

    def _announce(self) -> None:
        try:
            self._sweep()
        finally:
            self.engine.post(nothing)

    def _sweep(self) -> None:
        """Cancel what the flags doom."""
        _native.fence()
        halted = self._halted()
        for periodic in copy_of(self.engine.repeating):
            periodic.cancel()
            for lap in periodic._laps() if halted else ():
                lap.cancel()
        for job in dict.fromkeys(self.engine.snapshot()):
            if isinstance(job, ScheduledFuture) and job._waiting():
                if halted or self._dooms(job):
                    job.cancel()
            elif halted and not job._traits & CHORE:
                job.cancel()

    def _dooms(self, timer: ScheduledFuture[Any]) -> bool:
        if self.timers_off or timer._traits & CHORE or timer._due() == NEVER:
            return True
        return self.exiting and timer.delay_ns() > 0

    # The loop.

    def turn(self, now: int) -> int:
        """One pass, and then the next step of shutdown. Returns the number of jobs run."""
        engine = self.engine
        if self._terminating:
            return 0
        try:
            ran = engine.run_pass(now)
            if engine.closing and not engine.passing:
                self._wind_down()
        except BaseException:  # Ctrl-C or sys.exit(): the next pass must take up shutdown again
            if engine.closing:
                engine.post(nothing)
            raise
        return ran

    def drain(self) -> None:
        """Make passes until termination, or until only work off the loop is left."""
        self.turn(self.engine.now())
        while self.engine.has_tasks() and not self._terminating:
            self.turn(self.engine.now())

    def _wind_down(self) -> None:
        engine = self.engine
        engine.halt_at = min(self._halts)  # racing requests may have written a later one last
        halted = self._halted()
        quiet_at = self._quiet_at()
        if halted or engine.now() >= quiet_at:
            self._refusing = True
        engine.alarm = min(
            NEVER if halted else engine.halt_at,
            NEVER if self._refusing else quiet_at,
            later(engine.now(), _LOOK_AGAIN_NS) if engine.dispatch.check_on_hosts() else NEVER,
        )

        flags = (self._refusing, self.timers_off, self.exiting, halted)
        never_only = self._refusing and engine.next_deadline(NEVER) == NEVER and engine.has_timers()
        if any(flags) and (flags != self._swept or never_only):
            self._sweep()
            self._swept = flags
        if (flags[0] or self._orphaned) and self._is_empty():
            self._terminate()
        elif engine.dispatch.workers is not None:
            engine.dispatch.workers.pick_up_strays()

    def _quiet_at(self) -> int:
        """When a graceful shutdown will have been quiet for long enough."""
        if not self._quiet_periods or self.engine.has_tasks() or self.engine.dispatch.busy():
            return NEVER
        if self._runs() != self._activity[0]:
            self._activity = (self._runs(), self.engine.now())
        last = self._activity[1]
        return min(later(max(asked, last), quiet) for asked, quiet in copy_of(self._quiet_periods))

    def _runs(self) -> int:
        _, completed, failed, _, _ = self.engine.ledger.counts()
        return completed + failed

    def _is_empty(self) -> bool:
        # In this order: work that ends off the loop queues its report, and then leaves.
        engine = self.engine
        if engine.dispatch.busy() or engine.repeating or engine.has_timers():
            return False
        return not (
            engine.has_tasks() or any(timer._waiting() for timer, _ in engine.polled.copy())
        )

    def _terminate(self) -> None:
        engine = self.engine
        try:
            self._terminating = True
            self.refuse()
            while self._hooks:
                self._hooks_begun += copy_of(self._hooks).values()
                call_each("shutdown hook", take(self._hooks))
            self._hooks_closed = True
            self._hooks_begun.clear()
            call_each("shutdown hook", take(self._hooks))  # added in the last instant
            engine.finish_chores()
            engine.terminated = True
            engine.finish_chores()  # from those who had not yet seen that
            self.termination._settle(SUCCEEDED, None)
        except BaseException:  # Ctrl-C: no step is done twice, so take them again
            self._terminate()
            raise

    def _log_dropped(self) -> None:
        names = [self._dropped.popleft() for _ in range(len(self._dropped))]
        if names:
            log.warning(
                "shutdown dropped %d execute() call(s) that had not started: %s",
                len(names),
                ", ".join(map(repr, list(dict.fromkeys(names))[:10])),
            )

    def after_fork(self) -> list[PeriodicFuture]:
        """In the child: drop the parent's jobs and hooks. Returns the jobs to revive."""
        engine = self.engine
        inherited = list(engine.repeating)
        engine.repeating.clear()
        survivors = [job for job in inherited if job._survive_fork and not job.done()]
        for job in inherited:
            for lap in job._laps():
                lap._disown()
            if job not in survivors:
                job._disown()
        engine.start_afresh()
        self._hooks.clear()
        self._hooks_begun.clear()
        self._terminating = self._hooks_closed = engine.terminated = False
        self._dropped.clear()
        return survivors
