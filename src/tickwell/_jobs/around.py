"""Calls a job's function inside its scope's `around`."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any

from tickwell._jobs.config import Around
from tickwell._jobs.results import is_awaitable
from tickwell._jobs.task import HelperCall, Task
from tickwell._util.errors import quote

Call = tuple[Callable[..., Any], tuple[Any, ...]]


def call_for(task: Task, awaits: bool) -> Call:
    """What to call for one try. Where it `awaits`, the try is one coroutine from start to end."""
    scope, fn = task._config.scope, task._fn
    around = None if scope is None else scope.around
    if around is None or (isinstance(fn, HelperCall) and not fn.calls_the_user()):
        return fn, task._args
    return _await_inside if awaits else _call_inside, (around, fn, task._args)


def _call_inside(around: Around, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    manager = around()
    if not isinstance(manager, AbstractContextManager):
        raise _unfit(manager)
    with manager:
        return fn(*args)


async def _await_inside(around: Around, fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    manager: object = around()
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
