"""A claim that is made where the job runs, just before the call, perhaps in another process."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import Any

from tickwell._cron.store_threads import call_store
from tickwell._cron.ticket import FinishFailed, Ticket
from tickwell._jobs.cadence import SlotCall
from tickwell._util.errors import RejectedError, SlotTaken, StopRepeating, log, not_awaited, quote


class ClaimedCall(SlotCall):
    def __init__(self, fn: Any, new_ticket: Callable[[], Ticket | None], on_asyncio: bool) -> None:
        self.fn = fn
        self._new_ticket = new_ticket
        self._run = _await_claimed if on_asyncio else _run_claimed

    def __call__(self, *args: Any) -> Any:
        return self._run(self._new_ticket(), self.fn, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._run, self._new_ticket(), self.fn)


def _run_claimed(ticket: Ticket | None, fn: Any, *args: Any) -> None:
    if ticket is None or not _claim(ticket):
        raise SlotTaken
    try:
        if isinstance(result := fn(*args), CoroutineType):
            result.close()
            raise not_awaited(ticket.name)
    except BaseException as error:
        _finish(ticket, error)
        raise
    _finish(ticket, None)


async def _await_claimed(ticket: Ticket | None, fn: Any, *args: Any) -> None:
    if ticket is None or not await _off_loop(_claim, ticket):
        raise SlotTaken
    try:
        if isinstance(result := fn(*args), CoroutineType):
            await result
    except GeneratorExit:  # The loop has closed under us, and nothing can be awaited.
        raise
    except BaseException as error:
        await _off_loop(_finish, ticket, error)
        raise
    await _off_loop(_finish, ticket, None)


def _off_loop(step: Callable[..., Any], ticket: Ticket, *args: Any) -> Any:
    from asyncio import wrap_future

    return wrap_future(call_store(ticket.store, partial(copy_context().run, step, ticket, *args)))


def _claim(ticket: Ticket) -> bool:
    _, answer = ticket.claim()
    if not answer.won and answer.token and answer.token.startswith(ticket.claimant):
        raise RejectedError(
            f"job {quote(ticket.name)} had already started for {ticket.slot} when its run_on "
            "executor repeated it, as Dask does when a worker dies. It is not run again: "
            "to allow that, give it a lease="
        )
    return answer.won


def _finish(ticket: Ticket, outcome: BaseException | None) -> None:
    try:
        ok = outcome is None or isinstance(outcome, StopRepeating)
        ticket.store.finish(ticket.name, ticket.slot, ok)
    except Exception as error:
        if isinstance(outcome, Exception | None):
            raise FinishFailed(error, outcome) from error
        # Ctrl-C or a cancellation has to travel on as itself.
        log.exception("the outcome of job %s could not be recorded", quote(ticket.name))
