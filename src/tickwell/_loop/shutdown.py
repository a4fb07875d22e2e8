"""Shutdown, from the first request to termination.

The loop's state only rises, and `halt_at` and `timer_cutoff` only fall. Any thread may move them,
and sweep out the jobs that they doom. Only the loop concludes anything. It sweeps again, for the
jobs that were on their way in, and terminates when nothing is left. It never waits for a caller
to finish a call, so a signal handler may shut down in the middle of one.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol
from weakref import WeakKeyDictionary

from tickwell._jobs.closing import hold_final_runs, hurry_final_runs, periodic_last
from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.task import Task, name_of
from tickwell._jobs.timer import Timer, call_at
from tickwell._loop.base_loop import BaseLoop
from tickwell._loop.termination import Termination
from tickwell._util.clock import later
from tickwell._util.errors import (
    QueueFullError,
    RejectedError,
    ShutdownError,
    call_each,
    log,
    some_of,
)
from tickwell._util.states import (
    ASAP,
    FINAL,
    NEVER,
    ORPHANED,
    PERIODIC,
    RUNNING,
    SHUTDOWN,
    SHUTTING_DOWN,
    TERMINATED,
    TERMINATING,
    TIMER,
)

REFUSAL = "cannot schedule new futures after shutdown"

_EVERY_TIMER = ASAP - 1  # A cutoff that is before any deadline.
_LOOK_AGAIN_NS = 5 * 10**8  # An asyncio loop does not announce that it has closed.


class Passes(Protocol):
    """What shutdown needs of whatever makes a loop's passes."""

    def start(self) -> None: ...
    def has_ready(self) -> bool: ...
    def empty(self) -> None: ...
    def after_termination(self) -> None: ...


