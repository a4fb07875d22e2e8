"""One try of a job that this process has taken, from the scheduler's side.

The scheduler's threads write `started`, `ending` and `refusal`, and then call `returned`, which
hands the try to the poller. The poller writes only `lease`, whole, which they read.
Starting the try races with the poller's abandoning it, and one `setdefault` picks the winner.
"""

import traceback
from collections.abc import Callable
from datetime import datetime

from tickwell._stored import rules
from tickwell._stored.clock import Timekeeper
from tickwell._stored.job import Lease
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import RowId
from tickwell._stored.rules import Ending, Kind, Terms
from tickwell._stored.view import moment
from tickwell._util.errors import StopRepeating, is_ctrl_c

_LONGEST_ERROR = 4000
_SCHEDULER, _POLLER = object(), object()


class HeldTry:
    def __init__(
        self,
        row_id: RowId,
        lease: Lease,
        args: tuple[object, ...],
        terms: Terms,
        launcher: Launcher,
        clock: Timekeeper,
        on_return: Callable[["HeldTry"], None],
    ) -> None:
        self.id = row_id
        self.lease = lease  # As the store last confirmed it.
        self.run = lease.run
        self.extra = lease.last
        self.args = args
        self.terms = terms
        self.launcher = launcher
        self.started = self.is_over = False
        self.ending: Ending | None = None
        self.refusal: BaseException | None = None
        self.unreported: BaseException | None = None  # It was passed over, for a later try.
        self.then: Callable[[], None] | None = None
        self._clock = clock
        self._on_return = on_return
        self._owner: dict[None, object] = {}
        self._turned_away = False
        self._told_to_stop = False

    def holds_lease(self) -> bool:
        return self._clock.latest() < self.lease.expires

    def planned_time(self) -> datetime | None:
        slot, offer = self.run.slot, self.terms.offer
        if slot is None:
            return None
        return moment(slot) if offer is None else offer.schedule.to_datetime(slot)

    def may_start(self, wanted: bool = True) -> bool:
        withdrawn = not self.extra and (self.lease.last or self.launcher.is_paused())
        allowed = wanted and not withdrawn and self.launcher.is_open() and self.holds_lease()
        self.started = allowed and self._falls_to(_SCHEDULER)
        return self.started

    def turned_away(self) -> None:
        self.started, self._turned_away = False, True

    def cancelled(self) -> None:
        self._told_to_stop = True

    def stop_requested(self) -> bool:
        if self.lease.stop or not self.launcher.is_open() or not self.holds_lease():
            self._told_to_stop = True  # It stays so, even if the lease is renewed after all.
        return self._told_to_stop

    def ended(self, error: BaseException | None, timed_out: bool = False) -> bool:
        if not self.started:
            if self._turned_away and self.launcher.is_open():
                self.refusal = error
            return False
        if error is None:
            return self._end("succeeded")
        if isinstance(error, StopRepeating):
            return self._end("stopped repeating")
        if self.lease.last and not self.extra:
            return self._end("failed", error)
        if not timed_out and (
            self._told_to_stop or is_ctrl_c(error) or not self.launcher.is_open()
        ):
            goes_on = not self.extra and rules.may_give_back(self.run, self.terms)
            return self._end("interrupted" if goes_on else "failed", error)
        try:
            wait = self.launcher.retry_wait(error, self.run.failures + 1)
        except BaseException as broken:
            self._end("failed", error)
            if is_ctrl_c(broken):
                raise
            self.launcher.report(broken, self.id[1])
            return True
        return self._end("failed", error) if wait is None else self._end("try later", error, wait)

    def returned(self, then: Callable[[], None] | None = None) -> None:
        if self._falls_to(_SCHEDULER):
            if self.ending is None:
                self.started = False  # A cancel may have won, after `may_start`.
                self._end("unstarted")
            self.then = then
            self._hand_back()
        elif then is not None:
            then()

    def is_waiting(self) -> bool:
        return not self._owner

    def abandon(self) -> None:
        """For the poller: it will never start, unless it has already."""
        if self._falls_to(_POLLER):
            self._end("undone")
            self._hand_back()

    def _falls_to(self, side: object) -> bool:
        return self._owner.setdefault(None, side) is side

    def _hand_back(self) -> None:
        self.args, self.is_over = (), True
        self._on_return(self)

    def _end(self, kind: Kind, error: BaseException | None = None, wait: int = 0) -> bool:
        now = self._clock.earliest()
        wait = wait and wait + self._clock.latest() - now
        self.ending = Ending(kind, now, None if error is None else describe(error), wait)
        goes_on = kind in ("try later", "interrupted")
        self.unreported = error if goes_on else None
        return not goes_on


def describe(error: BaseException) -> str:
    """Its traceback, from the job's own frame on. A long one keeps its start, end and message."""
    frame = error.__traceback__
    while frame and str(frame.tb_frame.f_globals.get("__name__")).startswith("tickwell."):
        frame = frame.tb_next
    text = "".join(traceback.format_exception(type(error), error, frame)).rstrip()
    if len(text) <= _LONGEST_ERROR:
        return text
    part = _LONGEST_ERROR // 4
    summary = "".join(traceback.format_exception_only(error)).rstrip()
    frames = text[: max(text.rfind(summary), 0)].rstrip()
    if len(frames) > 3 * part:
        frames = f"{frames[:part]}\n...\n{frames[-2 * part :]}"
    return f"{frames}\n{summary[:part]}{'...' * (len(summary) > part)}".lstrip()
