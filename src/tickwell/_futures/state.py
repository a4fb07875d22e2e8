"""The heart of every future: one atomic state, an outcome, and callbacks.

    waiting --swap--> RUNNING --complete--> SUCCEEDED, FAILED or cancelled
       `-----swap--> cancelled

Whoever ends the state tells the callbacks. It writes the state and then reads them, and an adder
writes its callback and then reads the state, so at least one sees the other. There is no lock.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError
from types import CoroutineType
from typing import Any, Self

from tickwell._futures import callbacks
from tickwell._futures.callbacks import Callback, MoreCallbacks
from tickwell._futures.stdlib import safe_for_asyncio
from tickwell._util import clock, native
from tickwell._util.atomic import Atomic
from tickwell._util.checks import not_callable
from tickwell._util.durations import Duration
from tickwell._util.errors import log_callback_error, refuse_coroutine
from tickwell._util.states import (
    CALLBACK,
    FAILED,
    NEVER,
    RUNNING,
    SUCCEEDED,
    USED,
    WAITER,
    WITHDRAWN,
)


class FutureLoop(Atomic):
    """The little that a future needs of its loop."""

    def post(self, message: Callable[[], object]) -> None:
        """Call `message` on the loop. It is never refused, and after Ctrl-C may be repeated."""
        raise NotImplementedError

    def wait(self, future: FutureState, timeout_ns: int) -> bool:
        """Wait, in the loop's own idea of time. Returns whether `future` is done."""
        raise NotImplementedError

    def is_virtual(self) -> bool:
        raise NotImplementedError

    def needs_this_thread(self, future: FutureState) -> bool:
        """Whether this thread is the loop, or is in a run of that job."""
        raise NotImplementedError


