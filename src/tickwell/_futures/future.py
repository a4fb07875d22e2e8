"""The public face of a future: blocking on it, awaiting it, and showing it."""

import concurrent.futures
from collections.abc import Generator
from concurrent.futures import InvalidStateError
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tickwell._futures.run import current_run
from tickwell._futures.state import FutureState
from tickwell._futures.stdlib import Standard
from tickwell._util.clock import system_now
from tickwell._util.durations import Duration
from tickwell._util.errors import DeadlockError
from tickwell._util.public import public, refuse_copy
from tickwell._util.states import WAITER
from tickwell._util.threads import Wakeup

T = TypeVar("T")

_NOT_YOURS = "only its job can end this future: for one that you end, use executor.new_promise()"


def _refuse_construction(*args: object, **keywords: object) -> NoReturn:
    raise TypeError("futures come from an executor: for your own, use executor.new_promise()")


@public()
class Future(FutureState, Standard, concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited and listened to."""

    if TYPE_CHECKING:

        def result(self, timeout: Duration | None = None) -> T: ...

    else:
        __init__ = _refuse_construction
        __reduce_ex__ = refuse_copy

        def __init_subclass__(cls) -> None:
            if not cls.__module__.startswith("tickwell."):  # Its instances would have no loop.
                cls.__new__ = _refuse_construction

    def set_result(self, result: T) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_exception(self, exception: BaseException | None) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_running_or_notify_cancel(self) -> bool:
        raise InvalidStateError(_NOT_YOURS)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        try:
            if not self.done():
                woken = asyncio.get_running_loop().create_future()
                waiter = self._watch(WAITER, partial(_wake_task, asyncio._get_running_loop, woken))
                try:
                    if not self.done():
                        yield from woken
                except asyncio.CancelledError:
                    self.cancel()
                    raise
                finally:
                    self._unwatch(waiter)
            if self.cancelled():
                raise asyncio.CancelledError
            return self.result()
        finally:
            del self  # The traceback holds this frame.

    def __repr__(self) -> str:
        return f"<{self._label()}>"

    def _label(self) -> str:
        return f"{type(self).__name__} {self._status()}"

    def _status(self) -> str:
        if not self.done():
            return "running" if self.running() else "pending"
        if self.cancelled():
            return "cancelled"
        error = self._error()
        return "finished" if error is None else f"failed with {type(error).__name__}"

    def _needs_this_thread(self) -> bool:
        run = current_run()
        return self._owner.loop.in_loop() or (run is not None and run.future is self._job())

    def _block(self, timeout_ns: int) -> bool:
        """The usual way to wait. A driver with its own idea of time has another."""
        if timeout_ns == 0:
            return self.done()
        if self._needs_this_thread() and not self.done():
            raise deadlock(self)
        wakeup, deadline = Wakeup(), system_now() + timeout_ns
        waiter = self._watch(WAITER, wakeup.set)
        try:
            while not self.done() and timeout_ns > 0 and not wakeup.wait(timeout_ns):
                timeout_ns = deadline - system_now()
        finally:
            self._unwatch(waiter)
        return self.done()


def _wake_task(running_loop: Any, woken: Any, _: object = None) -> None:
    if woken.done():
        return
    if running_loop() is woken.get_loop():
        woken.set_result(None)
        return
    try:
        woken.get_loop().call_soon_threadsafe(_wake_task, running_loop, woken)
    except RuntimeError:
        pass  # Its loop has closed.


def deadlock(future: Future[Any]) -> DeadlockError:
    return DeadlockError(
        f"waiting for {future._job()!r} here would block the thread that has to finish it: "
        "use add_listener() or await, or wait from another thread"
    )
