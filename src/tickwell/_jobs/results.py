"""What a function may return in place of doing its work."""

import sys
from collections.abc import Awaitable
from concurrent.futures import Future as StandardFuture
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from tickwell._futures.state import FutureState
from tickwell._util.errors import quote

# None of these needs a closer look.
PLAIN_TYPES = frozenset({bool, int, float, str, bytes, tuple, list, dict})

_ITERABLE_COROUTINE = 0x100  # As in `inspect`, a slow import.


def is_awaitable(value: object) -> bool:
    """Whether an asyncio loop should await it. A future of ours is a job of its own."""
    if type(value) is GeneratorType:
        return bool(value.gi_code.co_flags & _ITERABLE_COROUTINE)
    return isinstance(value, Awaitable) and not isinstance(value, FutureState)


def refuse_unfinished(name: str, value: object, unread: bool) -> TypeError | None:
    """The failure of a run that has returned `value` and so done nothing, if it has."""
    if type(value) is CoroutineType:
        value.close()
        return not_awaited(name, "a coroutine")
    if not unread:
        return None
    if is_awaitable(value) and not _is_future(value):
        return not_awaited(name, f"an awaitable {type(value).__name__}")
    if isinstance(value, GeneratorType | AsyncGeneratorType):
        return TypeError(
            f"job {quote(name)} returned a generator, and so ran none of it: give a function "
            "that iterates it"
        )
    return None


def not_awaited(name: str, what: str) -> TypeError:
    return TypeError(
        f"job {quote(name)} returned {what}, and nothing here awaits it: run it on the loop "
        "of a tickwell.aio.AsyncioExecutor, either scheduled there or with that as its run_on"
    )


def _is_future(value: object) -> bool:
    asyncio = sys.modules.get("asyncio")
    return isinstance(value, StandardFuture) or (asyncio is not None and asyncio.isfuture(value))
