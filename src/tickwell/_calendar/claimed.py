"""A run that first claims its slot. It is picklable, so the claim is made where the job runs."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from types import CoroutineType
from typing import Any

from tickwell._errors import SlotTaken, StopRepeating


def claimer(claims: Any, name: str | None, on_asyncio: bool) -> Callable[[datetime, Any], Any]:
    """Makes, from a slot and the job's callable, the callable of one run."""
    if isinstance(claims, type) or not all(hasattr(claims, m) for m in ("claim", "finish", "last")):
        raise TypeError(
            "claims must be a store such as tickwell.claims.SQLiteClaims(path), with claim(), "
            f"finish() and last(), not {claims!r:.60}"
        )
    if name is None or name == "":
        raise ValueError("claims needs a name that every process shares: add name='nightly'")
    run = _await_claimed if on_asyncio else _run_claimed
    return lambda slot, fn: partial(run, claims, name, slot, fn)


def _run_claimed(claims: Any, name: str, slot: datetime, fn: Any, *args: Any) -> Any:
    if not claims.claim(name, slot):
        raise SlotTaken
    ok = False
    try:
        result = fn(*args)
        ok = not isinstance(result, CoroutineType)  # which nothing will await
        return result
    except StopRepeating:
        ok = True
        raise
    finally:
        claims.finish(name, slot, ok)


async def _await_claimed(claims: Any, name: str, slot: datetime, fn: Any, *args: Any) -> Any:
    from tickwell import blocking  # which is built on what imports us

    if not await blocking().submit(claims.claim, name, slot):
        raise SlotTaken
    ok = False
    try:
        result = fn(*args)
        result = await result if isinstance(result, CoroutineType) else result
        ok = True
        return result
    except StopRepeating:
        ok = True
        raise
    except GeneratorExit:  # the loop has closed under us, and nothing can be awaited
        claims = None
        raise
    finally:
        if claims is not None:
            await blocking().submit(claims.finish, name, slot, ok)
