"""Several loops behind one executor."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from tickwell._codes import SUCCEEDED
from tickwell._errors import not_callable, whole_number
from tickwell._future import Future
from tickwell._lifecycle import Termination
from tickwell._managed import Stats
from tickwell._monitor import Observer
from tickwell._protocols import Clock
from tickwell._threaded import ScheduledExecutor
from tickwell._time import Duration
from tickwell._timer import ScheduledFuture

P = ParamSpec("P")
T = TypeVar("T")


def _dealt(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """The member's method, called on whichever member is next."""

    @wraps(method)
    def deal(self: "ScheduledExecutorGroup", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self.next(), *args, **kwargs)

    return deal


def _on_last_of(count: int, fn: Callable[[], object]) -> Callable[..., None]:
    """A callback that calls `fn` the `count`-th time that it is called, from whichever thread."""
    calls = itertools.count(1)

    def arrive(*_: object) -> None:
        if next(calls) == count:
            fn()

    return arrive


class ScheduledExecutorGroup(Executor):
    """Deals calls in turn to `size` ScheduledExecutors, each made with `options`."""

    def __init__(self, size: int, **options: Any) -> None:
        size = whole_number(size, "size", least=1)
        name = options.pop("name", None)
        self._members = tuple(
            ScheduledExecutor(name=f"{name}-{i}" if isinstance(name, str) else name, **options)
            for i in range(size)
        )
        self._max_workers = sum(member._max_workers for member in self)  # Dask reads this
        self._turns = itertools.count()
        self._termination = Termination(*(member._core for member in self))
        arrive = _on_last_of(size, partial(self._termination._settle, SUCCEEDED, None))
        for member in self:
            member.termination_future.add_done_callback(arrive)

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

    execute = _dealt(ScheduledExecutor.execute)
    submit = _dealt(ScheduledExecutor.submit)
    new_promise = _dealt(ScheduledExecutor.new_promise)
    schedule = _dealt(ScheduledExecutor.schedule)
    schedule_at_ns = _dealt(ScheduledExecutor.schedule_at_ns)
    schedule_at = _dealt(ScheduledExecutor.schedule_at)
    schedule_at_fixed_rate = _dealt(ScheduledExecutor.schedule_at_fixed_rate)
    schedule_with_fixed_delay = _dealt(ScheduledExecutor.schedule_with_fixed_delay)
    schedule_cron = _dealt(ScheduledExecutor.schedule_cron)

    def _will_serve(self) -> None:
        for member in self:
            member._will_serve()

    def start(self) -> None:
        """Start every member's thread now."""
        for member in self:
            member.start()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Shut every member down. On any member's thread it does not wait."""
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
        for member in self:
            member._leave_block(failed=exc_type is not None)
        self.shutdown(cancel_futures=exc_type is not None)

    @property
    def termination_future(self) -> Future[None]:
        """Done once every member has terminated."""
        return self._termination

    def is_shutting_down(self) -> bool:
        return all(member.is_shutting_down() for member in self)

    def is_shutdown(self) -> bool:
        return all(member.is_shutdown() for member in self)

    def is_terminated(self) -> bool:
        return self._termination.done()

    def await_termination(self, timeout: Duration | None = None) -> bool:
        return self._termination._wait(timeout)

    def add_shutdown_hook(self, fn: Callable[[], object]) -> None:
        """Call `fn()` once, on the loop of the last member to finish its jobs."""
        if not callable(fn):
            raise not_callable(fn, "add_shutdown_hook(fn)")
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

    def add_observer(self, fn: Observer) -> None:
        """Observe every member. `fn` may be called on several threads at once."""
        for member in self:
            member.add_observer(fn)

    def remove_observer(self, fn: Observer) -> None:
        for member in self:
            member.remove_observer(fn)
