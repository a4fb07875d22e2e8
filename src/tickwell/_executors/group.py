"""Several loops behind one executor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from typing import Any

from tickwell._executors.base import Stats
from tickwell._executors.event_executor import Executing
from tickwell._executors.scheduled_event_executor import Scheduling
from tickwell._executors.threaded import ScheduledExecutor
from tickwell._futures.future import Future
from tickwell._futures.promise import Promise
from tickwell._jobs.config import JobConfig
from tickwell._jobs.run import Observer
from tickwell._jobs.timer import ScheduledFuture
from tickwell._loop.event_loop import EventLoop
from tickwell._loop.termination import Termination
from tickwell._placement.run_on import HasLoops
from tickwell._util.attributes import set_by_init
from tickwell._util.checks import check_callback, checked_flag, whole_number
from tickwell._util.durations import Clock, Duration
from tickwell._util.public import public, refuse_copy

_MOST_MEMBERS = 4096


def _on_last_of(count: int, fn: Callable[[], object]) -> Callable[..., object]:
    """A callback that calls `fn` the `count`-th time that it is called, from whichever thread."""
    calls = itertools.count(1)

    def arrive(*_: object) -> object:
        return fn() if next(calls) == count else None

    return arrive


@public()
class ScheduledExecutorGroup(Executing, Scheduling, HasLoops, Executor):
    """Deals calls in turn to `size` ScheduledExecutors, each made with `options`."""

    __reduce_ex__ = refuse_copy
    _members: tuple[ScheduledExecutor, ...] = set_by_init()
    _termination: Termination = set_by_init()

    def __init__(self, size: int, **options: Any) -> None:
        size = whole_number(size, "size", least=1)
        if size > _MOST_MEMBERS:
            raise ValueError(
                f"size can be {_MOST_MEMBERS} at most, since each member has a thread: give a few, "
                "such as 4"
            )
        name = options.pop("name", None)
        self._members = tuple(
            ScheduledExecutor(name=f"{name}-{i}" if isinstance(name, str) else name, **options)
            for i in range(size)
        )
        self._max_workers = sum(member._max_workers for member in self)  # Dask reads this.
        self._turns = itertools.count()
        self._termination = Termination.of(*self._loops())
        self._run_on = self._members[0]._run_on
        arrive = _on_last_of(size, self._termination._terminate)
        for member in self:
            member._loop.exit.warns_for = []
            member.termination_future.add_done_callback(arrive)
        self._members[0]._loop.exit.warns_for = list(self._termination.loops)

    def next(self) -> ScheduledExecutor:
        """The member whose turn it is."""
        return self._members[next(self._turns) % len(self)]

    def for_key(self, key: Hashable) -> ScheduledExecutor:
        """The member for `key`: always the same one, so one key's jobs keep their order."""
        return self._members[hash(key) % len(self)]

    def __iter__(self) -> Iterator[ScheduledExecutor]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def clock(self) -> Clock:
        """The clock that deadlines are on."""
        return self._members[0].clock

    def new_promise(self) -> Promise[Any]:
        """A future that you complete. It takes no turn: its listeners run on the first member."""
        return self._members[0].new_promise()

    @property
    def _job_config(self) -> JobConfig:
        return self.next()._job_config

    def _loops(self) -> list[EventLoop]:
        return [member._event_loop for member in self]

    def _first_loop(self) -> EventLoop:
        return self._members[0]._loop

    def start(self) -> None:
        """Start every member's thread now."""
        for member in self:
            member.start()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Shut every member down. On any member's thread it does not wait."""
        wait = checked_flag(wait, "wait")
        for member in self:
            member.shutdown(wait=False, cancel_futures=cancel_futures)
        if wait and not self._termination._needs_this_thread():
            for member in self:
                member.shutdown()

    def shutdown_gracefully(
        self, quiet_period: Duration = 0, timeout: Duration = 15
    ) -> Future[None]:
        """Shut every member down gracefully. Does not block."""
        for member in self:
            member.shutdown_gracefully(quiet_period, timeout)
        return self._termination

    def __exit__(self, exc_type: object, *_: object) -> None:
        for member in self if exc_type is None else ():
            member._warn_never_ran()
        self.shutdown(cancel_futures=exc_type is not None)

    @property
    def termination_future(self) -> Future[None]:
        """Done once every member has terminated."""
        return self._termination

    def is_shutting_down(self) -> bool:
        """Whether any kind of shutdown has been asked of every member."""
        return all(member.is_shutting_down() for member in self)

    def is_shutdown(self) -> bool:
        """Whether every member refuses new work."""
        return all(member.is_shutdown() for member in self)

    def is_terminated(self) -> bool:
        """Whether every member has terminated."""
        return self._termination.done()

    def await_termination(self, timeout: Duration | None = None) -> bool:
        """Wait for termination. Returns False if time ran out."""
        return self._termination._done_within(timeout)

    def add_shutdown_hook(self, fn: Callable[[], object]) -> None:
        """Call `fn()` once, on the loop of the last member to finish its jobs."""
        check_callback(fn, "add_shutdown_hook(fn)")
        arrive = _on_last_of(len(self), fn)
        for member in self:
            member.add_shutdown_hook(arrive)

    def stats(self) -> Stats:
        """The members' counts, summed."""
        return Stats(*map(sum, zip(*(member.stats() for member in self), strict=True)))

    def timers(self) -> list[ScheduledFuture[Any]]:
        """Every member's waiting timers, in deadline order."""
        timers = [timer for member in self for timer in member.timers()]
        return sorted(timers, key=lambda timer: timer.deadline_ns)

    def jobs(self) -> list[ScheduledFuture[Any]]:
        """Every member's unfinished timers and periodic jobs."""
        return [job for member in self for job in member.jobs()]

    def add_observer(self, fn: Observer) -> None:
        """Observe every member. `fn` may be called on several threads at once."""
        for member in self:
            member.add_observer(fn)

    def remove_observer(self, fn: Observer) -> None:
        """Undo one `add_observer(fn)`."""
        for member in self:
            member.remove_observer(fn)
