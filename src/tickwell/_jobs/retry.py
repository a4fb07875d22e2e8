"""Which errors are tried again, and after how long."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from tickwell._jobs.config import RetryPolicy
from tickwell._jobs.jitter import draw
from tickwell._util.checks import check_callback, checked_flag, whole_number
from tickwell._util.clock import after
from tickwell._util.durations import SECOND, Duration, nonnegative_ns
from tickwell._util.errors import RejectedError, StopRepeating, quote
from tickwell._util.public import public

if TYPE_CHECKING:
    from random import Random

On = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object]
Wait = Callable[[Any, int], Duration | None]


class _Default(float):
    """Tells a `first` that was left out from one that was given."""


FIRST = _Default(0.1)


@public()
class Retry(RetryPolicy):
    """For a job's `retry=`: try again whenever it raises `on`, up to `attempts` tries in all.

    Args:
        on: An exception class, a tuple of them, or a predicate of the error.
        first: The first backoff. It grows by `factor` with each try, up to `cap`.
        cap: The longest backoff. By default it is 30 s or 64 times `first`, whichever is more.
        randomize: Draw each wait from 0 to the backoff.
        wait: `wait(error, attempt)` gives the next wait, or None for the usual backoff.
    """

    def __init__(
        self,
        on: On,
        *,
        attempts: int = 5,
        first: Duration = FIRST,
        factor: float = 2,
        cap: Duration | None = None,
        randomize: bool = True,
        wait: Wait | None = None,
    ) -> None:
        from numbers import Real

        if callable(on) and not isinstance(on, type):
            check_callback(on, "on=predicate")
        elif not _are_errors(on if isinstance(on, tuple) else (on,)):
            raise TypeError(
                "on must be an exception class, a tuple of them, or a function that takes the "
                f"error and says whether to try again, not {quote(on)}"
            )
        number: object = factor
        if isinstance(number, bool) or not isinstance(number, Real):
            raise TypeError(f"factor must be a number, not {quote(factor)}")
        if not 1 <= factor <= sys.float_info.max:
            raise ValueError(f"factor must be a finite number of 1 or more, not {quote(factor)}")
        if wait is not None and not callable(wait):
            raise TypeError(
                f"wait must be a function, wait(error, attempt), not {quote(wait)}: for a fixed "
                "wait, use first=seconds, factor=1, randomize=False"
            )
        if wait is not None:
            check_callback(wait, "wait=fn")
        self._on = on
        self._attempts = whole_number(attempts, "attempts", least=1)
        self._first_ns = nonnegative_ns(first, "first")
        self._factor = float(factor)
        self._cap_ns = max(30 * SECOND, 64 * self._first_ns)
        if cap is not None:
            self._cap_ns = nonnegative_ns(cap, "cap")
            if self._cap_ns < self._first_ns and first is not FIRST:
                raise ValueError(
                    f"cap={quote(cap)} is below first={quote(first)}, so no wait would be as long "
                    "as that: raise cap, or leave it out"
                )
        self._randomize = checked_flag(randomize, "randomize")
        self._wait = wait

    def _next_wait_ns(
        self, error: BaseException, attempt: int, random: Random | None
    ) -> int | None:
        if attempt >= self._attempts:
            return None
        try:
            return self._wait_ns(error, attempt, random) if matches(self._on, error) else None
        except BaseException as broken:
            if broken is not error:
                broken.__context__ = broken.__context__ or error
            raise

    def _wait_ns(self, error: BaseException, attempt: int, random: Random | None) -> int:
        """How long to wait after try number `attempt`. The user's `wait` may raise."""
        if self._wait is not None and (given := self._wait(error, attempt)) is not None:
            return after(0, given, "what wait() returns")
        try:
            backoff = round(min(self._first_ns * self._factor ** (attempt - 1), self._cap_ns))
        except OverflowError:
            backoff = self._first_ns and self._cap_ns
        return draw(random, backoff) if self._randomize else backoff


def _are_errors(kinds: tuple[object, ...]) -> bool:
    return bool(kinds) and all(isinstance(k, type) and issubclass(k, BaseException) for k in kinds)


def cancellation(why: str) -> RejectedError:
    """The failure of a run that somebody other than its holder has cancelled."""
    error = RejectedError(why)
    error.__cause__ = CancelledError()
    return error


def matches(on: On, error: BaseException) -> bool:
    """Whether `error` is worth another try. The user's predicate may raise."""
    cause = error.__cause__ if type(error) is RejectedError else error
    cancelled = type(cause).__name__ == CancelledError.__name__  # That of asyncio is another.
    if cancelled or isinstance(error, StopRepeating | GeneratorExit):
        return False
    return isinstance(error, on) if isinstance(on, type | tuple) else bool(on(error))
