"""`retry=`, as a function."""

from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from tickwell._executors.protocols import Scheduler
from tickwell._futures.future import Future
from tickwell._helpers.common import check_executor
from tickwell._jobs.retry import FIRST, On, Retry, Wait
from tickwell._placement.run_on import RunOn
from tickwell._util import native
from tickwell._util.checks import not_callable
from tickwell._util.durations import Duration
from tickwell._util.public import explain_call

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_USAGE = "retry(executor, fn, *args, on=SomeError)"


class _Options(TypedDict, total=False):
    name: str | None
    run_on: RunOn
    context: Context | None
    attempts: int
    first: Duration
    factor: float
    cap: Duration | None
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
    first: Duration = FIRST,
    factor: float = 2,
    cap: Duration | None = None,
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
    return executor.schedule(0, fn, *args, name=name, run_on=run_on, context=context, retry=policy)


if not TYPE_CHECKING:
    retry = native.wrap_method(retry, explain_call, object)
