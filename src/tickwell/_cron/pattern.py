"""The local times that the fields of a cron expression match. It knows nothing of zones.

A local time is a count of seconds since 1970-01-01 00:00 on the local clock. cronsim reads the
fields and judges each date, but does not search: its search can neither count nor be bounded.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

DAY = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def parse(fields: Sequence[str]) -> CronSim:
    try:
        return CronSim(" ".join(fields), datetime(2000, 1, 1))
    except (CronSimError, TypeError, AssertionError) as error:  # It trips over 5L/2.
        raise ValueError(error) from None


class Pattern:
    """Six fields, seconds first. Every range includes `low` and excludes `high`."""

    __slots__ = ("_dates", "_hours", "_minutes", "_per_day", "_seconds", "fixed_time")

    def __init__(self, fields: Sequence[str]) -> None:
        times = parse([*fields[:3], "*", "*", "*"])
        self._seconds = bytes(sorted(times.seconds))
        self._minutes = bytes(sorted(times.minutes))
        self._hours = bytes(sorted(times.hours))
        self._per_day = len(self._hours) * len(self._minutes) * len(self._seconds)
        self._dates = _shared_dates(*fields[3:])
        self.fixed_time = not (fields[1].startswith("*") or fields[2].startswith("*"))

    def first(self, low: int, high: int) -> int | None:
        for midnight in self._dates.midnights(low, high):
            index = self._count_before(low - midnight)
            if index < self._per_day:
                match = midnight + self._time_of_day(index)
                return match if match < high else None
        return None

    def count(self, low: int, high: int) -> int:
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

    def __init__(self, *fields: str) -> None:
        self._parsed = parse(["0", "0", *fields])
        # Which days match depends only on a month's first weekday and length: 28 cases in all.
        self._days: dict[tuple[int, int], list[int]] = {}

    def midnights(self, low: int, high: int) -> Iterator[int]:
        """The start of each matching date that overlaps the range."""
        today = date.fromordinal(low // DAY + _EPOCH_ORDINAL)
        year, month, earliest = today.year, today.month, today.day
        day_zero = low // DAY - today.day
        while True:
            shape = monthrange(year, month)
            if month in self._parsed.months:
                days = self._matching_days(year, month, shape)
                for day in days[bisect_left(days, earliest) :]:
                    if (midnight := (day_zero + day) * DAY) >= high:
                        return
                    yield midnight
            day_zero += shape[1]
            if (day_zero + 1) * DAY >= high:
                return
            year, month, earliest = year + month // 12, month % 12 + 1, 1

    def _matching_days(self, year: int, month: int, shape: tuple[int, int]) -> list[int]:
        if shape not in self._days:
            dates = (date(year, month, day + 1) for day in range(shape[1]))
            self._days[shape] = [each.day for each in dates if self._parsed.match_day(each)]
        return self._days[shape]


_shared_dates = lru_cache(maxsize=256)(_Dates)
