"""What interpreter exit does to one loop."""

from __future__ import annotations

from types import FrameType

from tickwell._futures.waiting import block
from tickwell._jobs.closing import hold_final_runs, is_accepted
from tickwell._jobs.job_loop import RunInFlight
from tickwell._loop.base_loop import BaseLoop
from tickwell._loop.driver import LoopOptions
from tickwell._loop.fork import ForkHandler
from tickwell._loop.runner import Runner
from tickwell._loop.shutdown import Shutdown
from tickwell._util import process
from tickwell._util.durations import SECOND, now_ns
from tickwell._util.errors import log, some_of
from tickwell._util.states import DAEMON, TIMER

_LOOK_AGAIN_NS = 20_000_000
_WORKERS_TIMEOUT_NS = 10 * SECOND  # For a loop that is not ours, and has runs on `blocking()`.


class ExitHandler(process.Handler):
    """Its loop keeps it alive."""

    def __init__(
        self, loop: BaseLoop, shutdown: Shutdown, fork: ForkHandler, options: LoopOptions
    ) -> None:
        self.wave = options.exit_wave
        self.fork = fork
        self.loop = loop
        self.warns_for = [loop]  # A group has one warning.
        self._shutdown = shutdown
        self._timeout_ns = options.exit_timeout_ns
        self._quiet = options.quiet
        self._began = 0
        self._hurried = False
        process.register(self)

    def terminated(self) -> bool:
        return self._shutdown.termination.done()

    def after_fork(self) -> None:
        self.fork.reset()

    def resume_after_fork(self, forker: FrameType | None) -> None:
        self.fork.resume(forker)

    def announce_exit(self) -> None:
        if not self._quiet:
            from tickwell._loop import advice  # Its executor has loaded this.

            advice.warn_never_ran(self.loop, "the program's exit", self._timeout_ns is not None)
            advice.warn_exit_cancels(self.warns_for)

    def begin_exit(self) -> None:
        loop = self.loop
        self._began = now_ns()
        loop.exiting = True
        for job in loop.jobs():
            if job._flags & DAEMON:
                job._withdraw()
        self._forget_daemons()
        now = loop.now()
        hold_final_runs(
            loop.internal_tasks(), [job for job in loop.jobs() if is_accepted(job, now)]
        )
        self._shutdown.request(False, now)

    def finish_exit(self) -> bool:
        self._forget_daemons()
        if self.terminated() or self._only_a_daemon_is_left():
            return True
        waited = now_ns() - self._began
        if self._timeout_ns is None:
            if self._has_runs_on_workers() and waited < _WORKERS_TIMEOUT_NS:
                return False
            self._abandon("its loop is no longer running")
            return True
        if waited >= self._timeout_ns:
            self._abandon(f"exit_timeout={self._timeout_ns / 1e9:g} ran out")
            return True
        if waited >= self._timeout_ns // 2 and not self._hurried:
            self._hurried = True
            self._shutdown.hurry_final_runs()
        return False

    def pause(self) -> None:
        block(self._shutdown.termination, _LOOK_AGAIN_NS)

    def _abandon(self, why: str) -> None:
        names, hooks = self._unfinished(), self._shutdown.unfinished_hooks()
        if (names or hooks) and not (self._quiet and self._timeout_ns is None):
            log.warning(
                "exiting without %d job(s) and %d shutdown hook(s) of an executor, as %s: %s",
                len(names),
                len(hooks),
                why,
                some_of(names + hooks),
            )
        for run in list(self.loop.in_flight):
            run.abandon()
        self._shutdown.request(True)

    def _only_a_daemon_is_left(self) -> bool:
        """Whether all that holds up termination is a daemon's run on the loop itself."""
        task = self.loop.runner.calling()
        stuck = task is not None and task._flags & DAEMON != 0
        return stuck and not (self._unfinished() or self._shutdown.has_hooks())

    def _has_runs_on_workers(self) -> bool:
        loop = self.loop
        return bool(loop.waiting) or any(isinstance(run, Runner) for run in list(loop.in_flight))

    def _forget_daemons(self) -> None:
        for run, job in self.loop.in_flight.copy().items():
            if job._flags & DAEMON:
                self.loop.remove_run(run)
        for job in list(self.loop.next_try):
            if job._flags & DAEMON and self.loop.next_try.pop(job, None) is not None:
                self.loop.request_pass()

    def _unfinished(self) -> list[str]:
        loop = self.loop
        extra_runs = [task for task in loop.internal_tasks() if not task._flags & TIMER]
        tasks = [task for task in loop.jobs() + extra_runs if not task.done()]
        # A bare entry is no run, but a stored job's last write, for which exit waits later.
        writing = {job for run, job in loop.in_flight.copy().items() if type(run) is RunInFlight}
        tasks += [task for task in loop.running_tasks() if task not in writing]
        return list(
            {task._job(): task._name for task in tasks if not task._flags & DAEMON}.values()
        )
