"""The jobs of one library, connection or test, on somebody else's loop."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

from tickwell._executors.base import BaseExecutor
from tickwell._executors.event_executor import Executing
from tickwell._executors.job_options import configure
from tickwell._executors.scheduled_event_executor import Scheduling
from tickwell._executors.scope_close import ScopeClose
from tickwell._executors.shared import shared
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs.config import Around, CallInside, JobConfig, ScopeState, new_config
from tickwell._jobs.run import Observer
from tickwell._jobs.timer import ScheduledFuture, unfinished_timers
from tickwell._placement.run_on import (
    HasLoops,
    RunOn,
    check_run_on,
    is_in_another_process,
    refuse_around,
)
from tickwell._util.attributes import set_by_init
from tickwell._util.checks import check_callback, checked_flag, checked_name
from tickwell._util.durations import Clock, Duration
from tickwell._util.errors import quote
from tickwell._util.public import public, refuse_copy

# The scopes that remember what `shared()` returned.
_following: WeakValueDictionary[ScopeState, Scope] = WeakValueDictionary()


class _NextConfig:
    """Finds a scope's `_job_config`, and keeps it in the scope unless the parent is a group."""

    def __get__(self, scope: Scope | None, cls: object = None) -> Any:
        if scope is None:
            return self
        host = scope._host()
        base = host._job_config
        if not isinstance(host, BaseExecutor):
            configs = scope._member_configs
            return configs.get(base) or configs.setdefault(base, scope._adopt(base))
        config = vars(scope)["_job_config"] = scope._adopt(base)
        if scope._parent is None:
            _following[scope._state] = scope
        if host is not scope._host():  # Virtual time has begun or ended meanwhile.
            scope._forget_host()
        return config


def forget_shared() -> None:
    """`shared()` is now another executor."""
    for ref in _following.valuerefs():
        if (scope := ref()) is not None:
            scope._forget_host()


@public()
class Scope(Executing, Scheduling):
    """A scheduler whose jobs run on `parent`, and are closed together.

    Args:
        name: Says whose jobs they are, in the log too.
        parent: Any of tickwell's executors, or a group. By default it is the process-wide loop.
        run_on: Where its jobs run, unless they say otherwise. By default, as the parent's do.
        error_handler: Gets the `Run` of each of its failures, in place of the parent's handler.
        around: Gives a context manager, which is entered around each try of each of its jobs.
        daemon: Exit neither waits for its runs nor mentions them.
    """

    __reduce_ex__ = refuse_copy
    _job_config = _NextConfig()
    _state: ScopeState = set_by_init()
    _parent: HasLoops | None = set_by_init()
    _stand_in: BaseExecutor | None = None  # Inside `virtual_time(only=...)`.

    def __init__(
        self,
        name: str,
        *,
        parent: HasLoops | None = None,
        run_on: RunOn = None,
        error_handler: Observer | None = None,
        around: Around | None = None,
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
        target = parent if run_on is None else check_run_on(run_on)
        if error_handler is not None:
            check_callback(error_handler, "error_handler=fn")
        call_inside = None if around is None else _calls_inside(around, target)
        self._parent = parent
        self._run_on = run_on
        daemon = checked_flag(daemon, "daemon")
        self._state = ScopeState(checked_name(name), error_handler, call_inside, daemon)
        self._member_configs: dict[JobConfig, JobConfig] = {}
        self._forget_host()

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""
        return self._host()._first_loop().clock

    def new_promise(self) -> Promise[Any]:
        """A future that you complete, whose listeners run on the parent."""
        return new_promise(Promise, self._host()._first_loop())

    def jobs(self) -> list[ScheduledFuture[Any]]:
        """The futures of its unfinished timers and periodic jobs: waiting, running or paused."""
        return unfinished_timers(self._state.members())

    def add_observer(self, fn: Observer) -> None:
        """Call `fn(run)` on the parent's loop after every run of this scope's jobs."""
        check_callback(fn, "add_observer(fn)")
        self._state.observers.append(fn)

    def remove_observer(self, fn: Observer) -> None:
        """Undo one `add_observer(fn)`."""
        with suppress(ValueError):
            self._state.observers.remove(fn)

    def close(self, timeout: Duration | None = 10) -> bool:
        """Refuse new jobs, cancel those that are not yet due, and wait for the rest to run.

        Final runs come last. Returns whether nothing was left. On the parent's loop, or in one of
        its own jobs, it cannot wait, and lets them finish.
        """
        return ScopeClose(self._state, self._host(), timeout).wait()

    async def aclose(self, timeout: Duration | None = 10) -> bool:
        """As `close`, but it waits without blocking."""
        return await ScopeClose(self._state, self._host(), timeout).wait_async()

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
        return f"<{type(self).__name__} {quote(self._state.name)}, {status}>"

    def _host(self) -> HasLoops:
        if self._stand_in is not None:
            return self._stand_in
        return shared() if self._parent is None else self._parent

    def _forget_host(self) -> None:
        vars(self).pop("_job_config", None)

    def _adopt(self, base: JobConfig) -> JobConfig:
        """The config of this scope's jobs on one loop."""
        placement = None if base.placement is None else base.placement.for_scope(self._state)
        return configure(new_config(base.loop, placement, self._state), self._run_on, None, None)


def _calls_inside(around: Around, target: object) -> CallInside:
    from tickwell._jobs.around import call_inside, check_around

    check_around(around)
    if is_in_another_process(target):
        refuse_around()
    return partial(call_inside, around)
