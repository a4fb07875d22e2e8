"""Warns when a job has waited a second for a worker of `blocking()`."""

from functools import partial

from tickwell._jobs.job_loop import JobLoop
from tickwell._jobs.task import Task
from tickwell._jobs.timer import call_at
from tickwell._placement.workers import WorkQueue
from tickwell._util.clock import later, system_now
from tickwell._util.durations import SECOND
from tickwell._util.errors import log, some_of
from tickwell._util.throttle import Throttle


class BacklogWatch:
    def __init__(self) -> None:
        self._warnings = Throttle()

    def __call__(self, queue: WorkQueue) -> None:
        """From any thread: look again in a second, on the loop of a job that is waiting."""
        if (job := _first_waiting(queue)) is None:
            return
        queue.is_watched = True
        loop, position = job._config.loop, queue.taken + len(queue.tasks)
        alarm = call_at(
            loop, later(loop.now(), SECOND), partial(self._check, queue, position, loop)
        )
        alarm.add_done_callback(lambda _: setattr(queue, "is_watched", False))

    def _check(self, queue: WorkQueue, position: int, loop: JobLoop) -> None:
        job = _first_waiting(queue)
        late = job is not None and not job.done() and queue.taken < position
        if job is not None and late and self._warnings.admit(None, system_now()) is not None:
            runners = [worker.runner for worker in list(queue.workers)]
            holders = [task._name for runner in runners if (task := runner.calling()) is not None]
            log.warning(
                "%s has waited over 1 s for a worker of blocking(), since all %d are held by %s: "
                "give their calls a time limit, or give them an executor of their own",
                job._title(),
                len(holders),
                some_of(holders) or "other scopes",
            )
        if loop.is_open:
            self(queue)


def _first_waiting(queue: WorkQueue) -> Task | None:
    try:
        return queue.tasks[0]
    except IndexError:
        return None
