"""What a fork does to one loop, in the child."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Protocol, cast

from tickwell._jobs.run import running_on
from tickwell._jobs.task import Task
from tickwell._jobs.timer import call_at
from tickwell._loop.base_loop import BaseLoop
from tickwell._loop.runner import Runner
from tickwell._util.clock import later
from tickwell._util.states import FINAL, OPEN, PERIODIC

if TYPE_CHECKING:
    from tickwell._jobs.periodic import PeriodicTask

_LOOK_AGAIN_NS = 1_000_000


class Restartable(Protocol):
    def start_afresh(self) -> None: ...
    def resume(self, then: Callable[[], None], is_forking: Callable[[], bool]) -> None: ...


class ForkHandler:
    """The jobs that survive are held back until the call that forked has returned.

    By then every hook has run, and has dropped whatever data was the parent's. A child that only
    goes on to exec never gets that far.
    """

    def __init__(self, loop: BaseLoop, passes: Restartable) -> None:
        self._loop = loop
        self._passes = passes
        self._held_back: dict[PeriodicTask, None] = {}
        self._forker: tuple[FrameType, int] | None = None  # And the instruction that it is in.

    def reset(self) -> None:
        """Drop the parent's jobs and hooks."""
        loop = self._loop
        jobs = loop.jobs()
        periodic = cast("list[PeriodicTask]", [job for job in jobs if job._flags & PERIODIC])
        survivors = [job for job in periodic if job._survive_fork and not job.done()]
        kept = self._held_back = dict.fromkeys(survivors)
        running = loop.running_tasks()
        for run in [loop.runner, *loop.in_flight]:
            if isinstance(run, Runner) and run.held is not None and not run.held.done():
                running.append(run.held)  # As it ends, it leaves `jobs` before it is done.
        for run, job in loop.in_flight.copy().items():
            if job._config.scope is not None:
                job._config.scope.discard(run)
        for thread in list(running_on):
            if thread != threading.get_ident() or running_on[thread] is loop.runner:
                del running_on[thread]  # If a job forked, this thread is no longer in our pass.
        internal = loop.internal_tasks()
        self._passes.start_afresh()
        for survivor in survivors:
            survivor._forget_runs()
        for task in running + [task._job() for task in running] + internal + jobs:
            if task not in kept and not (task._flags & FINAL and task._job() in kept):
                task._disown()

    def resume(self, forker: FrameType | None) -> None:
        if self._held_back:
            self._forker = None if forker is None else (forker, forker.f_lasti)
            self._passes.resume(self._restart, self._is_forking)
        elif self._loop.state() != OPEN:
            self._loop.post(int)

    def holds_back(self, jobs: list[Task]) -> bool:
        """Whether any of `jobs` cannot run until the hooks have returned."""
        return self._is_forking() and not self._held_back.keys().isdisjoint(jobs)

    def _is_forking(self) -> bool:
        forker = self._forker
        return forker is not None and forker[0].f_lasti == forker[1]

    def _restart(self) -> None:
        for job in self._held_back:
            job._restart_after_fork()
        self._loop.post(self._keep_looking)

    def _keep_looking(self) -> None:
        self.release()
        if self._held_back:
            call_at(self._loop, later(self._loop.now(), _LOOK_AGAIN_NS), self._keep_looking)

    def release(self) -> None:
        """On the loop: let the survivors run, if the fork has returned."""
        if self._held_back and not self._is_forking():
            survivors, self._held_back, self._forker = self._held_back, {}, None
            for job in survivors:
                job._returned()
