"""The public face of a future: waiting, callbacks and listeners."""

import concurrent.futures
import sys
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, InvalidStateError
from typing import Any, Self, TypeVar

from tickwell._codes import NEVER
from tickwell._completion import Completion
from tickwell._copies import copy_of
from tickwell._errors import DeadlockError, call_each, not_callable
from tickwell._interop import Standard, safe_for_asyncio
from tickwell._run import current_run
from tickwell._time import Duration, later, now_ns, to_ns
from tickwell._watchers import new_bell

T = TypeVar("T")

# On Windows a lock wait is deaf to Ctrl-C, so it is cut into slices.
_LONGEST_WAIT = 0.2 if sys.platform == "win32" else 86_400


class Future(Completion, Standard, concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited and listened to."""

    def __init__(self) -> None:
        raise TypeError("futures come from an executor: for your own, use executor.new_promise()")

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the outcome, and return or raise it."""
        error = self.exception(timeout)
        if error is None:
            value: T = self._value
            return value
        try:
            raise error
        finally:
            del self, error  # the traceback holds this frame: leave no cycle in it

    def exception(self, timeout: Duration | None = None) -> BaseException | None:
        """Wait for the outcome, and return what the job raised, if anything."""
        if not self._wait(timeout):
            raise TimeoutError(f"{self!r} did not finish in time")
        if self.cancelled():
            raise CancelledError
        return self._error()

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """Call `fn(future)` in the thread that ends the future, or here if it has ended."""
        if not callable(fn):
            raise not_callable(fn, "add_done_callback(fn)")
        fn = safe_for_asyncio(fn)
        callbacks, key = self._watchers().callbacks, object()
        callbacks[key] = fn
        if self.done() and callbacks.pop(key, None) is not None:
            call_each("done-callback", [fn], self)

    def add_listener(self, fn: Callable[[Self], object]) -> None:
        """Call `fn(future)` on the loop thread once the future is done."""
        if not callable(fn):
            raise not_callable(fn, "add_listener(fn)")
        watchers = self._watchers()
        watchers.listeners[object()] = fn
        if self.done():
            watchers.queue_listeners(self)

    def remove_listener(self, fn: Callable[[Self], object]) -> None:
        """Undo one `add_listener(fn)`, unless it has run."""
        listeners = self._watchers().listeners
        for key, listener in copy_of(listeners).items():
            if listener == fn and listeners.pop(key, None) is not None:
                return

    def set_result(self, result: T) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_exception(self, exception: BaseException | None) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_running_or_notify_cancel(self) -> bool:
        raise InvalidStateError(_NOT_YOURS)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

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

    def _job(self) -> "Future[Any]":
        """The future that users know this one's job by."""
        return self

    def _wait(self, timeout: Duration | None) -> bool:
        timeout_ns = NEVER if timeout is None else to_ns(timeout, "timeout")
        return self.done() or self._owner.wait(self, timeout_ns)

    def _needs_this_thread(self) -> bool:
        run = current_run()
        return self._owner.in_loop() or (run is not None and run.future is self._job())

    def _block(self, timeout_ns: int) -> bool:
        if self._needs_this_thread() and timeout_ns > 0 and not self.done():
            raise deadlock(self)
        deadline = later(now_ns(), timeout_ns)
        bells, bell = self._watchers().bells, new_bell()
        try:
            bells.add(bell)
            while not self.done() and (left := deadline - now_ns()) > 0:
                bell.acquire(timeout=min(left / 1e9, _LONGEST_WAIT))
        finally:
            bells.discard(bell)
        return self.done()


_NOT_YOURS = "only its job can end this future: for one that you end, use executor.new_promise()"


def deadlock(future: Future[Any]) -> DeadlockError:
    return DeadlockError(
        f"waiting for {future!r} here would block the thread that has to finish it: "
        "use add_listener() or await, or wait from another thread"
    )
