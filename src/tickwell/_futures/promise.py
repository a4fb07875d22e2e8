"""A future that its holder completes. State and outcome change in one step."""

from __future__ import annotations

from concurrent.futures import InvalidStateError
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tickwell._futures.future import Future
from tickwell._futures.state import FutureLoop, FutureState
from tickwell._util import native
from tickwell._util.errors import quote
from tickwell._util.public import public
from tickwell._util.states import ASAP, CANCELLED, FAILED, RUNNING, SUCCEEDED, UNCANCELLABLE

T = TypeVar("T")


class PromiseState(FutureState):
    __slots__ = ("_loop",)

    if TYPE_CHECKING:
        _loop: FutureLoop

    def try_set_result(self, result: Any) -> bool:
        """Succeed, unless the promise is done. Returns whether this call completed it."""
        return self._complete(SUCCEEDED, result)

    def try_set_exception(self, exception: BaseException) -> bool:
        """Fail, unless the promise is done. Returns whether this call completed it."""
        if not isinstance(exception, BaseException):
            raise TypeError(
                f"expected an exception such as ValueError('why'), not {quote(exception)}"
            )
        return self._complete(FAILED, exception)

    def set_result(self, result: Any) -> None:
        """Succeed. It is an `InvalidStateError` if the promise is done."""
        if not self._complete(SUCCEEDED, result):
            raise InvalidStateError(f"{self!r} is done: if it may be, use try_set_result()")

    def set_exception(self, exception: BaseException | None) -> None:
        """Fail. It is an `InvalidStateError` if the promise is done."""
        if not self.try_set_exception(cast(BaseException, exception)):
            raise InvalidStateError(f"{self!r} is done: if it may be, use try_set_exception()")

    def set_uncancellable(self) -> bool:
        """Make `cancel()` fail from now on. Returns False if it is too late."""
        native.swap(self, ASAP, UNCANCELLABLE)
        return not self.cancelled()

    def set_running_or_notify_cancel(self) -> bool:
        """The standard library's name for `set_uncancellable`."""
        return self.set_uncancellable()

    def cancel(self) -> bool:
        """Cancel the promise. Returns whether it is now cancelled."""
        return self._complete(CANCELLED, None) or native.load(self) == CANCELLED

    def _event_loop(self) -> FutureLoop:
        return self._loop

    def _complete(self, state: int, value: Any) -> bool:
        try:
            won = native.complete(self, ASAP, state, value) or (
                state != CANCELLED and native.complete(self, UNCANCELLABLE, state, value)
            )
            if won and self._side is not None:
                self._notify()
        except BaseException:  # Ctrl-C must not leave anybody untold.
            if native.load(self) < RUNNING:
                self._notify()
            raise
        return won


@public()
class Promise(PromiseState, Future[T]):
    """A future that you complete. The first completion wins. Get one from `new_promise()`."""

    if TYPE_CHECKING:

        def try_set_result(self, result: T) -> bool: ...
        def set_result(self, result: T) -> None: ...


native.recycle(Promise)


K = TypeVar("K", bound=PromiseState)


def new_promise(cls: type[K], loop: FutureLoop) -> K:
    promise = cls.__new__(cls)
    native.init(promise, ASAP)
    promise._loop = loop
    return promise
