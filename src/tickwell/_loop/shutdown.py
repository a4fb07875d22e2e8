"""Shutdown, from the first request to termination.

The loop's state only rises, and `halt_at` and `timer_cutoff` only fall. Any thread may move them,
and sweep out the jobs that they doom. Only the loop concludes anything. It sweeps again, for the
jobs that were on their way in, and terminates when nothing is left. It never waits for a caller
to finish a call, so a signal handler may shut down in the middle of one.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tickwell._futures.future import Future
from tickwell._futures.promise import Promise, new_promise
from tickwell._futures.run import current_run
from tickwell._jobs.task import Task, name_of
from tickwell._util.clock import later
from tickwell._util.errors import (
    QueueFullError,
    RejectedError,
    ShutdownError,
    call_each,
    log,
    quote,
)
from tickwell._util.states import (
    ASAP,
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

if TYPE_CHECKING:
    from tickwell._futures.owner import Loop
    from tickwell._loop.event_loop import EventLoop

REFUSAL = "cannot schedule new futures after shutdown"

_EVERY_TIMER = ASAP - 1  # A cutoff that is before any deadline.
_LOOK_AGAIN_NS = 5 * 10**8  # An asyncio loop does not announce that it has closed.


class Termination(Promise[None]):
    """Done when all of `loops` have terminated. Nobody else can end it."""

    loops: tuple[EventLoop, ...]

    set_result = try_set_result = Future.set_result  # type: ignore[assignment]
    set_exception = try_set_exception = Future.set_exception  # type: ignore[assignment]

    @classmethod
    def of(cls, *loops: EventLoop) -> Termination:
        termination: Termination = new_promise(cls, loops[0].owner)
        termination.loops = loops
        termination.set_uncancellable()
        return termination

    def _terminate(self) -> None:
        Promise.try_set_result(self, None)

    def _needs_this_thread(self) -> bool:
        mine, thread = current_run(), threading.get_ident()
        return any(
            loop.in_loop()
            or any(run.thread == thread for run in loop.shutdown.runs_off_loop())
            or (mine is not None and mine.future._owner.loop is loop)
            for loop in self.loops
        )


class Shutdown:
    def __init__(self, loop: EventLoop) -> None:
        self.termination = Termination.of(loop)
        self.alarm = NEVER  # When it next needs a pass.
        self.asyncio_hosts: WeakKeyDictionary[Loop, None] = WeakKeyDictionary()  # Of `run_on`.
        self._loop = loop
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

    def is_idle(self) -> bool:
        """Whether nothing is running off the loop, or waiting for a worker."""
        placement = self._loop.owner.placement
        # A worker hands a run over to `in_flight`, and the other way round, so we look twice.
        if self._loop.in_flight or not (placement is None or placement.is_idle(self._loop)):
            return False
        return not self._loop.in_flight

    def runs_off_loop(self) -> list[Any]:
        """The workers' runners and the runs in flight. Each has `thread` and `current()`."""
        placement = self._loop.owner.placement
        runners = [] if placement is None else placement.runners()
        return [*runners, *list(self._loop.in_flight)]

    # Requests, from any thread.

    def admit(self, job: Task, max_pending: int) -> bool:
        """Look at a job that may have to be refused. Returns whether it is still to be run."""
        loop, scope = self._loop, job._owner.scope
        refusal: RejectedError
        if job.done():  # A shutdown can end it through its final run, before it is registered.
            job._refresh()
        if self.is_shutdown():
            refusal = ShutdownError(REFUSAL)
        elif scope is not None and scope.closed:
            refusal = ShutdownError(f"{REFUSAL}: the scope is closed, so make a new one")
        elif loop.state() == SHUTTING_DOWN and job._flags & TIMER:
            job.cancel()
            return False
        elif loop.pending() > max_pending:
            refusal = QueueFullError(
                f"max_pending={max_pending} jobs are already unfinished: "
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

    def orphan(self) -> None:
        """The executor has been dropped. This is a finalizer, so it must not start a thread."""
        self._loop.raise_state(ORPHANED)
        self._loop.request_pass()

    def add_hook(self, hook: Callable[[], object]) -> None:
        if not (self._hooks_closed or self._loop.started):
            self._loop.driver.start(self._loop)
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
        finally:
            self._loop.post(_nothing)

    def _sweep(self) -> list[Task]:
        """Cancel what is doomed, and return the timers that are spared."""
        loop, spared = self._loop, []
        halted = loop.halted()
        for job in periodic_last(loop.jobs()):
            if halted or self._dooms(job):
                if not job._close() and job._flags & PERIODIC:
                    job._refresh()  # Whoever closed it may not yet have queued its final run.
            elif job._flags & TIMER:
                spared.append(job)
        for task in loop.internal_tasks() if halted else ():
            if not task._flags & TIMER:
                task._close()
        for run, job in loop.in_flight.copy().items():
            run.reconsider()
            if halted:
                loop.stop(job)
        return spared

    def _dooms(self, job: Any) -> bool:
        if job._flags & PERIODIC:
            return True
        return bool(job._flags & TIMER) and job._sort_key()[0] > self._loop.timer_cutoff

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
            if self.is_idle():
                self._terminate()

    def _is_unused(self) -> bool:
        return not self._loop.pending() and self._is_drained()

    def _is_drained(self) -> bool:
        awaited = self._awaited
        while awaited and awaited[-1]._load() <= RUNNING:
            awaited.pop()
        # In this order: work that ends off the loop queues its report, and then leaves.
        return not awaited and self.is_idle() and not self._loop.has_ready()

    def _quiet_at(self) -> int:
        """When a graceful shutdown will have been quiet for long enough."""
        loop = self._loop
        if not self._quiet_periods or not self.is_idle() or loop.has_ready():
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
            loop.empty()
            loop.raise_state(TERMINATED)
            loop.empty()  # These came from callers who had not yet seen that.
            for task in loop.internal_tasks():
                task._close()
            self._let_go()
            self.termination._terminate()
        except KeyboardInterrupt:  # No step is done twice, so they are all taken again.
            self._terminate()
            raise
        finally:
            self.running_hooks = False

    def _let_go(self) -> None:
        """Finished futures keep the loop alive, so it must keep nothing of the user's."""
        loop = self._loop
        loop.reporter.flush()
        loop.reporter.error_handler = None
        loop.observers.clear()
        loop.driver.after_termination()
        if loop.owner.placement is not None:
            loop.owner.placement.after_termination()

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


def periodic_last(jobs: list[Task]) -> list[Task]:
    """The order to cancel them in: a final run must see what the others' callbacks have done."""
    return sorted(jobs, key=lambda job: job._flags & PERIODIC)


def some_of(names: Iterable[str]) -> str:
    return ", ".join(map(quote, list(dict.fromkeys(names))[:10]))
