"""One call of a scope's `close`.

at once             refuse new jobs, and cancel those that are not due
as the rest end     make the final runs
half the timeout    make them now, ahead of whatever still waits
the timeout         drop what has not started, ask coroutines to stop, and say so
a second more       wait for the stored jobs among those coroutines to be given back
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from tickwell._executors.job_options import awaits
from tickwell._executors.shared import end_idle_threads
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs.closing import (
    hold_final_runs,
    hurry_final_runs,
    is_accepted,
    periodic_last,
    tasks_of,
)
from tickwell._jobs.config import ScopeState
from tickwell._jobs.run import current_run
from tickwell._jobs.task import Task
from tickwell._jobs.timer import call_at
from tickwell._loop.event_loop import EventLoop
from tickwell._placement.run_on import HasLoops
from tickwell._util.clock import later
from tickwell._util.durations import SECOND, Duration, nonnegative_ns
from tickwell._util.errors import DeadlockError, log, quote, some_of
from tickwell._util.states import FINAL, INTERNAL, NEVER, TRIGGERED

_GIVE_BACK_NS = SECOND


class ScopeClose:
    def __init__(self, scope: ScopeState, host: HasLoops, timeout: Duration | None) -> None:
        self._scope = scope
        self._host = host
        self._timeout_ns = NEVER if timeout is None else nonnegative_ns(timeout, "timeout")
        self._half_ns = NEVER if self._timeout_ns == NEVER else self._timeout_ns // 2
        self._rest_ns = self._timeout_ns - self._timeout_ns // 2

    def wait(self) -> bool:
        self._begin()
        if self._needs_this_thread():
            return self._leave_it()
        ended = True  # The scope cannot say, since a call that is being refused is briefly in it.
        for loop in self._loops_to_wait_on():
            with self._emptied(loop) as emptied:
                try:
                    if not loop.wait(emptied, self._half_ns):
                        self._hurry()
                        loop.wait(emptied, self._rest_ns)
                except DeadlockError:
                    if not loop.inline:  # Its asyncio loop has stopped, on this thread.
                        return self._leave_it()
                ended = emptied.done()
        if not ended:
            if (host := self._give_up()) is not None:
                with self._emptied(host) as emptied, suppress(DeadlockError):
                    host.wait(emptied, _GIVE_BACK_NS)
            return False
        with closing(end_idle_threads()) as threads:
            for thread in threads:
                thread.join(0.01)
        return True

    async def wait_async(self) -> bool:
        import asyncio

        if any(loop.inline for loop in self._loops_to_wait_on()):
            return self.wait()  # Virtual time passes at once.
        self._begin()
        for loop in self._loops_to_wait_on():
            if self._in_own_job():
                return self._leave_it()
            with self._emptied(loop) as emptied:
                waiting = [asyncio.wrap_future(emptied)]
                try:
                    half = None if self._half_ns == NEVER else self._half_ns / 1e9
                    await asyncio.wait(waiting, timeout=half)
                finally:  # Our caller may have been cancelled.
                    self._hurry()
                if not emptied.done():
                    await asyncio.wait(waiting, timeout=self._rest_ns / 1e9)
                if not emptied.done():
                    if self._give_up() is not None:
                        await asyncio.wait(waiting, timeout=_GIVE_BACK_NS / 1e9)
                    return False
        with closing(end_idle_threads()) as threads:
            for _ in threads:
                await asyncio.sleep(0.001)
        return True

    def _begin(self) -> None:
        scope = self._scope
        scope.closed = True
        accepted, others = list[Task](), list[Task]()
        for job in tasks_of(scope):
            (accepted if is_accepted(job, job._config.loop.now()) else others).append(job)
        hold_final_runs(others, accepted)
        for job in periodic_last(others):
            if not job._flags & INTERNAL:
                job._close()
        for job in accepted + others:
            if job.done():
                job._refresh()  # A shutdown may have ended it before it entered the scope.
            job._reconsider()
        scope.check_empty()

    def _hurry(self) -> None:
        hurry_final_runs(tasks_of(self._scope))

    def _leave_it(self) -> bool:
        """We cannot wait, so a timer sees to the final runs."""
        finals = [task for task in tasks_of(self._scope) if task._flags & FINAL]
        if finals and self._half_ns != NEVER:
            loop = finals[0]._config.loop
            alarm = call_at(loop, later(loop.now(), self._half_ns), self._hurry)
            self._scope.on_empty.append(alarm._withdraw)
            self._scope.check_empty()
        return False

    def _give_up(self) -> EventLoop | None:
        """Returns the loop of a stored job's coroutine, if it has cancelled one.

        A final run that is still waiting for its turn keeps it.
        """
        scope = self._scope
        scope.gave_up = True
        tasks = tasks_of(scope)
        dropped = [job._name for job in tasks if not job._flags & INTERNAL and job._close()]
        if dropped:
            log.warning(
                "scope %s ran out of time as it closed, and dropped %d job(s) that had not "
                "started: %s",
                quote(scope.name),
                len(dropped),
                some_of(dropped),
            )
        tasks = tasks_of(scope)
        if self._timeout_ns and (names := [job._name for job in tasks if job._name]):
            log.warning(  # The end of a `with` block has nobody to return False to.
                "scope %s has stopped waiting for %s: coroutines are cancelled, functions go on%s",
                quote(scope.name),
                some_of(names),
                "".join(f", and {title} holds the loop" for title in self._others_on_loop(tasks)),
            )
        stored = [job for job in tasks if job._flags & TRIGGERED and awaits(job._config)]
        for job in tasks:
            job._reconsider()
            if job in job._config.loop.run_of:
                job._config.loop.post(job._stop)
        return next(iter(self._loops_of(stored)), None)

    def _others_on_loop(self, tasks: list[Task]) -> list[str]:
        jobs = filter(None, (loop.runner.calling() for loop in self._loops_of(tasks)))
        return [job._title() for job in jobs if job._config.scope is not self._scope]

    def _in_own_job(self) -> bool:
        run = current_run()
        job = None if run is None else run.future
        return isinstance(job, Task) and job._config.scope is self._scope

    def _needs_this_thread(self) -> bool:
        if self._scope.is_empty():
            return False
        tasks = tasks_of(self._scope)
        return self._in_own_job() or any(
            (loop.in_loop() and (loop.passing or not loop.inline))
            or loop.exit.fork.holds_back(tasks)
            for loop in {*self._host._loops(), *self._loops_of(tasks)}
        )

    def _loops_to_wait_on(self) -> list[EventLoop]:
        """One in virtual time and one in real time, where it has runs left in each."""
        if self._scope.is_empty():
            return []
        loops = {loop.inline: loop for loop in self._loops_of(tasks_of(self._scope))}
        virtual_first = [loops[inline] for inline in sorted(loops, reverse=True)]
        return virtual_first or [self._host._first_loop()]

    def _loops_of(self, tasks: list[Task]) -> set[EventLoop]:
        return {loop for job in tasks if isinstance(loop := job._config.loop, EventLoop)}

    @contextmanager
    def _emptied(self, loop: EventLoop) -> Iterator[Promise[None]]:
        """A future that is done once no run is left."""
        emptied: Promise[None] = new_promise(Promise, loop)
        scope, tell = self._scope, partial(emptied.try_set_result, None)
        try:
            scope.on_empty.append(tell)
            scope.check_empty()  # The last run may have ended just now.
            yield emptied
        finally:
            scope.on_empty.remove(tell)
            tell()
