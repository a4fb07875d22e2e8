"""Tries again, with a timer between tries instead of a sleeping thread."""

import random
import weakref
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from numbers import Real
from types import CoroutineType
from typing import Any, NamedTuple, TypeVar, TypeVarTuple, Unpack, overload

from tickwell._dispatch import RunOn
from tickwell._errors import log, not_callable, whole_number
from tickwell._future import Future
from tickwell._helpers import check_executor, job_options, mirror
from tickwell._protocols import Scheduler
from tickwell._time import Duration, nonnegative_ns

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Errors = type[BaseException] | tuple[type[BaseException], ...]

_USAGE = "retry(executor, fn, *args, on=SomeError)"


@overload
def retry(
    executor: Scheduler,
    fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
    /,
    *args: Unpack[Ts],
    on: Errors,
    attempts: int = 5,
    first: Duration = 0.1,
    factor: float = 2,
    cap: Duration = 30,
    randomize: bool = True,
    name: str | None = None,
    run_on: RunOn = None,
    context: Context | None = None,
) -> Future[T]: ...
@overload
def retry(
    executor: Scheduler,
    fn: Callable[[Unpack[Ts]], T],
    /,
    *args: Unpack[Ts],
    on: Errors,
    attempts: int = 5,
    first: Duration = 0.1,
    factor: float = 2,
    cap: Duration = 30,
    randomize: bool = True,
    name: str | None = None,
    run_on: RunOn = None,
    context: Context | None = None,
) -> Future[T]: ...
def retry(  # type: ignore[misc]  # mypy cannot see that `*args: Any` takes any `Ts`
    executor: Scheduler,
    fn: Callable[..., Any],
    /,
    *args: Any,
    on: Errors,
    attempts: int = 5,
    first: Duration = 0.1,
    factor: float = 2,
    cap: Duration = 30,
    randomize: bool = True,
    name: str | None = None,
    run_on: RunOn = None,
    context: Context | None = None,
) -> Future[Any]:
    """Run `fn(*args)` now, and again whenever it raises `on`, up to `attempts` tries in all.

    The backoff starts at `first` and grows by `factor`, up to `cap`. With `randomize`, each wait
    is drawn from 0 to the backoff.
    """
    check_executor(executor, _USAGE)
    if not callable(fn):
        raise not_callable(fn, _USAGE)
    kinds = on if isinstance(on, tuple) else (on,)
    if not kinds or not all(isinstance(k, type) and issubclass(k, BaseException) for k in kinds):
        raise TypeError(f"on must be an exception class or a tuple of them, not {on!r:.60}")
    number: object = factor
    if isinstance(number, bool) or not isinstance(number, Real):
        raise TypeError(f"factor must be a number, not {factor!r:.60}")
    if not 1 <= factor < float("inf"):
        raise ValueError(f"factor must be a finite number of 1 or more, not {factor!r}")
    backoff = _Backoff(
        nonnegative_ns(first, "first"), factor, nonnegative_ns(cap, "cap"), randomize
    )
    job = job_options(fn, name, run_on, copy_context() if context is None else context)
    tries = _Tries(
        executor, fn, args, on, whole_number(attempts, "attempts", least=1), backoff, job
    )
    tries.start(0)
    return tries.promise


class _Backoff:
    def __init__(self, first_ns: int, factor: float, cap_ns: int, randomize: bool) -> None:
        self._next = first_ns / 1e9
        self._factor = factor
        self._cap = cap_ns / 1e9
        self._randomize = randomize

    def draw(self) -> float:
        backoff = min(self._next, self._cap)
        self._next = backoff * self._factor
        return random.SystemRandom().uniform(0, backoff) if self._randomize else backoff


class _Tries:
    """Tries follow one another, so only cancelling races with them."""

    def __init__(
        self,
        executor: Scheduler,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        on: Errors,
        attempts: int,
        backoff: _Backoff,
        job: dict[str, Any],
    ) -> None:
        self.promise = executor.new_promise()
        self.promise.add_done_callback(self._stop)
        self._executor = executor
        self._call = (fn, args)
        self._on = on
        self._left = attempts
        self._backoff = backoff
        self._job = job
        self._timer: Future[Any] | None = None
        self._error: BaseException | None = None

    def start(self, wait: float) -> None:
        self._left -= 1
        on = self._on if self._left else ()  # the last error is a failure like any other
        timer = self._timer = self._executor.schedule(wait, _try, on, *self._call, **self._job)
        if self.promise.done():
            timer.cancel()
        timer.add_done_callback(self._tried)

    def _tried(self, timer: Future[Any]) -> None:
        setback = None if timer.cancelled() or timer.exception() is not None else timer.result()
        if not isinstance(setback, _Setback):
            if timer.cancelled() and not self.promise.done():
                self._give_up("shutdown cancelled its timer")
            mirror(timer, self.promise)
        elif not self.promise.done():
            self._error = setback.error
            try:
                self.start(self._backoff.draw())
            except Exception as refusal:
                self._give_up(refusal)
                self.promise.try_set_exception(setback.error)

    def _give_up(self, why: object) -> None:
        """The executor never saw the last error, so it falls to us to report it."""
        if self._error is not None:
            name = self._job["name"]
            log.error("job %r failed, and is not tried again: %s", name, why, exc_info=self._error)

    def _stop(self, _: object) -> None:
        if self._timer is not None:
            self._timer.cancel()


class _Setback(NamedTuple):
    """An error that will be retried. It travels as a result, so that nobody reports it."""

    error: BaseException


def _try(on: Errors, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        result = fn(*args)
    except on as error:
        return _Setback(error)
    if not isinstance(result, CoroutineType):
        return result
    guarded = _try_awaiting(on, result)
    weakref.finalize(guarded, result.close).atexit = False  # in case it is never started
    return guarded


async def _try_awaiting(on: Errors, coroutine: Coroutine[Any, Any, Any]) -> Any:
    from asyncio import CancelledError

    try:
        return await coroutine
    except (CancelledError, GeneratorExit):
        raise
    except on as error:
        return _Setback(error)
