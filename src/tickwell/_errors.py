"""Our exceptions, and the one way in which we call a user's callback."""

import logging
import threading
from collections.abc import Callable, Iterable
from types import CodeType, CoroutineType
from typing import Any

log = logging.getLogger("tickwell")

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # as in `inspect`, a slow import


class RejectedError(RuntimeError):
    """The executor did not accept the call."""


class ShutdownError(RejectedError):
    """The executor has been shut down."""


class QueueFullError(RejectedError):
    """`max_pending` jobs are already unfinished."""


class DeadlockError(RuntimeError):
    """The wait could never end, because it blocks the thread that would end it."""


class StopRepeating(Exception):
    """Raise this in a periodic job to end it. It is not a failure."""


class SlotTaken(Exception):
    """Another process has claimed this run."""


def not_callable(fn: object, usage: str, before: object = None) -> TypeError:
    """Diagnose an `fn` that cannot be called. `before` is the argument that preceded it."""
    if callable(before):
        return TypeError(f"the arguments are swapped: the order is {usage}")
    if isinstance(fn, int | float) and not isinstance(fn, bool):
        hint = "schedule(delay, fn)" if before is None else "a periodic job's initial_delay="
        return TypeError(
            f"fn must be callable, not {fn!r}: pass the function itself, as in {usage}. "
            f"If that number is a wait, use {hint}"
        )
    what = "a coroutine" if isinstance(fn, CoroutineType) else f"{fn!r:.60}"
    return TypeError(
        f"fn must be callable, not {what}: pass the function itself, without calling it, "
        f"as in {usage}"
    )


def _code_flags(fn: object) -> int:
    code = getattr(fn, "__code__", None)
    return code.co_flags if type(code) is CodeType else 0  # a mock can fool `isinstance`


def check_not_generator(fn: object) -> None:
    """For a job whose result nobody sees."""
    if _code_flags(fn) & (_GENERATOR | _ASYNC_GENERATOR):
        raise TypeError(
            "fn has a `yield`, so calling it runs none of it: give a function that iterates it"
        )


def check_callback(fn: object, usage: str) -> None:
    """For one that is called much later, when a mistake would be costly to learn of."""
    if not callable(fn):
        raise not_callable(fn, usage)
    if _code_flags(fn) & _COROUTINE:
        raise TypeError(f"nothing would await the `async def` in {usage}: give a plain function")


def missing_extra(feature: str, extra: str) -> ImportError:
    return ImportError(f"{feature} needs the {extra!r} extra: pip install 'tickwell[{extra}]'")


def whole_number(value: Any, what: str, *, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be a whole number, not {value!r:.60}")
    if value < least:
        raise ValueError(f"{what} must be {least} or more, not {value}")
    return int(value)


def call_each(role: str, fns: Iterable[Callable[..., Any]], *args: Any) -> bool:
    """Call every one of `fns`, logging what they raise. Returns whether none did."""
    interrupt, clean = None, True
    for fn in fns:
        try:
            result = fn(*args)
            if isinstance(result, CoroutineType):
                result.close()
                raise TypeError(f"nothing awaits the {role}: make it a plain function")
        except BaseException as error:
            clean = False
            log.exception("the %s %r raised", role, fn)
            if isinstance(error, KeyboardInterrupt):
                interrupt = error
    if interrupt is not None and threading.current_thread() is threading.main_thread():
        raise interrupt  # Ctrl-C was meant for the program, whichever line it landed on
    return clean
