"""Checks of arguments, each with a message that names the cause and the fix."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import CodeType, CoroutineType
from typing import Any

from tickwell._util.errors import quote

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # As in `inspect`, a slow import.


def not_callable(fn: object, usage: str, before: object = None) -> TypeError:
    """Diagnose an `fn` that cannot be called. `before` is the argument that preceded it."""
    if callable(before):
        return TypeError(f"the arguments are swapped: the order is {usage}")
    if isinstance(fn, int | float) and not isinstance(fn, bool):
        hint = "schedule(delay, fn)" if before is None else "a periodic job's initial_delay="
        return TypeError(
            f"fn must be callable, not {quote(fn)}: pass the function itself, as in {usage}. "
            f"If that number is a wait, use {hint}"
        )
    what = "a coroutine" if isinstance(fn, CoroutineType) else quote(fn)
    return TypeError(
        f"fn must be callable, not {what}: pass the function itself, without calling it, "
        f"as in {usage}"
    )


def _code_flags(fn: object) -> int:
    code = getattr(fn, "__code__", None)
    return code.co_flags if type(code) is CodeType else 0  # A mock can fool `isinstance`.


def is_coroutine_function(fn: object) -> bool:
    return (
        is_coroutine_function(fn.func) if type(fn) is partial else _code_flags(fn) & _COROUTINE != 0
    )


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


def whole_number(value: Any, what: str, *, least: int) -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{what} must be a whole number, not {quote(value)}")
    if (number := int(value)) < least:
        raise ValueError(f"{what} must be {least} or more, not {quote(value)}")
    return number


def check_arguments(fn: Callable[..., object], args: tuple[object, ...]) -> None:
    """For a call that is made hours later. A decorator may take other arguments than it wraps."""
    import inspect

    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):  # Many built-in functions do not say what they take.
        return
    try:
        signature.bind(*args)
    except TypeError as problem:
        raise TypeError(
            f"{quote(getattr(fn, '__qualname__', fn))} cannot be called with {len(args)} "
            f"argument(s), {problem}: give its arguments after it, and its keywords in "
            "functools.partial(fn, ...)"
        ) from None


def checked_flag(value: object, what: str) -> bool:
    if isinstance(value, str | bytes):
        raise TypeError(
            f"{what} must be True or False, not the string {quote(value)}, which would count as "
            f"{bool(value)}: convert it first"
        )
    return bool(value)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {quote(name)}")
    return str.__str__(name)


def checked_context(context: object) -> Context:
    if not isinstance(context, Context):
        raise TypeError(f"context must come from contextvars.copy_context(), not {quote(context)}")
    return context
