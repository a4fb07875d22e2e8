"""How a scope's jobs end, at its close or at exit: accepted work, then final runs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, cast

from tickwell._jobs.config import ScopeState
from tickwell._jobs.task import Task
from tickwell._jobs.timer import Timer
from tickwell._util.states import ASAP, FINAL, INTERNAL, PERIODIC

if TYPE_CHECKING:
    from tickwell._jobs.extra_runs import ExtraRun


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


def hold_final_runs(tasks: Iterable[Task], accepted: Iterable[Task]) -> None:
    """Keep the final runs among `tasks` back, until those of `accepted` in their scope have ended.

    Call it before their jobs are cancelled.
    """
    finals: dict[ScopeState | None, list[ExtraRun]] = {}
    for run in _final_runs(tasks):
        finals.setdefault(run._config.scope, []).append(run)
    awaited: dict[ScopeState | None, dict[Task, None]] = {scope: {} for scope in finals}
    for job in accepted:
        awaited.get(job._config.scope, {})[job] = None
    for scope, jobs in awaited.items():
        for run in finals[scope]:
            run.awaited += (jobs,)
        ended = partial(_ended, jobs, finals[scope])
        for job in list(jobs):
            job.add_done_callback(ended)


def _ended(awaited: dict[Task, None], finals: list[ExtraRun], job: Task) -> None:
    awaited.pop(job, None)
    for run in () if awaited else finals:
        run.periodic._refresh()


def hurry_final_runs(tasks: Iterable[Task]) -> None:
    """Half of their time has gone, so those among `tasks` wait for nothing else."""
    for run in _final_runs(tasks):
        run.extras.hurry()


def _final_runs(tasks: Iterable[Task]) -> list[ExtraRun]:
    return cast("list[ExtraRun]", [task for task in tasks if task._flags & FINAL])
