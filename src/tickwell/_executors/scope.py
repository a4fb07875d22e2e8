"""The jobs of one library, connection or test, on somebody else's loop."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from tickwell._executors.base import BaseExecutor, Uncopyable
from tickwell._executors.group import ScheduledExecutorGroup
from tickwell._executors.job_options import placed
from tickwell._executors.methods import Scheduling
from tickwell._executors.scheduling import Executing, Submitting
from tickwell._executors.shared import ProcessWideExecutor, process_wide, shared
from tickwell._futures.owner import Owner, ScopeState
from tickwell._futures.promise import Promise, new_promise
from tickwell._futures.run import current_run
from tickwell._jobs.task import Task
from tickwell._jobs.timer import ScheduledFuture
from tickwell._loop.advice import unfinished_timers
from tickwell._loop.reporter import Observer
from tickwell._placement.external import HasLoops, RunOn, check_run_on
from tickwell._util.attributes import set_by_init
from tickwell._util.checks import check_callback, checked_name
from tickwell._util.clock import later, system_now
from tickwell._util.durations import SECOND, Clock, Duration, nonnegative_ns
from tickwell._util.errors import DeadlockError, quote
from tickwell._util.public import public
from tickwell._util.states import INTERNAL

# The open scopes that have used the process-wide loop, or what stood in for it.
_on_shared: weakref.WeakKeyDictionary[Scope, None] = weakref.WeakKeyDictionary()


class _NextOwner:
    """Finds a scope's `_job_owner`, and keeps it in the scope unless the parent is a group."""

    def __get__(self, scope: Scope | None, cls: object = None) -> Any:
        if scope is None:
            return self
        state, parent = scope._state, scope._parent
        if parent is None or isinstance(parent, ProcessWideExecutor):
            _on_shared[scope] = None
        base: Owner = (host := scope._host())._job_owner
        owner = placed(Owner(base.loop, base.placement, state), scope._run_on)
        if not isinstance(host, ScheduledExecutorGroup):
            scope._job_owner = owner
            if host is not scope._host():  # Virtual time has begun or ended meanwhile.
                vars(scope).pop("_job_owner", None)
        return owner


def forget_shared() -> None:
    """`shared()` is now another executor."""
    for scope in filter(None, (ref() for ref in _on_shared.keyrefs())):
        vars(scope).pop("_job_owner", None)


class _Emptied(Promise[None]):
    """Done when a closed scope has no runs left."""

    scope: Scope

    def _needs_this_thread(self) -> bool:
        return self.scope._cannot_wait()


