"""How a scope's jobs end, at its close or at exit: accepted work, then final runs."""

from collections.abc import Iterable
from functools import partial

from tickwell._jobs.config import ScopeState
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._util.states import ASAP, FINAL, INTERNAL, PERIODIC


def is_accepted(job: Task, now: int) -> bool:
    """Whether it is a one-shot that has started or is due, and so outlasts a close."""
    if job._flags & (PERIODIC | INTERNAL):
        return False
    if not isinstance(job, Timer) or job._load() < ASAP:
        return True
    return job._runs_at_close() or job._sort_key()[0] <= now


def periodic_last(jobs: Iterable[Task]) -> list[Task]:
    """The order to cancel them in: a final run must see what the others' callbacks have done."""
    return sorted(jobs, key=lambda job: job._flags & PERIODIC)


def tasks_of(scope: ScopeState) -> list[Task]:
    return [member for member in scope.members() if isinstance(member, Task)]


def hold_final_runs(scope: ScopeState, accepted: list[Task]) -> None:
    """Keep them back until `accepted` have ended. Call it before their jobs are cancelled."""
    if not any(task._flags & FINAL for task in tasks_of(scope)):
        return
    scope.awaited.update(dict.fromkeys(accepted))
    for job in accepted:
        job.add_done_callback(partial(_ended, scope))


def _ended(scope: ScopeState, job: Task) -> None:
    scope.awaited.pop(job, None)
    if not scope.awaited:
        for task in tasks_of(scope):
            if task._flags & PERIODIC:
                task._refresh()


def hurry_final_runs(tasks: Iterable[Task]) -> None:
    """Half of their time has gone, so those among `tasks` wait for nothing else."""
    for task in tasks:
        if task._flags & FINAL:
            task._hurry()
