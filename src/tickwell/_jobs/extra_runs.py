"""The runs of a periodic job that are off its schedule: `run_now()`, and the final run.

Each is a task with its own copy of the call, since it may outlive the job. It is made UNCONFIRMED,
where `join` can see it, and only then is the job's state read, to confirm or withdraw it.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeVar

from tickwell._jobs.config import JobConfig, Placement
from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.task import Subtask, Task, TaskFuture, copy_call, new_task
from tickwell._util.cell import Cell
from tickwell._util.errors import RejectedError
from tickwell._util.states import (
    ASAP,
    CLOSED,
    FINAL,
    INTERNAL,
    ON_WALL,
    RUNNING,
    UNCONFIRMED,
    UNREAD,
    URGENT,
    WITHDRAWN,
)


class ExtraRun(Subtask, TaskFuture[Any]):
    periodic: PeriodicTask
    extras: ExtraRuns
    awaited: tuple[dict[Task, None], ...] = ()  # A final run waits until these are empty.

    def _reserve(self) -> bool:
        job = self.periodic
        if job._busy or (self.extras.ended_at == job._runs and _is_overdue(job)):
            return False  # The end of that run will queue this one again.
        if not self._flags & FINAL:
            job._watch_for_overrun()
        if not self.extras.current.swap(None, self):  # A closer may be starting one too.
            return False
        job._busy = True
        return True

    def _begin(self, state: int, now: int) -> bool:
        if not self._swap(state, RUNNING):
            return False
        self.periodic._started, self.periodic._active = now, True
        return True

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return self.periodic._failure(error)

    def _record(self, value: Any, error: BaseException | None, now: int, returned: bool) -> None:
        job = self.periodic
        job._count_extra(error, now, returned, self._is_scheduled())
        self.extras.ended_at, job._active = job._runs, not returned
        TaskFuture._record(self, value, self._failure(error), now, returned)

    def _is_scheduled(self) -> bool:
        """Whether it counts in the job's `times`."""
        return False

    def _let_go(self) -> None:
        current = self.extras.current
        if current.get() is self:
            try:
                current.swap(self, None)
                self.periodic._returned()
            except BaseException:
                current.swap(None, self)  # The release will be repeated.
                raise

    def _stop_requested(self) -> bool:
        return self._is_given_up() if self._flags & FINAL else self.periodic._stop_requested()

    def _job(self) -> PeriodicTask:
        return self.periodic


def _is_overdue(job: PeriodicTask) -> bool:
    loop = job._config.loop
    return ASAP <= job._load() <= (loop.clock.wall_ns() if job._flags & ON_WALL else loop.now())


R = TypeVar("R", bound=ExtraRun)


class ExtraRuns:
    """One job's. It is made when the job first needs it."""

    def __init__(self) -> None:
        self.current: Cell[ExtraRun | None] = Cell(None)  # The one that has reserved the job.
        self.ended_at = -1  # `runs` after the latest. While it stays so, the schedule goes first.
        self.requested: Cell[ExtraRun | None] = Cell(None)
        self._final: ExtraRun | None = None
        self._skips_loop = False  # Once they are hurried, since another's job may be holding it.

    def owe_final_run(self, job: PeriodicTask) -> None:
        self._final = self.make(ExtraRun, job, job._config, FINAL)

    def request(self, job: PeriodicTask) -> ExtraRun:
        while job._load() > RUNNING:  # A job that is ending drops its call before it is done.
            run = old = self.requested.get()
            try:
                if run is None or run._load() <= RUNNING:
                    run = self.make(ExtraRun, job, job._config, 0)
                    if not self.requested.swap(old, run):
                        run._withdraw()
                        continue
                if job._load() <= RUNNING:
                    break
                if run._swap(UNCONFIRMED, ASAP) or not run.cancelled():
                    job._config.loop.enqueue(run)
                    return run
            except BaseException:  # It is Ctrl-C, or it comes from a subclass's `execute`.
                if run is not None and run is not old:
                    run._withdraw()
                raise
        self.update(job)
        raise RejectedError(f"{job!r} has ended: schedule a new job instead")

    def make(self, cls: type[R], job: PeriodicTask, config: JobConfig, flags: int) -> R:
        run = new_task(cls, config, UNCONFIRMED, flags | INTERNAL | UNREAD, None, ())
        run.periodic, run.extras = job, self
        copy_call(job, run)
        run.add_done_callback(self._ended)
        config.loop.register(run)
        return run

    def _ended(self, run: ExtraRun) -> None:
        self.requested.swap(run, None)
        if run is self._final:
            self._final = None
        run.periodic._refresh()

    def update(self, job: PeriodicTask) -> None:
        """Settle what the job's end decides, and queue the runs that can start."""
        final, state = self._final, job._load()
        if final is not None and state == CLOSED:
            if any(final.awaited) and not final._flags & URGENT:
                final = None  # The last of those one-shots to end will bring us here again.
            else:
                final._swap(UNCONFIRMED, ASAP)
        if (current := self.current.get()) is not None:
            current._reconsider()
        for run in filter(None, (self.requested.get(), final)):
            if state < RUNNING and run._swap(UNCONFIRMED, WITHDRAWN):
                run._repair()
            elif run._load() == ASAP and not job._busy:
                self._queue(run, self._skips_loop and state < RUNNING)

    def _queue(self, run: ExtraRun, skip_loop: bool) -> None:
        loop, placement = run._config.loop, run._config.placement
        if skip_loop and placement is not None and placement.from_any_thread:
            self._hand_over(run, placement)
            return
        try:
            loop.enqueue(run)
        except Exception:  # A subclass's `execute` has refused it.
            run._close()

    def _hand_over(self, run: ExtraRun, workers: Placement) -> None:
        """Its job has ended, so no scheduled run can begin, and any thread may reserve it."""
        if not run._reserve():
            return
        taken = False
        try:
            with suppress(RuntimeError):  # No thread could start.
                taken = workers.start(run, ASAP)
        finally:
            if not taken:  # The loop knows what to do then.
                self._skips_loop = False
                run._returned()

    def hurry(self) -> None:
        """Put the final run, and any that it must follow, ahead of whatever else is waiting."""
        self._skips_loop = True
        for run in filter(None, (self.current.get(), self.requested.get(), self._final)):
            run._flags |= URGENT
            run._leave_queue()
            run.periodic._refresh()

    def idle(self) -> bool:
        runs = (self.requested.get(), self._final, self.current.get())
        return all(run is None or run.done() for run in runs)

    def forget_runs(self) -> None:
        for run in filter(None, (self.requested.get(), self.current.get())):
            run._disown()
        self.current = Cell(None)