class FutureState(Atomic):
    __slots__ = ()

    def done(self) -> bool:
        """Whether the future has succeeded, failed or been cancelled."""
        return native.load(self) < RUNNING

    def cancelled(self) -> bool:
        """Whether the future was cancelled."""
        return FAILED < native.load(self) < RUNNING

    def running(self) -> bool:
        """Whether the job has started and not yet finished."""
        return native.load(self) == RUNNING

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the outcome, and return or raise it."""
        if timeout is None and native.load(self) == SUCCEEDED:
            return native.outcome(self)
        error = self._await_error(timeout)
        if error is None:
            return native.outcome(self)
        try:
            raise error
        finally:
            self = error = None  # type: ignore[assignment]  # The traceback holds this frame.

    def exception(self, timeout: Duration | None = None) -> BaseException | None:
        """Wait for the outcome, and return what the job raised, if anything."""
        return self._await_error(timeout)

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """Call `fn(future)` in the thread that ends the future, or here if it has ended."""
        if not callable(fn):
            raise not_callable(fn, "add_done_callback(fn)")
        name = native.qualname(fn)
        if type(name) is str and name == "_chain_future.<locals>._call_set_state":
            fn = safe_for_asyncio(fn)
        self._when_done(fn)

    def add_listener(self, fn: Callable[[Self], object]) -> None:
        """Call `fn(future)` on the loop thread once the future is done."""
        if not callable(fn):
            raise not_callable(fn, "add_listener(fn)")
        self._more_callbacks().add_listener(fn)
        native.fence()
        if native.load(self) < RUNNING:
            self._event_loop().post(self._call_listeners)

    def remove_listener(self, fn: Callable[[Self], object]) -> None:
        """Undo one `add_listener(fn)`, unless it has run."""
        self._more_callbacks().remove_listener(fn)

    def _await_error(self, timeout: Duration | None) -> BaseException | None:
        if not self._wait(timeout):
            raise TimeoutError(f"{self!r} did not finish in time")
        state = native.load(self)
        if state > FAILED:
            raise CancelledError
        return native.outcome(self) if state == FAILED else None

    def _wait(self, timeout: Duration | None) -> bool:
        ns = NEVER if timeout is None else clock.to_ns(timeout, "timeout")
        return native.load(self) < RUNNING or self._event_loop().wait(self, ns)

    def _seize(self, new: int) -> bool:
        """Swap a waiting state for `new`, however often the deadline moves meanwhile."""
        while True:
            state = native.load(self)
            if state <= RUNNING:
                return False
            if native.swap(self, state, new):
                return True

    def _ends_in_next_pass(self) -> bool:
        """Whether the asyncio loop of this thread is about to end it. It is only a forecast."""
        return False

    def _when_done(self, fn: Any) -> Callback:
        callback = self._add(CALLBACK, fn)
        if native.is_hidden(self) and callback._side is None:  # The job will end, and free `fn`.
            native.hide(callback)
        if native.load(self) < RUNNING:
            interrupt = self._call("done-callback", self._remove(callback))
            if interrupt is not None:
                raise interrupt
        return callback

    def _add(self, kind: int, fn: Any) -> Callback:
        callback = callbacks.new_callback(kind, fn)
        if self._side is not None or native.attach(self, callback) is not callback:
            self._more_callbacks().callbacks[callback] = None
        native.fence()
        return callback

    def _remove(self, callback: Callback) -> Any:
        """Returns its function, if this call has used it up."""
        fn = callback.take()
        first = self._side
        if first is not callback:
            self._more_callbacks().callbacks.pop(callback, None)
        return fn

    def _more_callbacks(self) -> MoreCallbacks:
        first = self._side
        if first is None:
            first = native.attach(self, callbacks.new_callback(USED, None))
        more: MoreCallbacks = first._side or native.attach(first, MoreCallbacks())
        native.unhide(first)  # A waiter among them may never be removed.
        return more

    def _notify(self) -> None:
        """Tell those who have not been told: listeners, then waiters, then callbacks."""
        first = self._side
        if first is None:
            return
        more = first._side
        if more is None and native.load(first) <= CALLBACK:
            interrupt = self._call("done-callback", first.take())
        elif more is None:
            wake = first.peek(WAITER)
            if wake is not None:
                wake(self)
            return
        else:
            # Listeners are queued first, so that one who wakes and then submits comes after them.
            if more.listeners:
                self._event_loop().post(self._call_listeners)
            self._wake(WAITER)
            interrupt = None
            for callback in self._callbacks():
                if native.load(callback) == CALLBACK:
                    interrupt = self._call("done-callback", self._remove(callback)) or interrupt
        if interrupt is not None:
            raise interrupt

    def _callbacks(self) -> list[Callback]:
        first = self._side
        more = first._side
        return [first] if more is None or not more.callbacks else [first, *list(more.callbacks)]

    def _wake(self, kind: int) -> None:
        for callback in self._callbacks():
            wake = callback.peek(kind)
            if wake is not None:
                wake(self)

    def _call_listeners(self) -> None:
        more, interrupt = self._more_callbacks(), None
        if more.listeners:
            for listener in list(more.listeners):
                interrupt = self._call("listener", more.take_listener(listener)) or interrupt
        if interrupt is not None:
            raise interrupt

    def _call(self, role: str, fn: Any) -> BaseException | None:
        """Log what `fn` raises. Ctrl-C is returned too, to be raised after the others have run."""
        try:
            result = None if fn is None else fn(self)
            if type(result) is CoroutineType:
                refuse_coroutine(role, result)
        except BaseException as error:
            if log_callback_error(role, fn, error):
                return error
        return None

    # The rest is for the interpreted modules, which cannot reach the C fields and methods.

    def _event_loop(self) -> FutureLoop:
        raise NotImplementedError

    def _needs_this_thread(self) -> bool:
        return self._event_loop().needs_this_thread(self._job())

    def _job(self) -> Any:
        """The future that users know this one's job by."""
        return self

    def _load(self) -> int:
        return native.load(self)

    def _swap(self, old: int, new: int) -> bool:
        return native.swap(self, old, new)

    def _error(self) -> BaseException | None:
        return native.outcome(self) if native.load(self) == FAILED else None

    def _done_within(self, timeout: Duration | None) -> bool:
        return self._wait(timeout)

    def _watch(self, kind: int, fn: Callable[[Any], object]) -> Callback:
        """Add a waiter or a joiner. The caller must then look for itself."""
        return self._add(kind, fn)

    def _unwatch(self, callback: Callback) -> bool:
        return self._remove(callback) is not None

    def _views(self) -> dict[int, tuple[str, ...]]:
        return self._more_callbacks().views

    def _disown(self) -> None:
        """In a forked child: cancel it without telling anybody."""
        self._forget_callbacks()
        while (state := native.load(self)) >= RUNNING and not native.swap(self, state, WITHDRAWN):
            pass

    def _forget_callbacks(self) -> None:
        if self._side is not None:
            for callback in self._callbacks():
                self._remove(callback)
            self._more_callbacks().listeners.clear()
