"""The slots of a cron expression. They are compared in UTC, never as local times."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim

from tickwell._calendar.crontab import read_expression, read_zone
from tickwell._util.durations import to_datetime, to_wall_ns
from tickwell._util.states import ASAP, NEVER

_SECOND_NS = 10**9
_MOST_COUNTED = 100_000  # missed slots: counting more would hold up the loop


def cron_times(
    expression: str, *, tz: str | tzinfo, after: datetime | None = None
) -> Iterator[datetime]:
    """The coming slots of `expression`, in the zone `tz`, after now or the aware `after`."""
    cron = Cron(expression, tz)
    start = to_wall_ns(datetime.now(UTC) if after is None else after, "after")
    return map(cron.slot, cron.slots(start))


class Cron:
    """The cadence of a cron job."""

    period_ns: int | None = None

    def __init__(self, expression: str, tz: str | tzinfo) -> None:
        self._expression = read_expression(expression)
        self._zone = read_zone(tz)
        self._begun = ASAP  # the latest slot to run, which a step back must not bring again
        minute, hour = self._expression.split()[-5:-3]
        # Debian's rule: such a job happens once whatever the clocks do. The others keep pace.
        self._by_local_time = not (minute.startswith("*") or hour.startswith("*"))

    def slots(self, after: int) -> Iterator[int]:
        """Each strictly later than the last, which cronsim does not promise in a repeated hour."""
        start = self.slot(after)
        times: Iterator[datetime]
        if self._by_local_time:  # cronsim applies that rule to five fields only
            times = map(self._place, CronSim(self._expression, start.replace(tzinfo=None)))
        else:
            times = CronSim(self._expression, start)
        for instant in map(_ns, times):
            if instant == NEVER:
                return
            if instant > after:
                after = instant
                yield instant

    def _place(self, local: datetime) -> datetime:
        """A repeated local time means the first. A skipped one means the end of the gap."""
        while True:
            placed = local.replace(tzinfo=self._zone, fold=0)
            if self.slot(_ns(placed)).replace(tzinfo=None) == local or _ns(placed) == NEVER:
                return placed
            local = local.replace(second=0) + timedelta(minutes=1)

    def slot(self, due: int) -> datetime:
        return to_datetime(due).astimezone(self._zone)

    def from_now(self, now: int) -> int:
        return next(self.slots(max(now, self._begun)), NEVER)

    def first(self, now: int, catch_up_ns: int) -> int:
        """The latest slot if it is no older than `catch_up_ns`, or else the next."""
        latest = self._latest(max(now - catch_up_ns - 1, 0), now) if catch_up_ns else None
        return self.from_now(now) if latest is None else latest

    def begin(self, due: int, now: int) -> tuple[int, int]:
        missed = 0
        if now - due >= _SECOND_NS:
            missed = sum(1 for _ in itertools.islice(self._between(due, now), _MOST_COUNTED))
        self._begun = (missed and self._latest(due, now)) or due
        return self._begun, missed

    def after(self, due: int, now: int, jitter: int) -> tuple[int, int]:
        return self.from_now(due), 0  # if that has passed, `begin` will catch up

    def _between(self, start: int, end: int) -> Iterator[int]:
        return itertools.takewhile(lambda slot: slot <= end, self.slots(start))

    def _latest(self, start: int, end: int) -> int | None:
        """The last slot after `start` and up to `end`, looking further and further back."""
        reach = _SECOND_NS
        while True:
            latest = max(self._between(max(end - reach, start), end), default=None)
            if latest is not None or end - reach <= start:
                return latest
            reach *= 2


def _ns(when: datetime) -> int:
    return to_wall_ns(when, "slot")