@public()
class Scope(Submitting, Executing, Scheduling, Uncopyable):
    """A scheduler whose jobs run on `parent`, and are closed together.

    Args:
        name: Says whose jobs they are.
        parent: Any of tickwell's executors, or a group. By default it is the process-wide loop.
        run_on: Where its jobs run, unless they say otherwise. By default, as the parent's do.
        error_handler: Gets the `Run` of each of its failures, in place of the parent's handler.
        daemon: Exit neither waits for its runs nor mentions them.
    """

    _job_owner = _NextOwner()
    if TYPE_CHECKING:
        _state: ScopeState
        _parent: Any
    else:
        _state = set_by_init()
        _parent = set_by_init()

    def __init__(
        self,
        name: str,
        *,
        parent: BaseExecutor | ScheduledExecutorGroup | None = None,
        run_on: RunOn = None,
        error_handler: Observer | None = None,
        daemon: bool = False,
    ) -> None:
        if isinstance(name, HasLoops):
            raise TypeError("a scope's name comes first: write Scope('mine', parent=executor)")
        if not isinstance(parent, HasLoops | None):
            raise TypeError(
                "parent must be one of tickwell's executors, a group, or None for the process-wide "
                f"loop, not {quote(parent)}: to run jobs on any other executor, use run_on="
            )
        if run_on is not None:
            check_run_on(run_on)
        if error_handler is not None:
            check_callback(error_handler, "error_handler=fn")
        self._name = checked_name(name)
        self._parent = parent
        self._run_on = run_on
        self._state = ScopeState(error_handler, bool(daemon))
        vars(self).pop("_job_owner", None)

    def _host(self) -> Any:
        return shared() if self._parent is None else self._parent

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""
        return self._host().clock  # type: ignore[no-any-return]

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on the parent."""
        return self._host().new_promise()  # type: ignore[no-any-return]

    def jobs(self) -> list[ScheduledFuture[Any]]:
        """The futures of its unfinished timers and periodic jobs: waiting, running or paused."""
        return unfinished_timers(list(self._state.members))

    def close(self, timeout: Duration | None = 10) -> bool:
        """Refuse new jobs, cancel those that have not started, and wait for the runs.

        Returns whether none was left. On the parent's loop, or in one of its own jobs, it cannot
        wait, and lets them finish.
        """
        with self._closing(timeout) as emptied:
            try:
                ended = emptied is None or emptied._done_within(timeout)
            except DeadlockError:
                return False
        return self._conclude(ended)

    async def aclose(self, timeout: Duration | None = 10) -> bool:
        """As `close`, but it waits without blocking."""
        import asyncio

        if self._host()._loops()[0].inline:
            return self.close(timeout)
        with self._closing(timeout) as emptied:
            if emptied is not None and not self._in_own_job():
                seconds = None if timeout is None else nonnegative_ns(timeout, "timeout") / 1e9
                await asyncio.wait([asyncio.wrap_future(emptied)], timeout=seconds)
        if self._state.members:
            return not self._in_own_job() and self._give_up()
        return self._conclude(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        if "_state" not in vars(self):
            return object.__repr__(self)
        status = "closed" if self._state.closed else f"{len(self.jobs())} jobs"
        return f"<{type(self).__name__} {quote(self._name)}, {status}>"

    def _tasks(self) -> list[Task]:
        return [member for member in list(self._state.members) if isinstance(member, Task)]

    @contextmanager
    def _closing(self, timeout: Duration | None) -> Iterator[_Emptied | None]:
        """Cancel what has not started. Gives a future for the end of the runs, if any are left."""
        state = self._state
        if timeout is not None:
            nonnegative_ns(timeout, "timeout")
        state.closed = True
        for job in self._tasks():
            if not job._flags & INTERNAL:
                job._close()
            if (run := job._owner.loop.run_of.get(job)) is not None:
                run.reconsider()
        if not state.members:
            yield None
            return
        emptied: _Emptied = new_promise(_Emptied, self._host()._loops()[0].owner)
        emptied.scope, tell = self, partial(emptied.try_set_result, None)
        try:
            state.on_empty.append(tell)
            state.discard(None)  # The last run may have ended just now.
            yield emptied
        finally:
            state.on_empty.remove(tell)
            emptied.try_set_result(None)

    def _in_own_job(self) -> bool:
        run = current_run()
        return run is not None and run.future._owner.scope is self._state

    def _cannot_wait(self) -> bool:
        return self._in_own_job() or any(loop.in_loop() for loop in self._host()._loops())

    def _conclude(self, ended: bool) -> bool:
        if not ended:
            waited = self._host()._loops()[0].inline or not self._cannot_wait()
            return waited and self._give_up()
        _on_shared.pop(self, None)
        if current_run() is None:
            _end_idle_threads(self)
        return True

    def _give_up(self) -> bool:
        self._state.gave_up = True
        for job in self._tasks():
            loop: Any = job._owner.loop
            job._close()
            if (run := loop.run_of.get(job)) is not None:
                run.reconsider()
                loop.stop(job)
        return not self._state.members


def _end_idle_threads(closed: Scope) -> None:
    """So that a library's tests find no thread left once it has closed its scope."""
    if any(scope and not scope._state.closed for scope in (r() for r in _on_shared.keyrefs())):
        return
    deadline = later(system_now(), SECOND)
    for executor in list(process_wide.values()):
        if not executor.termination_future._needs_this_thread():
            executor._driver.end_idle_threads(executor._event_loop, closed, deadline)
