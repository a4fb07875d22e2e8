"""A future that its holder completes.

Completers compete for `_outcome`. Winner and losers alike then publish it, so that whoever is
told that the promise is complete also finds it done.
"""

from concurrent.futures import InvalidStateError
from typing import Any, TypeVar

from tickwell._cell import Cell
from tickwell._codes import CANCELLED, FAILED, SUCCEEDED
from tickwell._completion import Owner
from tickwell._future import Future

T = TypeVar("T")

_OPEN = "open"
_UNCANCELLABLE = "uncancellable"


class Promise(Future[T]):
    """A future that you complete. The first completion wins. Get one from `new_promise()`."""

    _outcome: Cell[str | tuple[int, Any]]

    @classmethod
    def _make(cls, owner: Owner) -> "Promise[T]":
        promise = cls.__new__(cls)
        promise._adopt(owner)
        promise._outcome = Cell(_OPEN)
        return promise

    def try_set_result(self, result: T) -> bool:
        """Succeed, unless the promise is done. Returns whether this call completed it."""
        return self._complete(SUCCEEDED, result)

    def try_set_exception(self, exception: BaseException) -> bool:
        """Fail, unless the promise is done. Returns whether this call completed it."""
        if not isinstance(exception, BaseException):
            raise TypeError(f"expected an exception such as ValueError('why'), not {exception!r}")
        return self._complete(FAILED, exception)

    def set_result(self, result: T) -> None:
        if not self.try_set_result(result):
            raise InvalidStateError(f"{self!r} is done: if it may be, use try_set_result()")

    def set_exception(self, exception: BaseException | None) -> None:
        if not self.try_set_exception(exception):  # type: ignore[arg-type]
            raise InvalidStateError(f"{self!r} is done: if it may be, use try_set_exception()")

    def set_uncancellable(self) -> bool:
        """Make `cancel()` fail from now on. Returns False if it is too late."""
        self._outcome.swap(_OPEN, _UNCANCELLABLE)
        self._show()
        return not self.cancelled()

    set_running_or_notify_cancel = set_uncancellable

    def cancel(self) -> bool:
        """Cancel the promise. Returns whether it is now cancelled."""
        try:
            self._outcome.swap(_OPEN, (CANCELLED, None))
        finally:
            self._show()
        return self.cancelled()

    def _complete(self, state: int, value: Any) -> bool:
        outcome = (state, value)
        try:
            return self._outcome.swap(_OPEN, outcome) or self._outcome.swap(_UNCANCELLABLE, outcome)
        finally:
            self._show()

    def _show(self) -> None:
        outcome = self._outcome.get()
        if isinstance(outcome, tuple):
            self._settle(*outcome)
