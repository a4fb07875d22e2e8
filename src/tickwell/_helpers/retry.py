"""Tries again, with a timer between tries instead of a sleeping thread."""

import weakref
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from random import Random
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, TypeVarTuple, Unpack, overload

from tickwell._executors.protocols import JobOptions, Scheduler
from tickwell._futures.future import Future
from tickwell._helpers.common import check_executor, job_options, mirror
from tickwell._jobs.retry import On, Retry, Wait, matches
from tickwell._placement.external import RunOn
from tickwell._util import native
from tickwell._util.checks import not_callable
from tickwell._util.durations import Duration
from tickwell._util.errors import log, quote, wait_for_memory
from tickwell._util.public import explain_call

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_USAGE = "retry(executor, fn, *args, on=SomeError)"


class _Options(JobOptions, total=False):
    attempts: int
    first: Duration
    factor: float
    cap: Duration
    randomize: bool
    wait: Wait | None


@overload
def retry(
    executor: Scheduler,
    fn: Callable[[Unpack[Ts]], Coroutine[Any, Any, T]],
    /,
    *args: Unpack[Ts],
    on: On,
    **options: Unpack[_Options],
) -> Future[T]: ...
@overload
def retry(
    executor: Scheduler,
    fn: Callable[[Unpack[Ts]], T],
    /,
    *args: Unpack[Ts],
    on: On,
    **options: Unpack[_Options],
) -> Future[T]: ...
def retry(  # type: ignore[misc]  # mypy cannot see that `*args: Any` takes any `Ts`
    executor: Scheduler,
    fn: Callable[..., Any],
    /,
    *args: Any,
    on: On,
    attempts: int = 5,
    first: Duration = 0.1,
    factor: float = 2,
    cap: Duration = 30,
    randomize: bool = True,
    wait: Wait | None = None,
    name: str | None = None,
    run_on: RunOn = None,
    context: Context | None = None,
) -> Future[Any]:
    """Run `fn(*args)` now, and again whenever it raises `on`, up to `attempts` tries in all.

    The other options are those of `Retry`, and of a job.
    """
    check_executor(executor, _USAGE)
    if not callable(fn):
        raise not_callable(fn, _USAGE)
    policy = Retry(
        on, attempts=attempts, first=first, factor=factor, cap=cap, randomize=randomize, wait=wait
    )
    job = job_options(fn, name, run_on, copy_context() if context is None else context)
    tries = _Tries(executor, fn, args, policy, job)
    tries.start(0)
    return tries.promise


if not TYPE_CHECKING:
    retry = native.wrap_method(retry, explain_call, object)


class _Tries:
    """Tries follow one another, so only cancelling races with them."""

    def __init__(
        self,
        executor: Scheduler,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        policy: Retry,
        job: dict[str, Any],
    ) -> None:
        self.promise = executor.new_promise()
        self.promise.add_done_callback(self._stop)
        self._executor = executor
        self._call = (fn, args)
        self._policy = policy
        self._attempt = 0
        self._job = job
        self._timer: Future[Any] | None = None
        self._error: BaseException | None = None

    def start(self, wait: float) -> None:
        self._attempt += 1
        last = self._attempt == self._policy._attempts  # Its error is a failure like any other.
        on = () if last else self._policy._on
        timer = self._timer = self._executor.schedule(wait, _try, on, *self._call, **self._job)
        if self.promise.done():
            timer.cancel()
        timer.add_done_callback(self._tried)

    def _tried(self, timer: Future[Any]) -> None:
        try:
            self._go_on(timer)
        except MemoryError as error:
            wait_for_memory()
            self.promise.try_set_exception(error)

    def _go_on(self, timer: Future[Any]) -> None:
        setback = None if timer.cancelled() or timer.exception() is not None else timer.result()
        if not isinstance(setback, _Setback):
            if timer.cancelled() and not self.promise.done():
                self._give_up("shutdown cancelled its timer")
            mirror(timer, self.promise)
            return
        error = setback.errors.pop()  # Its traceback holds a pool's future, which holds `setback`.
        if not self.promise.done():
            self._error = error
            try:
                self._try_again(error)
            except Exception as refusal:
                self._give_up(refusal)
                self.promise.try_set_exception(error)

    def _try_again(self, error: BaseException) -> None:
        try:
            wait_ns = self._policy._wait_ns(error, self._attempt, _random_of(self.promise))
        except Exception as broken:  # It is raised again in a job, so that it is reported.
            self._call, self._attempt, wait_ns = (_raise, (broken,)), self._policy._attempts - 1, 0
        self.start(wait_ns / 1e9)

    def _give_up(self, why: object) -> None:
        """The executor never saw the last error, so it falls to us to report it."""
        if self._error is not None:
            name = quote(self._job["name"])
            log.error("job %s failed, and is not tried again: %s", name, why, exc_info=self._error)

    def _stop(self, _: object) -> None:
        timer, self._timer, self._error = self._timer, None, None
        if timer is not None:
            timer.cancel()


class _Setback(NamedTuple):
    """An error that will be retried. It travels as a result, so that nobody reports it."""

    errors: list[BaseException]  # Just one, until it is taken.


def _random_of(promise: object) -> Random | None:
    """In virtual time it is seeded."""
    return promise._owner.loop.random if isinstance(promise, Future) else None


def _raise(error: BaseException) -> None:
    raise error


def _try(on: On, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        result = fn(*args)
    except BaseException as error:
        if not matches(on, error):
            raise
        return _Setback([error])
    if not isinstance(result, CoroutineType):
        return result
    guarded = _try_awaiting(on, result)
    weakref.finalize(guarded, result.close).atexit = False  # in case it is never started
    return guarded


async def _try_awaiting(on: On, coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except BaseException as error:
        if not matches(on, error):
            raise
        return _Setback([error])
