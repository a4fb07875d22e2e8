"""The runs of a periodic job that are off its schedule: `run_now()`, and the final run.

Each is a task with its own copy of the call, since it may outlive the job. It is made UNCONFIRMED,
where `join` can see it, and only then is the job's word read, to confirm or withdraw it.
"""

from __future__ import annotations

from typing import Any

from tickwell._futures.future import Future
from tickwell._futures.run import Run
from tickwell._jobs.cadence import SlotCall
from tickwell._jobs.periodic import PeriodicTask
from tickwell._jobs.task import Subtask, TaskFuture, copy_call, new_task, release
from tickwell._util.cell import Cell
from tickwell._util.errors import RejectedError
from tickwell._util.states import (
    ASAP,
    CLOSED,
    INTERNAL,
    ON_LOOP,
    ON_WALL,
    RUNNING,
    UNCONFIRMED,
    WITHDRAWN,
)


class ExtraRun(Subtask, TaskFuture[Any]):
    periodic: Any
    final = False

    def _reserve(self) -> bool:
        job = self.periodic
        if job._busy or (job._extras.ended_at == job._runs and _is_overdue(job)):
            return False  # The end of that run will queue this one again.
        if not self.final:
            job._owner.loop.reporter.watch(job)
        job._extras.current = self
        job._busy = True
        return True

    def _begin(self, word: int, now: int) -> bool:
        if not self._swap(word, RUNNING):
            return False
        self.periodic._started, self.periodic._active = now, True
        return True

    def _failure(self, error: BaseException | None) -> BaseException | None:
        return self.periodic._failure(error)  # type: ignore[no-any-return]

    def _record(self, value: Any, error: BaseException | None, now: int, returned: bool) -> None:
        job = self.periodic
        job._count_extra(error, now, returned)
        job._extras.ended_at, job._active = job._runs, not returned
        TaskFuture._record(self, value, self._failure(error), now, returned)

    def _let_go(self) -> None:
        extras = self.periodic._extras
        if extras.current is self:
            try:
                extras.current = None
                release(self.periodic)
            except BaseException:
                extras.current = extras.current or self  # The release will be repeated.
                raise

    def _stop_requested(self) -> bool:
        if not self.final:
            return self.periodic._stop_requested()  # type: ignore[no-any-return]
        scope = self._owner.scope
        return (scope is not None and scope.gave_up) or self._owner.loop.halted()

    def _job(self) -> Future[Any]:
        return self.periodic  # type: ignore[no-any-return]

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        return Run(self._name, self.periodic, None, None, started, finished, error)


def _is_overdue(job: PeriodicTask) -> bool:
    loop = job._owner.loop
    return ASAP <= job._load() <= (loop.clock.wall_ns() if job._flags & ON_WALL else loop.now())


class ExtraRuns:
    """One job's. It is made when the job first needs it."""

    def __init__(self) -> None:
        self.current: ExtraRun | None = None  # The one that has reserved the job.
        self.ended_at = -1  # `runs` after the latest. While it stays so, the schedule goes first.
        self._requested: Cell[ExtraRun | None] = Cell(None)
        self._final: ExtraRun | None = None

    def owe_final_run(self, job: PeriodicTask) -> None:
        run = self._make(job)
        run.final = True
        self._final = run

    def request(self, job: PeriodicTask) -> ExtraRun:
        while job._load() > RUNNING:  # A job that is ending drops its call before it is done.
            run = old = self._requested.get()
            try:
                if run is None or run._load() <= RUNNING:
                    run = self._make(job)
                    if not self._requested.swap(old, run):
                        run._withdraw()
                        continue
                if job._load() <= RUNNING:
                    break
                if run._swap(UNCONFIRMED, ASAP) or not run.cancelled():
                    job._owner.loop.enqueue(run)
                    return run
            except BaseException:  # It is Ctrl-C, or it comes from a subclass's `execute`.
                if run is not None and run is not old:
                    run._withdraw()
                raise
        self.update(job)
        raise RejectedError(f"{job!r} has ended: schedule a new job instead")

    def _make(self, job: PeriodicTask) -> ExtraRun:
        flags = job._flags & ON_LOOP | INTERNAL
        run: ExtraRun = new_task(ExtraRun, job._owner, UNCONFIRMED, flags, None, ())
        run.periodic = job
        copy_call(job, run)
        if isinstance(run._fn, SlotCall):
            run._fn = run._fn.fn
        run.add_done_callback(self._ended)
        job._owner.loop.register(run)
        return run

    def _ended(self, run: ExtraRun) -> None:
        self._requested.swap(run, None)
        if run is self._final:
            self._final = None
        run.periodic._refresh()

    def update(self, job: PeriodicTask) -> None:
        """Settle what the job's end decides, and queue the runs that can start."""
        final, word = self._final, job._load()
        if final is not None and word == CLOSED:
            final._swap(UNCONFIRMED, ASAP)
        if (current := self.current) and (tries := job._owner.loop.run_of.get(current)):
            tries.reconsider()
        for run in filter(None, (self._requested.get(), final)):
            if word < RUNNING and run._swap(UNCONFIRMED, WITHDRAWN):
                run._repair()
            elif run._load() == ASAP and not job._busy:
                try:
                    job._owner.loop.enqueue(run)
                except Exception:  # A subclass's `execute` has refused it.
                    run._close()

    def idle(self) -> bool:
        runs = (self._requested.get(), self._final, self.current)
        return all(run is None or run.done() for run in runs)

    def forget_runs(self) -> None:
        for run in filter(None, (self._requested.get(), self.current)):
            run._disown()
        self.current = None
