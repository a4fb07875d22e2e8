"""What a job needs of the place where it runs, when that is not simply the loop."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tickwell._jobs.task import Task, release
from tickwell._util.errors import wait_for_memory

if TYPE_CHECKING:
    from tickwell._futures.run import Run
    from tickwell._loop.event_loop import EventLoop
    from tickwell._loop.runner import Runner


class Placement:
    """Workers, another executor, or a series of tries around any placement."""

    awaits = False  # Whether it can run coroutines.

    def start(self, job: Task, word: int) -> Task | None:
        """On the loop: see that `job` begins if its word is then still `word`, and is released.

        It may return a task to be started in the job's place.
        """
        raise NotImplementedError

    def offer(self, task: Task) -> bool:
        """Take a new task in its caller's thread, if it need not pass through the loop."""
        return False

    # These matter only for an executor's own placement.

    def is_idle(self, loop: EventLoop) -> bool:
        """Whether it holds no job, other than those in `loop.in_flight`."""
        return True

    def runners(self) -> list[Runner]:
        """One for each of its threads."""
        return []

    def after_fork(self) -> None:
        """In the child, where its threads are gone."""

    def after_termination(self) -> None:
        """End its threads, and let go of whatever the user gave."""


class RunInFlight:
    """A run that has begun, and that no thread of the job's executor is in."""

    __slots__ = ()

    thread = 0  # A thread of this process that is in the run, or is ending it.

    def current(self) -> Run | None:
        """The run, for `current_run()` and the watchdog."""
        return None

    def stop(self, if_queued: bool = False) -> None:
        """On the loop: ask a coroutine to stop. `if_queued` also cancels a call that is queued."""

    def abandon(self) -> None:
        """Exit has stopped waiting for it."""

    def on_loop_closed(self) -> None:
        """The asyncio loop of its executor has closed."""

    def cancel_next_try(self) -> bool:
        """Cancel the job if it is between tries. Returns whether it was."""
        return False

    def reconsider(self) -> None:
        """Something has happened that may rule out another try."""


def end_run(
    job: Task, run: RunInFlight, value: Any, error: BaseException | None, started: int, abort: bool
) -> None:
    """Finish a run in flight, on any thread. If that goes wrong, the loop does what is left."""
    loop = job._owner.loop
    try:
        loop.run_of.pop(job, None)
        if abort:
            job._abort()
            release(job)
        else:
            job._finish(value, error, started)
        loop.remove_run(run)
    except BaseException:
        wait_for_memory()
        loop.post(partial(end_again, job, run, value, error, started))
        raise


def end_again(
    job: Task, run: RunInFlight, value: Any, error: BaseException | None, started: int
) -> None:
    """On the loop: finish a run whose ending was cut short. It can be repeated."""
    if job._owner.loop.run_of.get(job, run) is run:  # Or else its next run has begun.
        job._owner.loop.run_of.pop(job, None)
        job._finish(value, error, started, None, False)
        release(job)
        job._repair()
    job._owner.loop.remove_run(run)
