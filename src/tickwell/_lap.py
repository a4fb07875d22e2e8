"""One run of a periodic job. To the loop and the workers it is an ordinary task."""

from datetime import datetime
from typing import Any

from tickwell._codes import FAILED, LAP, ON_WALL, SUCCEEDED, TIMED
from tickwell._errors import StopRepeating
from tickwell._future import Future
from tickwell._run import Run
from tickwell._task import TaskFuture, new_task


class Lap(TaskFuture[Any]):
    """Laps never overlap, so the one in progress owns its job's counters."""

    _periodic: Any
    _scheduled: bool  # as opposed to asked for by `run_now`
    _deadline_ns: int | None
    _slot: datetime | None
    _ending: tuple[int, Any] | None = None  # the job's outcome, if this lap is its last
    _before: tuple[int, int, int | None] | None = None  # the job's counters, as this lap found them

    @classmethod
    def _make(cls, job: Any, work: Any, deadline: int | None, slot: datetime | None) -> "Lap":
        traits = job._traits & ~(TIMED | ON_WALL) | LAP
        lap: Lap = new_task(cls, job._owner, traits, work.fn_for(slot), work.args)
        lap._name = job.name
        lap._context = None if work.context is None else work.context.copy()
        lap._periodic, lap._deadline_ns, lap._slot = job, deadline, slot
        lap._scheduled = deadline is not None
        lap.add_done_callback(job._after)
        return lap

    def cancel(self) -> bool:
        """Cancel this run unless it has started. Its job goes on."""
        try:
            return super().cancel()
        finally:
            if self.cancelled():
                self._periodic._after(self)  # in case Ctrl-C cut that callback short

    def _judge(self, error: BaseException | None, finished: int) -> BaseException | None:
        """Count the run, and return its error if that is a failure. Ctrl-C may have it repeated."""
        job = self._periodic
        self._before = self._before or (job._runs, job._failures, job._times_left)
        runs, failures, times_left = self._before
        job._runs = runs + 1
        if self._scheduled and times_left is not None:
            job._times_left = times_left - 1
        if isinstance(error, StopRepeating):
            error.__traceback__ = None  # its frames hold the arguments, in a cycle
            error, self._ending = None, (SUCCEEDED, None)
        elif self._scheduled and job._times_left == 0:
            self._ending = (SUCCEEDED, None)
        job._last_error = error
        if error is None:
            job._last_success_ns = finished
        else:
            job._failures = failures + 1
            if job._stop_on_error:
                self._ending = (FAILED, error)
        return error

    def _skip(self) -> None:
        """End a run whose slot another process has claimed."""
        self._periodic._lost_claims += 1
        self._end(SUCCEEDED, None)

    def _pass_over(self) -> None:
        """On a worker that could not start this run. A signal handler may hold its canceller."""
        if self.cancelled():
            self._periodic._owner.post(self._periodic._drive)

    def _job(self) -> Future[Any]:
        job: Future[Any] = self._periodic
        return job

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        return Run(self._name, self._job(), self._deadline_ns, self._slot, started, finished, error)
