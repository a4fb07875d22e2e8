"""The jobs of one library, connection or test, on somebody else's loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from tickwell._executors.base import BaseExecutor, Uncopyable
from tickwell._executors.group import ScheduledExecutorGroup
from tickwell._executors.job_options import placed
from tickwell._executors.methods import Scheduling
from tickwell._executors.scheduling import Executing, Submitting
from tickwell._executors.shared import ProcessWideExecutor, end_idle_threads, shared
from tickwell._futures.owner import Owner, ScopeState
from tickwell._futures.promise import Promise, new_promise
from tickwell._futures.run import current_run
from tickwell._jobs.task import Task
from tickwell._jobs.timer import ScheduledFuture
from tickwell._loop.advice import unfinished_timers
from tickwell._loop.event_loop import EventLoop
from tickwell._loop.reporter import Observer
from tickwell._loop.shutdown import periodic_last, some_of
from tickwell._placement.external import HasLoops, RunOn, check_run_on
from tickwell._util.attributes import set_by_init
from tickwell._util.checks import check_callback, checked_name
from tickwell._util.durations import Clock, Duration, nonnegative_ns
from tickwell._util.errors import DeadlockError, log, quote
from tickwell._util.public import public
from tickwell._util.states import INTERNAL

_Scopes = WeakValueDictionary[ScopeState, "Scope"]

_following: _Scopes = WeakValueDictionary()  # Those that remember what `shared()` returned.
_using_threads: _Scopes = WeakValueDictionary()  # The open ones that use a process-wide executor.


class _NextOwner:
    """Finds a scope's `_job_owner`, and keeps it in the scope unless the parent is a group."""

    def __get__(self, scope: Scope | None, cls: object = None) -> Any:
        if scope is None:
            return self
        host = scope._host()
        if isinstance(host, ScheduledExecutorGroup):
            base, owners = host._job_owner, scope._member_owners
            return owners.get(base) or owners.setdefault(base, scope._adopt(host, base))
        owner = scope._job_owner = scope._adopt(host, host._job_owner)
        if scope._parent is None:
            _following[scope._state] = scope
            if host is not shared():  # Virtual time has begun or ended meanwhile.
                vars(scope).pop("_job_owner", None)
        return owner


def forget_shared() -> None:
    """`shared()` is now another executor."""
    for ref in _following.valuerefs():
        if (scope := ref()) is not None:
            vars(scope).pop("_job_owner", None)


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
        if isinstance(parent, Scope):
            raise TypeError("scopes do not nest: give both the same parent, and close each")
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
        self._member_owners: dict[Owner, Owner] = {}
        vars(self).pop("_job_owner", None)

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
        if not self._begin_closing(timeout):
            return False
        ended = True  # `members` cannot say, since a call that is being refused is briefly in it.
        for loop in self._loops_to_wait_on():
            with self._emptied(loop) as emptied:
                try:
                    emptied._done_within(timeout)
                except DeadlockError:
                    if not loop.inline:  # Its asyncio loop has stopped, on this thread.
                        return False
                ended = emptied.done()
        if not ended:
            return self._give_up(timeout)
        if not _using_threads:
            with closing(end_idle_threads()) as threads:
                for thread in threads:
                    thread.join(0.01)
        return True

    async def aclose(self, timeout: Duration | None = 10) -> bool:
        """As `close`, but it waits without blocking."""
        import asyncio

        if any(loop.inline for loop in self._loops_to_wait_on()):
            return self.close(timeout)  # Virtual time passes at once.
        self._begin_closing(timeout)
        for loop in self._loops_to_wait_on():
            if self._in_own_job():
                return False
            with self._emptied(loop) as emptied:
                seconds = None if timeout is None else nonnegative_ns(timeout, "timeout") / 1e9
                await asyncio.wait([asyncio.wrap_future(emptied)], timeout=seconds)
                if not emptied.done():
                    return self._give_up(timeout)
        if not _using_threads:
            with closing(end_idle_threads()) as threads:
                for _ in threads:
                    await asyncio.sleep(0.001)
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        if "_state" not in vars(self):
            return object.__repr__(self)
        status = "closed" if self._state.closed else f"{len(self.jobs())} jobs"
        return f"<{type(self).__name__} {quote(self._name)}, {status}>"

    def _host(self) -> Any:
        return shared() if self._parent is None else self._parent

    def _adopt(self, host: object, base: Owner) -> Owner:
        """The owner of this scope's jobs on one loop."""
        state = self._state
        process_wide = any(isinstance(used, ProcessWideExecutor) for used in (host, self._run_on))
        if process_wide and not base.loop.inline:
            _using_threads[state] = self
            if state.closed:
                _using_threads.pop(state, None)
        return placed(Owner(base.loop, base.placement, state), self._run_on)

    def _tasks(self) -> list[Any]:
        return [member for member in list(self._state.members) if isinstance(member, Task)]

    def _begin_closing(self, timeout: Duration | None) -> bool:
        """Cancel what has not started. Returns False if runs are left that need this thread."""
        state = self._state
        if timeout is not None:
            nonnegative_ns(timeout, "timeout")
        state.closed = True
        _using_threads.pop(state, None)
        for job in periodic_last(self._tasks()):
            if job.done():
                job._refresh()  # A shutdown may have ended it before it entered the scope.
            elif not job._flags & INTERNAL:
                job._close()
            if (run := job._owner.loop.run_of.get(job)) is not None:
                run.reconsider()
        return not (state.members and self._needs_this_thread())

    def _in_own_job(self) -> bool:
        run = current_run()
        return run is not None and run.future._owner.scope is self._state

    def _needs_this_thread(self) -> bool:
        tasks = self._tasks()
        loops = {*self._host()._loops(), *(job._owner.loop for job in tasks)}
        return self._in_own_job() or any(
            (loop.in_loop() and (loop.passing or not loop.inline))
            or not loop.exit.held_back.keys().isdisjoint(tasks)
            for loop in loops
        )

    def _loops_to_wait_on(self) -> list[EventLoop]:
        """One in virtual time and one in real time, where it has runs left in each."""
        if not self._state.members:
            return []
        loops = {job._owner.loop.inline: job._owner.loop for job in self._tasks()}
        virtual_first = [loops[inline] for inline in sorted(loops, reverse=True)]
        return virtual_first or self._host()._loops()[:1]

    @contextmanager
    def _emptied(self, loop: EventLoop) -> Iterator[Promise[None]]:
        """A future that is done once no run is left. It is waited for in `loop`'s own way."""
        emptied: Promise[None] = new_promise(Promise, loop.owner)
        state, tell = self._state, partial(emptied.try_set_result, None)
        try:
            state.on_empty.append(tell)
            state.discard(None)  # The last run may have ended just now.
            yield emptied
        finally:
            state.on_empty.remove(tell)
            tell()

    def _give_up(self, timeout: Duration | None) -> bool:
        """Ask the runs to stop. A final run that is still waiting for its turn keeps it."""
        self._state.gave_up = True
        tasks = self._tasks()
        if timeout and (names := [job._name for job in tasks if job._name]):
            log.warning(  # The end of a `with` block has nobody to return False to.
                "scope %s has stopped waiting for %s: coroutines are cancelled, functions go on",
                quote(self._name),
                some_of(names),
            )
        for job in tasks:
            loop = job._owner.loop
            if (run := loop.run_of.get(job)) is not None:
                run.reconsider()
                loop.stop(job)
        return False
