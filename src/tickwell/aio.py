"""The executor that lives on an asyncio or uvloop event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, TypeVarTuple, Unpack, overload

from tickwell._advice import LONG_WAIT_S, warn_long_wait, warn_still_running
from tickwell._dispatch import RunOn
from tickwell._errors import log
from tickwell._future import Future
from tickwell._loop_guest import LoopGuest
from tickwell._managed import ManagedExecutor
from tickwell._monitor import Observer
from tickwell._run import current_run
from tickwell._time import Duration
from tickwell._timer import ScheduledFuture

__all__ = ["AsyncioExecutor"]

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class AsyncioExecutor(ManagedExecutor):
    """Runs jobs on `loop`, by default the running one. `async def` jobs become tasks.

    The other options are those of `ScheduledExecutor`.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None = None,
        *,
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
            raise TypeError(f"loop must be an asyncio event loop, not {loop!r:.60}")
        super().__init__(None, error_handler, max_pending, slow_job)
        self._asyncio_loop = loop
        guest, engine = LoopGuest(self._lifecycle, loop), self._core
        engine.wake, engine.wait, engine.ask_in_loop = guest.wake, guest.wait, guest.in_loop
        engine.dispatch.spawn = guest.spawn

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As on `ScheduledExecutor`, but it waits only for a loop that runs on another thread."""
        super().shutdown(wait and self._asyncio_loop.is_running(), cancel_futures=cancel_futures)

    def _join(self) -> None:
        while self._asyncio_loop.is_running() and not self.termination_future._block(10**8):
            pass

    def __exit__(self, exc_type: object, *_: object) -> None:
        super().__exit__(exc_type)
        if exc_type is None and self.in_event_loop() and self.stats().pending:
            log.warning("`with` cannot wait for an AsyncioExecutor's jobs: use `async with`")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, exc_type: object, *_: object) -> None:
        self._leave_block(failed=exc_type is not None)
        self.shutdown(wait=False, cancel_futures=exc_type is not None)
        run = current_run()
        if run is not None and run.future._owner is self._core:
            return  # it would wait for itself
        warn_long_wait(self._core)
        advice = asyncio.get_running_loop().call_later(LONG_WAIT_S, warn_still_running, self._core)
        try:
            await self.termination_future
        except asyncio.CancelledError:
            self.shutdown(wait=False, cancel_futures=True)
            raise
        finally:
            advice.cancel()

    if TYPE_CHECKING:  # here a coroutine's result is the future's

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
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule(
            self,
            delay: Duration,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        def schedule(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]

        @overload
        def schedule_at_ns(
            self,
            deadline_ns: int,
            fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
            /,
            *args: Unpack[Ts],
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule_at_ns(
            self,
            deadline_ns: int,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        def schedule_at_ns(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]

        @overload
        def schedule_at(
            self,
            when: datetime,
            fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
            /,
            *args: Unpack[Ts],
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        @overload
        def schedule_at(
            self,
            when: datetime,
            fn: Callable[[Unpack[Ts]], T],
            /,
            *args: Unpack[Ts],
            name: str | None = None,
            run_on: RunOn = None,
            context: Context | None = None,
        ) -> ScheduledFuture[T]: ...
        def schedule_at(self, *args: Any, **job: Any) -> Any: ...  # type: ignore[misc]
