"""The rules of claims and leases. A store only has to apply a rule atomically.

Every rule can be applied twice with the same result, so a call whose reply was lost can be made
again. That is what the token is for: a run that finds its own has already won.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from datetime import datetime
from typing import NamedTuple

from tickwell._cron.record import (
    Holder,
    Record,
    Rule,
    State,
    T,
    decode_slot,
    encode_name,
    encode_slot,
)


class Unfinished(NamedTuple):
    """A leased run that has no outcome. With no time remaining, it has been abandoned."""

    slot_ns: int
    remaining_ns: int


class Answer(NamedTuple):
    """The answer to a claim, and what the claim found."""

    won: bool
    token: str | None  # That of the run that had this slot already.
    unfinished: Unfinished | None


def new_token() -> str:
    return os.urandom(12).hex()  # `random` may have been seeded alike in every process.


def is_shipped(store: object, method: str) -> bool:
    """Whether `method` is a shipped store's. One that a user has replaced must not be bypassed."""
    function = getattr(getattr(store, method), "__func__", None)
    return function is _SHIPPED[method] and hasattr(store, "_apply")  # A wrapper may borrow it.


class Store(ABC):
    @abstractmethod
    def _apply(self, name: bytes, rule: Rule[T]) -> T:
        """Replace the state of `name` as `rule` says, atomically, and return its answer."""

    def claim(self, name: str, slot: datetime) -> bool:
        """Whether the caller, and nobody else, may run this slot."""
        return self._claim(name, slot, new_token()).won

    def finish(self, name: str, slot: datetime, ok: bool) -> None:
        """Record how a claimed run ended, unless a later slot has been claimed."""
        outcome = Record(encode_slot(slot), bool(ok))
        self._apply(encode_name(name), lambda state, now: (_with_outcome(state, outcome), None))

    def last(self, name: str) -> tuple[datetime, bool | None] | None:
        """The latest claimed slot, in UTC, and its outcome: None while it is unfinished."""
        record = self._apply(encode_name(name), lambda state, now: (state, state.record))
        return record and (decode_slot(record.slot), record.ok)

    def _claim(
        self,
        name: str,
        slot: datetime,
        token: str,
        unused: Collection[str] = (),
        lease_ns: int | None = None,
        can_redo: Callable[[], bool] | None = None,
    ) -> Answer:
        """Claim a slot that is new, or held under an `unused` token, or abandoned.

        `can_redo` is asked at the last moment, since a store can keep a claim waiting.
        """
        wanted = encode_slot(slot)

        def rule(state: State, now: int) -> tuple[State, Answer]:
            record, holder = state
            owner = holder.token if holder and holder.slot == wanted else None
            if record == (wanted, None) and (owner == token or owner in unused):
                won, unfinished = True, None
            else:
                unfinished = _unfinished(state, now)
                is_new = record is None or record.slot < wanted
                is_abandoned = owner is not None and unfinished is not None
                is_free = is_new or (is_abandoned and can_redo is not None and can_redo())
                won = is_free and not _remaining_ns(holder, now)
            if won:
                expires = None if lease_ns is None else now + lease_ns // 1000
                state = State(Record(wanted, None), Holder(wanted, token, expires))
            return state, Answer(won, owner, unfinished)

        return self._apply(encode_name(name), rule)

    def _renew(self, name: str, token: str, lease_ns: int) -> bool:
        """Make the lease lapse `lease_ns` from now, unless another run has taken the job."""

        def rule(state: State, now: int) -> tuple[State, bool]:
            record, holder = state
            if holder is None or holder.token != token or holder.expires is None:
                return state, False
            return State(record, holder._replace(expires=now + lease_ns // 1000)), True

        return self._apply(encode_name(name), rule)

    def _finish(self, name: str, token: str, ok: bool) -> bool:
        """Record the outcome and end the lease, unless another run has taken the job."""

        def rule(state: State, now: int) -> tuple[State, bool]:
            record, holder = state
            if holder is None or holder.token != token:
                return state, False
            released = State(record, holder._replace(expires=None))
            return _with_outcome(released, Record(holder.slot, ok)), True

        return self._apply(encode_name(name), rule)

    def _find_unfinished(self, name: str) -> Unfinished | None:
        return self._apply(encode_name(name), lambda state, now: (state, _unfinished(state, now)))


_SHIPPED = {"claim": Store.claim, "finish": Store.finish}


def _with_outcome(state: State, outcome: Record) -> State:
    is_latest = state.record is not None and state.record.slot == outcome.slot
    return state._replace(record=outcome) if is_latest else state


def _remaining_ns(holder: Holder | None, now: int) -> int:
    return max(holder.expires - now, 0) * 1000 if holder and holder.expires else 0


def _unfinished(state: State, now: int) -> Unfinished | None:
    record, holder = state
    if holder is None or holder.expires is None or record != (holder.slot, None):
        return None
    return Unfinished(holder.slot * 1000, _remaining_ns(holder, now))
