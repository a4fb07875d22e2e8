"""A time limit on any future."""

from __future__ import annotations

import concurrent.futures
from typing import Any

from tickwell._executors.scheduled_event_executor import Scheduling
from tickwell._futures.callbacks import Callback
from tickwell._futures.state import FutureState
from tickwell._helpers.common import check_executor, mirror
from tickwell._jobs.closing import is_accepted
from tickwell._jobs.task import HelperCall, Task
from tickwell._util import clock, native
from tickwell._util.errors import quote, wait_for_memory
from tickwell._util.states import RUNNING, SUCCEEDED

_USAGE = "with_timeout(executor, future, delay)"


class TimeLimit(HelperCall):
    """It is its timer's job, and the one callback of its source, its timer and its promise."""

    __slots__ = (
        *("_source", "_promise", "_timer", "_delay", "_expired"),
        *("_on_source", "_on_promise", "_on_timer"),
    )

    def start(self, executor: Any, source: Any, promise: Any, delay: Any) -> None:
        self._source = source
        self._promise = promise
        self._delay = delay
        self._expired = False
        self._timer: Any = None  # A close may call `hurry` before `schedule` has returned.
        self._on_source: Callback | None = None  # These stay None on another library's future.
        self._on_promise: Callback | None = None
        self._on_timer: Callback | None = None
        self._timer = executor.schedule(delay, self, name="with_timeout", run_on="loop")
        self._on_promise = _when_done(self._promise, self)
        self._on_timer = _when_done(self._timer, self)
        self._on_source = _when_done(self._source, self)
        if _is_done(self._promise):
            self._leave_source()

    def __call__(self, ended: Any = None) -> None:
        try:
            if ended is None:
                self._expire()
            else:
                self._follow(ended)
        except MemoryError as error:
            wait_for_memory()
            self._promise.try_set_exception(error)

    def disown(self) -> None:
        if isinstance(self._promise, FutureState):
            self._promise._disown()

    def hurry(self) -> bool:
        """To cancel our timer would cancel the source, so we outlast a close if that does."""
        source, timer = self._source, self._timer
        if not (isinstance(source, Task) and isinstance(timer, Task)) or source.done():
            return False
        same_scope = source._config.scope is timer._config.scope
        return same_scope and is_accepted(source, source._config.loop.now())

    def _follow(self, ended: Any) -> None:
        if ended is self._source:
            if self._on_timer is not None and self._on_promise is not None:
                self._on_timer.take()  # Neither has anything left to do.
                self._on_promise.take()
            self._timer.cancel()
            if isinstance(ended, FutureState) and native.load(ended) == SUCCEEDED:
                self._promise.try_set_result(native.outcome(ended))
            elif not (self._expired and ended.cancelled()):
                mirror(ended, self._promise)
        elif ended is self._timer:
            if not _is_done(self._source):  # Shutdown took the timer, or it failed.
                mirror(ended, self._promise)
        elif not _is_done(self._source):
            self._leave_source()
            if ended.cancelled():
                self._timer.cancel()
                self._source.cancel()

    def _expire(self) -> None:
        if not self._source.done():
            self._expired = True
            try:
                self._source.cancel()  # First, so that whoever sees the timeout finds it cancelled.
            finally:
                seconds = clock.to_ns(self._delay, "delay") / 1e9
                self._promise.try_set_exception(TimeoutError(f"timed out after {seconds:g} s"))

    def _leave_source(self) -> None:
        if self._on_source is not None:
            self._source._unwatch(self._on_source)


def _when_done(future: Any, fn: Any) -> Callback | None:
    if isinstance(future, FutureState):
        ours = future
        return ours._when_done(fn)
    future.add_done_callback(fn)
    return None


def _is_done(future: Any) -> bool:
    return native.load(future) < RUNNING if isinstance(future, FutureState) else bool(future.done())


def limit(executor: Any, future: Any, delay: Any) -> Any:
    if not isinstance(executor, Scheduling):
        check_executor(executor, _USAGE)
    if not (isinstance(future, FutureState) or isinstance(future, concurrent.futures.Future)):  # noqa: SIM101
        raise TypeError(
            f"future must be a concurrent.futures.Future, not {quote(future)}: the order is "
            f"{_USAGE}, and for asyncio's own futures there is asyncio.timeout()"
        )
    promise = executor.new_promise()
    time_limit = TimeLimit.__new__(TimeLimit)  # Compiled, to call a derived class is slow.
    time_limit.start(executor, future, promise, delay)
    return promise
