"""Calls a job's function inside its scope's `around`."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any

from tickwell._jobs.config import Around
from tickwell._jobs.results import is_awaitable
from tickwell._jobs.task import HelperCall
from tickwell._util.checks import check_callback, is_coroutine_function
from tickwell._util.errors import quote


def check_around(around: object) -> None:
    if not callable(around):
        raise TypeError(
            f"around must be a function that gives a context manager, not {quote(around)}: pass "
            "the function itself, as in around=app.app_context"
        )
    if type(around).__name__.endswith("GeneratorContextManager"):  # It is callable, to decorate.
        raise TypeError("around needs a new context manager for each try: pass it uncalled")
    check_callback(around, "around=fn")


def call_inside(around: Around, awaits: bool, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if isinstance(fn, HelperCall):  # Its caller's context comes first, so `around` can override it.
        if (call := fn.users_call()) is None:
            return fn()
        fn = call
    if awaits and is_coroutine_function(fn):
        return _await_inside(around, fn, args)
    manager: object = around()
    if not isinstance(manager, AbstractContextManager):
        if awaits:
            return _await_inside(lambda: manager, fn, args)
        raise _unfit(manager)
    value = None
    with manager:
        value = fn(*args)
    # A plain function has left the work to an awaitable, which gets an `around` in its own task.
    return _await_inside(around, lambda: value, ()) if awaits and is_awaitable(value) else value


async def _await_inside(
    around: Callable[[], object], fn: Callable[..., Any], args: tuple[Any, ...]
) -> Any:
    manager = around()
    async with AsyncExitStack() as stack:
        if isinstance(manager, AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        elif isinstance(manager, AbstractContextManager):
            stack.enter_context(manager)
        else:
            raise _unfit(manager)
        value = fn(*args)
        return await value if is_awaitable(value) else value


def _unfit(manager: object) -> TypeError:
    if isinstance(manager, AbstractAsyncContextManager):
        return TypeError(
            "the scope's around() is asynchronous, and this job is not on an asyncio loop: put "
            "it in a scope whose around() is a plain context manager"
        )
    return TypeError(
        f"around() must return a context manager, not {quote(manager)}: for a function with a "
        "`yield`, use @contextlib.contextmanager"
    )
