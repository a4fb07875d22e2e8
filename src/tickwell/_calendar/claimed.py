"""A run that first claims its slot. It is picklable, so the claim is made where the job runs."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from types import CoroutineType
from typing import Any

from tickwell._futures.owner import Owner
from tickwell._jobs.cadence import Calendar, SlotCall
from tickwell._placement.external import External
from tickwell._util.durations import Duration, nonnegative_ns
from tickwell._util.errors import SlotTaken, StopRepeating


def check_claims(claims: Any, name: str | None, catch_up: Duration, lease: Duration | None) -> int:
    """Returns `catch_up`, in nanoseconds."""
    catch_up_ns = nonnegative_ns(catch_up, "catch_up")
    if claims is None:
        if catch_up_ns:
            raise ValueError(
                "catch_up needs claims, to know whether the slot has run: "
                "add claims=tickwell.claims.SQLiteClaims(path)"
            )
        return 0
    if isinstance(claims, type) or not all(hasattr(claims, m) for m in ("claim", "finish", "last")):
        raise TypeError(
            "claims must be a store such as tickwell.claims.SQLiteClaims(path), with claim(), "
            f"finish() and last(), not {type(claims).__name__}"
        )
    if name is None or name == "":
        raise ValueError("claims needs a name that every process shares: add name='nightly'")
    return catch_up_ns


def claimed_call(owner: Owner, claims: Any, name: Any, calendar: Calendar, fn: Any) -> SlotCall:
    placement = owner.placement
    on_asyncio = (
        owner.loop.awaits
        if placement is None
        else (isinstance(placement, External) and placement.asyncio_host is not None)
    )
    run = _await_claimed if on_asyncio else _run_claimed
    return _ClaimedCall(partial(run, claims, name), calendar, fn)


class _ClaimedCall(SlotCall):
    def __init__(self, run: Callable[..., Any], calendar: Calendar, fn: Any) -> None:
        self.fn = fn
        self._run = run
        self._calendar = calendar

    def __call__(self, *args: Any) -> Any:
        return self._run(self._calendar.slot, self.fn, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._run, self._calendar.slot, self.fn)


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
