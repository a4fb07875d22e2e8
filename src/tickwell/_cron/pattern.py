"""The local times that the fields of a cron expression match. It knows nothing of zones.

A local time is a count of seconds since 1970-01-01 00:00 on the local clock. cronsim says which
values each field matches, but does not search: its search can neither count nor be bounded.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from cronsim import CronSim, CronSimError

DAY = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_SECOND = timedelta(seconds=1)
_NEW_YEAR = datetime(2000, 1, 1)


def matches(expression: str, start: datetime = _NEW_YEAR) -> Iterator[datetime]:
    """The naive times that match, from `start` on. A bad expression is a ValueError."""
    try:
        return CronSim(expression, start - _SECOND)
    except (CronSimError, TypeError, AssertionError) as error:  # It trips over 5L/2.
        raise ValueError(error) from None


@lru_cache(maxsize=1024)
def _values(expression: str, unit: str, end: datetime, start: datetime = _NEW_YEAR) -> bytes:
    """The `unit`, such as the hour, of each match from `start` until `end`."""
    found = takewhile(lambda match: match < end, matches(expression, start))
    return bytes(getattr(match, unit) for match in found)


class EveryDays(NamedTuple):
    """The local time `origin`, and each multiple of `length` from it. It acts as a `Pattern`."""

    length: int
    origin: int
    fixed_time: bool = True

    def first(self, low: int, high: int) -> int | None:
        return next(iter(self._within(low, high)), None)

    def total(self, low: int, high: int) -> int:
        return len(self._within(low, high))

    def _within(self, low: int, high: int) -> range:
        return range(low + (self.origin - low) % self.length, high, self.length)


class Pattern:
    """Six fields, seconds first. Every range includes `low` and excludes `high`."""

    __slots__ = ("_dates", "_hours", "_minutes", "_per_day", "_seconds", "fixed_time")

    def __init__(self, fields: Sequence[str]) -> None:
        second, minute, hour = fields[:3]
        self._seconds = _values(f"{second} * * * * *", "second", _NEW_YEAR.replace(minute=1))
        self._minutes = _values(f"{minute} * * * *", "minute", _NEW_YEAR.replace(hour=1))
        self._hours = _values(f"0 {hour} * * *", "hour", _NEW_YEAR.replace(day=2))
        self._per_day = len(self._hours) * len(self._minutes) * len(self._seconds)
        self._dates = _shared_dates(*fields[3:])
        self.fixed_time = not (minute.startswith("*") or hour.startswith("*"))

    def first(self, low: int, high: int) -> int | None:
        for midnight in self._dates.midnights(low, high):
            index = self._count_before(low - midnight)
            if index < self._per_day:
                match = midnight + self._time_of_day(index)
                return match if match < high else None
        return None

    def total(self, low: int, high: int) -> int:
        midnights = list(self._dates.midnights(low, high))
        if not midnights:
            return 0
        until_high = (len(midnights) - 1) * self._per_day + self._count_before(high - midnights[-1])
        return until_high - self._count_before(low - midnights[0])

    def _count_before(self, time_of_day: int) -> int:
        """How many of a day's matches come before that second, which may lie outside the day."""
        hour, rest = divmod(time_of_day, 3600)
        minute, second = divmod(rest, 60)
        count = bisect_left(self._hours, hour) * len(self._minutes) * len(self._seconds)
        if 0 <= hour < 24 and hour in self._hours:
            count += bisect_left(self._minutes, minute) * len(self._seconds)
            if minute in self._minutes:
                count += bisect_left(self._seconds, second)
        return count

    def _time_of_day(self, index: int) -> int:
        rest, second = divmod(index, len(self._seconds))
        hour, minute = divmod(rest, len(self._minutes))
        return self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]


class _Dates:
    """The dates that the last three fields match."""

    def __init__(self, day: str, month: str, weekday: str) -> None:
        if next(matches(f"0 0 {day} {month} {weekday}"), None) is None:
            raise ValueError("no date matches")
        self._months = _values(f"0 0 1 {month} *", "month", _NEW_YEAR.replace(year=2001))
        self._in_any_month = f"0 0 {day} * {weekday}"
        # Which days match depends only on a month's first weekday and length: 28 cases in all.
        self._days: dict[tuple[int, int], bytes] = {}

    def midnights(self, low: int, high: int) -> Iterator[int]:
        """The start of each matching date that overlaps the range."""
        today = date.fromordinal(low // DAY + _EPOCH_ORDINAL)
        year, month, earliest = today.year, today.month, today.day
        day_zero = low // DAY - today.day
        while True:
            shape = monthrange(year, month)
            if month in self._months:
                days = self._matching_days(year, month, shape)
                for day in days[bisect_left(days, earliest) :]:
                    if (midnight := (day_zero + day) * DAY) >= high:
                        return
                    yield midnight
            day_zero += shape[1]
            if (day_zero + 1) * DAY >= high:
                return
            year, month, earliest = year + month // 12, month % 12 + 1, 1

    def _matching_days(self, year: int, month: int, shape: tuple[int, int]) -> bytes:
        if shape not in self._days:
            first = datetime(year, month, 1)
            end = first + timedelta(days=shape[1])
            self._days[shape] = _values(self._in_any_month, "day", end, first)
        return self._days[shape]


_shared_dates = lru_cache(maxsize=256)(_Dates)
