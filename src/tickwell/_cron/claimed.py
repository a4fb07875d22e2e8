"""Checks the options `claims`, `catch_up` and `lease`, and decides who makes a job's claims."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tickwell._cron.cadence import CronCalendar
from tickwell._cron.claimed_calendar import ClaimedCalendar
from tickwell._cron.claimed_call import ClaimedCall
from tickwell._cron.held_claim import HeldClaim
from tickwell._cron.store import is_shipped
from tickwell._futures.owner import Owner
from tickwell._placement.external import External
from tickwell._util.durations import Duration, positive_ns

if TYPE_CHECKING:
    from tickwell._jobs.task import Task
    from tickwell._placement.supervised import Claim


def claimed(
    owner: Owner,
    slots: CronCalendar,
    fn: Callable[..., Any],
    claims: Any,
    name: str | None,
    catch_up_ns: int,
    lease: Duration | None,
    has_tries: bool,
) -> tuple[ClaimedCalendar, Callable[..., Any], Callable[[Task], Claim] | None]:
    """The job's calendar and callable, and what makes its claims if the callable does not."""
    lease_ns = None if lease is None else positive_ns(lease, "lease")
    _check_store(claims, leased=lease is not None)
    if name is None or name == "":
        raise ValueError("claims needs a name that every process shares: add name='nightly'")
    calendar = ClaimedCalendar(slots, owner.loop.clock.wall_ns, claims, name, catch_up_ns, lease_ns)
    if has_tries or lease is not None:
        return calendar, fn, partial(HeldClaim, calendar)
    return calendar, ClaimedCall(fn, calendar.new_ticket, _runs_on_asyncio(owner)), None


def _check_store(claims: Any, leased: bool) -> None:
    if claims is None:
        example = "add claims=tickwell.claims.SQLiteClaims(path)"
        if leased:
            raise TypeError(f"lease needs a store to keep it in: {example}")
        raise ValueError(f"catch_up needs claims, to know whether the slot has run: {example}")
    if isinstance(claims, type) or not all(hasattr(claims, m) for m in ("claim", "finish", "last")):
        raise TypeError(
            "claims must be a store such as tickwell.claims.SQLiteClaims(path), with claim(), "
            f"finish() and last(), not {type(claims).__name__}"
        )
    if leased and not (is_shipped(claims, "claim") and is_shipped(claims, "finish")):
        raise TypeError(
            "lease needs tickwell.claims.SQLiteClaims or RedisClaims, with their own claim() and "
            f"finish(), not {type(claims).__name__}: use one of them, or leave out lease"
        )


def _runs_on_asyncio(owner: Owner) -> bool:
    if owner.placement is None:
        return owner.loop.awaits
    return isinstance(owner.placement, External) and owner.placement.asyncio_host is not None
