"""The public face of a future: blocking on it, awaiting it, and showing it."""

import concurrent.futures
from collections.abc import Generator
from concurrent.futures import InvalidStateError
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tickwell._futures.state import FutureState
from tickwell._futures.stdlib import Standard
from tickwell._futures.waiting import suspend
from tickwell._util.durations import Duration
from tickwell._util.public import public, refuse_copy

T = TypeVar("T")

_NOT_YOURS = "only its job can end this future: for one that you end, use executor.new_promise()"


def _refuse_construction(*args: object, **keywords: object) -> NoReturn:
    raise TypeError("futures come from an executor: for your own, use executor.new_promise()")


@public()
class Future(FutureState, Standard, concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited and listened to."""

    if TYPE_CHECKING:

        def result(self, timeout: Duration | None = None) -> T: ...
        def __await__(self) -> Generator[Any, None, T]: ...

    else:
        __init__ = _refuse_construction
        __reduce_ex__ = refuse_copy
        __await__ = suspend

        def __init_subclass__(cls) -> None:
            if not cls.__module__.startswith("tickwell."):  # Its instances would have no loop.
                cls.__new__ = _refuse_construction

    def set_result(self, result: T) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_exception(self, exception: BaseException | None) -> None:
        raise InvalidStateError(_NOT_YOURS)

    def set_running_or_notify_cancel(self) -> bool:
        raise InvalidStateError(_NOT_YOURS)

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
