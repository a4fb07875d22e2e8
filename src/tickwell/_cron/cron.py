"""A calendar job's schedule: an expression, in a zone, between a start and an end."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from tickwell._cron.crontab import read_expression
from tickwell._cron.intervals import Interval
from tickwell._cron.offsets import Zone
from tickwell._cron.pattern import EveryDays, Pattern
from tickwell._cron.slots import CalendarSlots, IntervalSlots, PatternSlots
from tickwell._cron.zones import read_zone
from tickwell._util.durations import SECOND, to_datetime, to_wall_ns
from tickwell._util.states import ASAP, NEVER


def cron_times(
    expression: str,
    *,
    tz: str | tzinfo,
    after: datetime | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Iterator[datetime]:
    """The coming slots of `expression`, in the zone `tz`, after now or the aware `after`.

    `start` and `end` are aware and inclusive, as in `schedule_cron`.
    """
    cron = Cron(expression, tz, start, end)
    return _times(cron, to_wall_ns(datetime.now(UTC) if after is None else after, "after"))


def _times(cron: "Cron", slot: int) -> Iterator[datetime]:
    while (slot := cron.next_slot(slot)) != NEVER:
        yield cron.to_datetime(slot)


class Cron:
    """It never changes. Instants are wall-clock nanoseconds, and ranges exclude `after`.

    `text` is for people. `expression` and `zone_name` make the same schedule in another process,
    and do not depend on spaces, case or comments. A tzinfo with no IANA name has no `zone_name`.
    """

    __slots__ = (
        "_after",
        "_slots",
        "_until",
        "_zone",
        "end",
        "expression",
        "start",
        "text",
        "zone_name",
    )

    def __init__(
        self,
        expression: str,
        tz: str | tzinfo,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> None:
        text, self.expression, rule = read_expression(expression)
        self._zone = read_zone(tz)
        self.text = sys.intern(f"{text} {self._zone.tzinfo or 'local'}")
        self.zone_name = self._zone.name
        first = ASAP if start is None else to_wall_ns(start, "start")
        last = NEVER if end is None else to_wall_ns(end, "end")
        if last < first:
            raise ValueError(f"end ({end}) is before start ({start}): swap them, or leave one out")
        self.start, self.end = None if start is None else first, None if end is None else last
        self._after, self._until = first - 1, min(last, NEVER - 1)
        self._slots = _slots_of(rule, self._zone, None if start is None else first)

    def next_slot(self, after: int) -> int:
        """The first slot, or NEVER if none is left."""
        after = max(after, self._after)
        slot = self._slots.first(after, self._until) if after < self._until else None
        return NEVER if slot is None else slot

    def gap_after(self, slot: int) -> int:
        """How long it is until the next slot, as if there were no end."""
        return (self._slots.first(slot, NEVER - 1) or NEVER) - slot

    def latest_slot(self, after: int, until: int) -> int | None:
        after, until = max(after, self._after), min(until, self._until)
        return self._slots.last(after, until) if after < until else None

    def count_slots(self, after: int, until: int) -> int:
        after, until = max(after, self._after), min(until, self._until)
        return self._slots.total(after, until) if after < until else 0

    def to_datetime(self, slot: int) -> datetime:
        return _local_time(self._zone, slot)


def _slots_of(
    rule: Pattern | Interval, zone: Zone, start: int | None
) -> PatternSlots | IntervalSlots | CalendarSlots:
    if isinstance(rule, Pattern):
        return PatternSlots(rule, zone)
    if not rule.calendar:
        return IntervalSlots(rule.seconds * SECOND, start or 0)
    if start is None:
        return PatternSlots(EveryDays(rule.seconds, 0), zone)
    return CalendarSlots(rule.seconds, start, zone)


@lru_cache(maxsize=1024)
def _local_time(zone: Zone, instant: int) -> datetime:
    return to_datetime(instant).astimezone(zone.tzinfo)
