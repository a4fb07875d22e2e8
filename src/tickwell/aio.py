"""The executor that lives on an asyncio or uvloop event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, TypeVarTuple, Unpack, overload

from tickwell._executors.aio_driver import AsyncioDriver
from tickwell._executors.base import BaseExecutor
from tickwell._futures.future import Future
from tickwell._futures.waiting import block
from tickwell._jobs.run import Observer, current_run
from tickwell._jobs.timer import ScheduledFuture
from tickwell._loop.advice import LONG_WAIT_S, warn_long_wait, warn_still_running
from tickwell._loop.driver import LoopOptions
from tickwell._util.checks import checked_name
from tickwell._util.durations import Clock, Duration
from tickwell._util.errors import log, quote
from tickwell._util.public import public

if TYPE_CHECKING:
    from contextvars import Context
    from typing import TypedDict

    from tickwell._jobs.retry import Retry
    from tickwell._placement.run_on import RunOn

    class JobOptions(TypedDict, total=False):
        name: str | None
        run_on: RunOn
        context: Context | None
        timeout: Duration | None
        retry: Retry | None


__all__ = ["AsyncioExecutor"]

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@public("tickwell.aio")
class AsyncioExecutor(BaseExecutor):
    """Runs jobs on `loop`, by default the running one. `async def` jobs become tasks.

    `name` labels its metrics, and `clock` is for tests: see `testing.LoopClock`. The other options
    are those of `ScheduledExecutor`.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None = None,
        *,
        name: str | None = None,
        clock: Clock | None = None,
        error_handler: Observer | None = None,
        max_pending: int | None = None,
        slow_job: Duration | None = 1.0,
    ) -> None:
        loop = asyncio._get_running_loop() if loop is None else loop
        if loop is None:
            raise RuntimeError(
                "no event loop is running: make the AsyncioExecutor in a coroutine, or pass a loop"
            )
        if not isinstance(loop, asyncio.AbstractEventLoop):
            raise TypeError(f"loop must be an asyncio event loop, not {quote(loop)}")
        if name is not None:
            self._name = checked_name(name)
        self._asyncio_loop = loop
        options = LoopOptions(error_handler, max_pending, slow_job)
        driver = AsyncioDriver(loop, vars(type(clock)).get("_wall_can_step", True))
        super().__init__(clock, driver, None, options)

    def _join(self) -> None:
        """It waits only for a loop that runs on another thread."""
        if self._asyncio_loop.is_running():
            warn_long_wait(self._event_loop)
        while self._asyncio_loop.is_running() and not block(self.termination_future, 10**8):
            pass

    def __exit__(self, exc_type: object, *_: object) -> None:
        super().__exit__(exc_type)
        if exc_type is None and self.stats().pending:
            log.warning("`with` cannot wait for an AsyncioExecutor's jobs: use `async with`")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, exc_type: object, *_: object) -> None:
        self.shutdown(wait=False, cancel_futures=exc_type is not None)
        run, loop = current_run(), self._event_loop
        if run is not None and run.future._event_loop() is loop:
            return  # It would wait for itself.
        warn_long_wait(loop)
        advice = asyncio.get_running_loop().call_later(LONG_WAIT_S, warn_still_running, loop)
        try:
            await self.termination_future
        except asyncio.CancelledError:
            self.shutdown(wait=False, cancel_futures=True)
            raise
        finally:
            advice.cancel()

    if TYPE_CHECKING:  # Here a coroutine's result is the future's.

        @overload
        def submit(
            self, fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
        ) -> Future[T]: ...
        @overload
        def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
        def submit(self, *args: Any, **kwargs: Any) -> Any: ...  # type: ignore[misc]

        @overload
        def schedule(
            self,
            delay: Duration,
            fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule(
            self,
            delay: Duration,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        def schedule(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]

        @overload
        def schedule_at_ns(
            self,
            deadline_ns: int,
            fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule_at_ns(
            self,
            deadline_ns: int,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        def schedule_at_ns(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]

        @overload
        def schedule_at(
            self,
            when: datetime,
            fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule_at(
            self,
            when: datetime,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            **job: Unpack[JobOptions],
        ) -> ScheduledFuture[T]: ...
        def schedule_at(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]
