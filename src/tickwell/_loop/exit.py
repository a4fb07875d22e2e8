"""What interpreter exit and fork do to one loop."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from tickwell._futures.run import running_on
from tickwell._jobs.task import Task, release
from tickwell._loop.advice import running_tasks, warn_never_ran
from tickwell._loop.driver import LoopOptions
from tickwell._loop.shutdown import some_of
from tickwell._util import process
from tickwell._util.durations import now_ns
from tickwell._util.errors import log
from tickwell._util.states import DAEMON, OPEN, PERIODIC, TIMER

if TYPE_CHECKING:
    from tickwell._loop.event_loop import EventLoop

_LOOK_AGAIN_NS = 20_000_000


class ExitHandler:
    """Its loop keeps it alive."""

    def __init__(self, loop: EventLoop, options: LoopOptions) -> None:
        self.wave = options.exit_wave
        self.abandoned: set[Task] = set()  # Their own executors have given up on these.
        self.held_back: dict[Any, None] = {}  # Inherited jobs, until the fork hooks have returned.
        self.loop = loop
        self._timeout_ns = options.exit_timeout_ns
        self._quiet = options.quiet
        self._began = 0
        process.register(self)

    def terminated(self) -> bool:
        return self.loop.shutdown.termination.done()

    def ignores(self, task: Task | None) -> bool:
        """Whether exit has begun, and does not wait for `task`."""
        if task is None or not self.loop.exiting:
            return False
        return bool(task._flags & DAEMON) or task in self.abandoned

    def begin_exit(self) -> None:
        loop = self.loop
        self._began = now_ns()
        loop.exiting = True
        for job in filter(self.ignores, loop.jobs()):
            job._withdraw()
        for run, job in loop.in_flight.copy().items():
            if self.ignores(job):
                loop.remove_run(run)
        if not self._quiet:
            warn_never_ran(loop, "the program's exit")
        loop.shutdown.request(False, loop.now())

    def finish_exit(self) -> None:
        loop = self.loop
        if self._timeout_ns is not None and self._wait(self._began + self._timeout_ns):
            return
        if self._timeout_ns is None:
            why = "its loop is no longer running"
        else:
            why = f"exit_timeout={self._timeout_ns / 1e9:g} ran out"
        names, hooks = self._unfinished(), loop.shutdown.unfinished_hooks()
        if (names or hooks) and not (self._quiet and self._timeout_ns is None):
            log.warning(
                "exiting without %d job(s) and %d shutdown hook(s) of an executor, as %s: %s",
                len(names),
                len(hooks),
                why,
                some_of(names + hooks),
            )
        for run in list(loop.in_flight):
            run.abandon()
        loop.shutdown.request(True)

    def _wait(self, deadline: int) -> bool:
        """For termination, unless all that holds it up is a daemon's run on the loop itself."""
        loop = self.loop
        while not loop.shutdown.termination._block(
            max(min(deadline - now_ns(), _LOOK_AGAIN_NS), 0)
        ):
            stuck = self.ignores(loop.runner.calling())
            if stuck and not (self._unfinished() or loop.shutdown.has_hooks()):
                return True
            if now_ns() >= deadline:
                return False
        return True

    def _unfinished(self) -> list[str]:
        loop = self.loop
        extra_runs = [task for task in loop.internal_tasks() if not task._flags & TIMER]
        tasks = [task for task in loop.jobs() + extra_runs if not task.done()] + running_tasks(loop)
        jobs = {task._job(): task._name for task in tasks if not self.ignores(task)}
        return list(jobs.values())

    def after_fork(self) -> None:
        """In the child: drop the parent's jobs and hooks, and hold back the jobs that survive."""
        loop = self.loop
        jobs: list[Any] = loop.jobs()
        kept = self.held_back = dict.fromkeys(
            job for job in jobs if job._flags & PERIODIC and job._survive_fork and not job.done()
        )
        running: list[Any] = running_tasks(loop)
        placement = loop.owner.placement
        for runner in [loop.runner, *([] if placement is None else placement.runners())]:
            if runner.held is not None and not runner.held.done():
                running.append(runner.held)  # As it ends, it leaves `jobs` before it is done.
        for run, job in loop.in_flight.copy().items():
            if job._owner.scope is not None:
                job._owner.scope.members.pop(run, None)
        loop.start_afresh()
        for task in running + [task._job() for task in running] + loop.internal_tasks() + jobs:
            if task in kept:
                task._forget_runs()
            elif not (getattr(task, "final", False) and task._job() in kept):
                task._disown()
        for thread in list(running_on):
            if thread != threading.get_ident() or running_on[thread] is loop.runner:
                del running_on[thread]  # If a job forked, this thread is no longer in our pass.
        loop.shutdown.reset()
        if placement is not None:
            placement.after_fork()
        loop.driver.after_fork(loop)

    def after_fork_hooks(self) -> None:
        """Every loop has been reset by now, which matters since one's job may run on another."""
        loop, survivors, self.held_back = self.loop, self.held_back, {}
        for job in survivors:
            release(job)
        if survivors and not loop.started:
            loop.driver.wake(loop)
        if loop.state() != OPEN:
            loop.post(int)
