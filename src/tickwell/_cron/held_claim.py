"""A claim that the scheduling process makes and holds, for all the tries of one run.

Once it is won, it has a thread of its own, which renews the lease and records the outcome. So
neither waits for the loop, a pool or another job, and ending a run takes no lock of ours.
"""

from __future__ import annotations

import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tickwell._cron.claimed_calendar import ClaimedCalendar, report
from tickwell._cron.store_threads import call_store
from tickwell._cron.ticket import ClaimFailed, Ticket
from tickwell._placement.supervised import Claim
from tickwell._util import process
from tickwell._util.clock import system_now
from tickwell._util.durations import SECOND
from tickwell._util.errors import log, quote
from tickwell._util.states import NEVER
from tickwell._util.threads import Wakeup, start_thread

T = TypeVar("T")


class HeldClaim(Claim):
    _ticket: Ticket
    _token: str

    def __init__(self, calendar: ClaimedCalendar, job: Any) -> None:
        self._calendar = calendar
        self._job = job
        self._forks = process.forks
        self._held_until = NEVER  # Counted from before we asked, so it is never after the store's.
        self._given_up = False
        self._ok: bool | None = None
        self._ended = Wakeup()
        self._finished: Future[None] = Future()

    def lost(self) -> bool:
        """A late renewal can save a lease that lapsed unnoticed, but not once a run was told."""
        if system_now() >= self._held_until:
            self._given_up = True
        return self._given_up

    def acquire(self) -> Future[bool]:
        return self._in_step(call_store(self._calendar.store, self._claim))

    def finish(self, ok: bool | None) -> Future[None]:
        self._ok = ok
        self._ended.set()
        return self._in_step(self._finished)

    def _in_step(self, future: Future[T]) -> Future[T]:
        if self._job._owner.loop.inline:  # Virtual time must not move on without the answer.
            future.exception()
        return future

    def _claim(self) -> bool:
        calendar = self._calendar
        if (ticket := calendar.new_ticket()) is None:
            with suppress(Exception):  # It is only for the log, and the next claim looks too.
                if unfinished := calendar.store._find_unfinished(calendar.name):
                    calendar.note_unfinished(unfinished)
            return False
        asked = system_now()
        self._ticket, (self._token, answer) = ticket, ticket.claim()
        if answer.unfinished is not None:
            calendar.note_unfinished(answer.unfinished)
        if not answer.won:
            return False
        try:
            if ticket.lease_ns is not None:
                self._held_until = asked + ticket.lease_ns
                if system_now() - asked > ticket.lease_ns // 3:  # The answer was long in coming.
                    self._renew(ticket.lease_ns)
            start_thread("tickwell-claim", self._hold)
        except Exception as error:
            raise ClaimFailed(error, self._token) from error
        calendar.note_won()
        return True

    def _hold(self) -> None:
        lease_ns = self._ticket.lease_ns
        wait_ns = NEVER if lease_ns is None else lease_ns // 3
        # Where this thread cannot be a daemon, exit waits for it to notice.
        longest_ns = NEVER if process.DAEMONS_ALLOWED else SECOND
        while not self._ended.wait(min(wait_ns, longest_ns)):
            if process.has_exited() or self._forks != process.forks:  # Greenlets outlive a fork.
                return
            if lease_ns is not None and self._held_until:
                try:
                    self._renew(lease_ns)
                    wait_ns = lease_ns // 3
                except Exception:  # If it lasts, the lease is lost, and that is logged.
                    wait_ns = _retry_ns(lease_ns)
        self._record(None if self._given_up else self._ok)

    def _renew(self, lease_ns: int) -> None:
        ticket, asked = self._ticket, system_now()
        held = ticket.store._renew(ticket.name, self._token, lease_ns)
        self._held_until = asked + lease_ns if held else 0

    def _record(self, ok: bool | None) -> None:
        """The job goes on after one attempt. The others are to keep a finished slot from a redo."""
        lease_ns, held, recorded = self._ticket.lease_ns, True, False
        try:
            held, recorded = self._write(ok), True
        except BaseException as error:
            report(self._job, error)
        finally:
            if lease_ns is not None and (ok is None or not held):
                self._calendar.note_abandoned()
            if self._given_up or not held:
                self._warn_lost()
            self._finished.set_result(None)
        if recorded or lease_ns is None:
            return
        give_up = system_now() + lease_ns
        while system_now() < give_up and not process.has_exited():
            time.sleep(_retry_ns(lease_ns) / 1e9)
            with suppress(Exception):
                self._write(ok)
                return

    def _write(self, ok: bool | None) -> bool:
        """Returns whether the claim was still ours."""
        store, name = self._ticket.store, self._ticket.name
        if self._ticket.lease_ns is None:
            store.finish(name, self._ticket.slot, bool(ok))
            return True
        if ok is None:
            return bool(store._renew(name, self._token, 0))
        return bool(store._finish(name, self._token, ok))

    def _warn_lost(self) -> None:
        log.warning(
            "job %s lost its lease during the run for %s, so that run's outcome is not recorded: "
            "give it a lease longer than any pause of the process or outage of the store",
            quote(self._ticket.name),
            self._ticket.slot,
        )


def _retry_ns(lease_ns: int) -> int:
    return min(lease_ns // 10, SECOND)