class Shutdown:
    def __init__(self, loop: BaseLoop, passes: Passes) -> None:
        self.termination = Termination.of(loop)
        self.alarm = NEVER  # When it next needs a pass.
        self.asyncio_hosts: WeakKeyDictionary[JobLoop, None] = WeakKeyDictionary()  # Of `run_on`.
        self._loop = loop
        self._passes = passes
        self._halts = [NEVER]  # Racing requests each append, so that none is overwritten.
        self._cutoffs = [NEVER]
        self._quiet_periods: list[tuple[int, int]] = []  # Asked for when, and how long.
        self._activity = (0, ASAP)  # How many runs had ended, and when the loop last saw one.
        self.reset()

    def reset(self) -> None:
        """Begin with no hooks, as a forked child must too."""
        self.running_hooks = False
        self._hooks: dict[object, Callable[[], object]] = {}
        self._hook_in_progress: Callable[[], object] | None = None
        self._hooks_closed = False
        self._swept: object = None  # What had been asked for at the loop's last sweep.
        self._awaited: list[Task] = []  # The timers that it spared.
        self._dropped: deque[str] = deque()

    def is_shutdown(self) -> bool:
        return self._loop.state() >= SHUTDOWN or self._loop.halted()

    def has_hooks(self) -> bool:
        return bool(self._hooks)

    # Requests, from any thread.

    def admit(self, job: Task, max_pending: int) -> bool:
        """Look at a job that may have to be refused. Returns whether it is still to be run."""
        loop, scope = self._loop, job._config.scope
        refusal: RejectedError
        if job.done():  # A shutdown can end it through its final run, before it is registered.
            job._refresh()
        if self.is_shutdown():
            refusal = ShutdownError(REFUSAL)
        elif scope is not None and scope.closed:
            refusal = ShutdownError(f"{REFUSAL}: the scope is closed, so make a new one")
        elif loop.state() == SHUTTING_DOWN and job._flags & TIMER and not job._runs_at_close():
            job.cancel()
            return False
        elif loop.pending() + loop.reporter.backlog() > max_pending:
            refusal = QueueFullError(
                f"max_pending={max_pending} jobs are already unfinished or unreported: "
                "wait for some, cancel some, or raise the limit"
            )
        else:
            return True
        if job._withdraw():
            loop.count_refusal()
            try:
                raise refusal
            finally:
                del refusal  # The traceback holds this frame.
        return False

    def request(self, cancel_futures: bool, cutoff: int = NEVER - 1) -> None:
        """Refuse new work, and cancel periodic jobs and the timers that are due after `cutoff`."""
        self._lower(ASAP if cancel_futures else NEVER, cutoff)
        self._announce(SHUTDOWN)

    def request_without_timers(self) -> None:
        self.request(False, _EVERY_TIMER)

    def request_gracefully(self, quiet_ns: int, timeout_ns: int) -> None:
        now = self._loop.now()
        if not self._quiet_periods:
            self._activity = (self._runs(), now)
        self._quiet_periods.append((now, quiet_ns))
        self._lower(later(now, timeout_ns), _EVERY_TIMER)
        self._announce(SHUTTING_DOWN)
        if any(task._flags & FINAL for task in self._loop.internal_tasks()):
            half_time = later(now, timeout_ns // 2)
            self._loop.runner.call_between_jobs(half_time, self.hurry_final_runs)
            call_at(self._loop, half_time, self.hurry_final_runs)

    def hurry_final_runs(self) -> None:
        hurry_final_runs(self._loop.internal_tasks())

    def orphan(self) -> None:
        """The executor has been dropped. This is a finalizer, so it must not start a thread."""
        self._loop.raise_state(ORPHANED)
        self._loop.request_pass()

    def add_hook(self, hook: Callable[[], object]) -> None:
        if not self._hooks_closed:
            self._passes.start()
        key = object()
        self._hooks[key] = hook
        if self._hooks_closed and self._hooks.pop(key, None) is not None:
            raise ShutdownError("the shutdown hooks have run already: call this one yourself")

    def unfinished_hooks(self) -> list[str]:
        hooks = [self._hook_in_progress, *list(self._hooks.values())]
        return [name_of(hook) for hook in hooks if hook is not None]

    def note_dropped(self, name: str) -> None:
        self._dropped.append(name)  # It is logged on the loop, since this may be a signal handler.
        self._loop.post(self._log_dropped)

    def _lower(self, halt_at: int, cutoff: int) -> None:
        if halt_at < min(self._halts):
            self._halts.append(halt_at)
        if cutoff < min(self._cutoffs):
            self._cutoffs.append(cutoff)
        loop = self._loop  # Only what is stale is written, so that the loop undoes no request.
        while (loop.halt_at, loop.timer_cutoff) != (low := (min(self._halts), min(self._cutoffs))):
            loop.halt_at, loop.timer_cutoff = low

    def _announce(self, state: int) -> None:
        try:
            self._loop.raise_state(state)
            self._sweep()
            for job in list(self._loop.waiting):  # We may have interrupted whoever was queuing it.
                if job._config.placement is not None:
                    job._config.placement.hasten(job)
        finally:
            self._loop.post(_nothing)

    def _sweep(self) -> list[Task]:
        """Cancel what is doomed, and return the timers that are spared."""
        loop, spared = self._loop, []
        halted = loop.halted()
        jobs = loop.jobs()
        hurried = (
            [] if halted else [job for job in jobs if job._flags & TIMER and job._runs_at_close()]
        )
        hold_final_runs(loop.internal_tasks(), hurried)
        kept = set(hurried)
        for job in periodic_last(jobs):
            if halted or (job not in kept and self._dooms(job)):
                if not job._close() and job._flags & PERIODIC:
                    job._refresh()  # Whoever closed it may not yet have queued its final run.
            elif job._flags & TIMER:
                spared.append(job)
        for task in loop.internal_tasks() if halted else ():
            if not task._flags & TIMER:
                task._close()
        for job in list(loop.next_try):
            job._reconsider()
        for job in list(loop.run_of) if halted else ():
            loop.post(job._stop)
        return spared

    def _dooms(self, job: Task) -> bool:
        if job._flags & PERIODIC:
            return True
        return isinstance(job, Timer) and job._sort_key()[0] > self._loop.timer_cutoff

    # On the loop.

    def advance(self) -> None:
        loop = self._loop
        self._lower(NEVER, NEVER)  # Racing requests may have written a later one last.
        halted, quiet_at = loop.halted(), self._quiet_at()
        if halted or loop.now() >= quiet_at or (loop.state() == ORPHANED and self._is_unused()):
            loop.raise_state(SHUTDOWN)
        state = loop.state()
        if state > ORPHANED and self._swept != (asked := (state, halted, loop.timer_cutoff)):
            self._awaited = self._sweep()
            for timer in self._awaited:
                timer._refresh()  # Its caller may be held up before filing it.
            self._swept = asked
        on_asyncio = bool(loop.in_flight and self.asyncio_hosts)
        for host in filter(None, (ref() for ref in self.asyncio_hosts.keyrefs())):
            host.in_loop()  # It notices that its loop has closed, and cancels what it holds.
        self.alarm = min(
            NEVER if halted else loop.halt_at,
            NEVER if state >= SHUTDOWN else quiet_at,
            later(loop.now(), _LOOK_AGAIN_NS) if on_asyncio else NEVER,
        )
        if state >= SHUTDOWN and self._is_drained():
            # A worker says that it is busy and then reads `halt_at`, so we look a second time.
            self._lower(ASAP, NEVER)
            loop.raise_state(TERMINATING)
            if self._loop.is_idle():
                self._terminate()

    def _is_unused(self) -> bool:
        return not self._loop.pending() and self._is_drained()

    def _is_drained(self) -> bool:
        awaited = self._awaited
        while awaited and awaited[-1]._load() <= RUNNING:
            awaited.pop()
        # In this order: work that ends off the loop queues its report, and then leaves.
        return not awaited and self._loop.is_idle() and not self._passes.has_ready()

    def _quiet_at(self) -> int:
        """When a graceful shutdown will have been quiet for long enough."""
        loop = self._loop
        if not self._quiet_periods or not self._loop.is_idle() or self._passes.has_ready():
            return NEVER
        if self._runs() != self._activity[0]:
            self._activity = (self._runs(), loop.now())
        last = self._activity[1]
        return min(later(max(asked, last), quiet) for asked, quiet in list(self._quiet_periods))

    def _runs(self) -> int:
        return sum(self._loop.counts()[1:3])

    def _terminate(self) -> None:
        loop = self._loop
        try:
            self.running_hooks = True
            while self._hooks:
                call_each("shutdown hook", self._take_hooks())
            self._hooks_closed = True
            call_each("shutdown hook", self._take_hooks())  # These came in the last instant.
            self._passes.empty()
            loop.raise_state(TERMINATED)
            self._passes.empty()  # These came from callers who had not yet seen that.
            for task in loop.internal_tasks():
                task._close()
            self._passes.after_termination()
            self.termination._terminate()
        except KeyboardInterrupt:  # No step is done twice, so they are all taken again.
            self._terminate()
            raise
        finally:
            self.running_hooks = False

    def _take_hooks(self) -> Iterator[Callable[[], object]]:
        for key in list(self._hooks):
            if (hook := self._hooks.pop(key, None)) is not None:
                self._hook_in_progress = hook
                yield hook
                self._hook_in_progress = None

    def _log_dropped(self) -> None:
        names = [self._dropped.popleft() for _ in range(len(self._dropped))]
        if names:
            log.warning(
                "shutdown dropped %d execute() call(s) that had not started: %s",
                len(names),
                some_of(names),
            )


def _nothing() -> None:
    pass
