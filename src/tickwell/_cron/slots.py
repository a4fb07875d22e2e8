"""The kinds of schedule, as sets of instants in nanoseconds since the Unix epoch.

Every range excludes `after` and includes `until`, and is not empty.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tickwell._cron.offsets import Span, Zone
from tickwell._cron.pattern import EveryDays, Pattern
from tickwell._util.durations import SECOND


class IntervalSlots(NamedTuple):
    """The multiples of `length` since `origin`."""

    length: int
    origin: int

    def first(self, after: int, until: int) -> int | None:
        slot = self._floor(after) + self.length
        return slot if slot <= until else None

    def last(self, after: int, until: int) -> int | None:
        slot = self._floor(until)
        return slot if slot > after else None

    def total(self, after: int, until: int) -> int:
        return (self._floor(until) - self._floor(after)) // self.length

    def _floor(self, instant: int) -> int:
        return instant - (instant - self.origin) % self.length


class PatternSlots(NamedTuple):
    """The instants at which a zone's clock matches a pattern.

    The searches work in whole seconds and are cached, as jobs that are due together ask alike.
    """

    pattern: Pattern | EveryDays
    zone: Zone

    def first(self, after: int, until: int) -> int | None:
        slot = _first(self, after // SECOND + 1, until // SECOND + 1)
        return None if slot is None else slot * SECOND

    def last(self, after: int, until: int) -> int | None:
        slot = _last(self, after // SECOND + 1, until // SECOND + 1)
        return None if slot is None else slot * SECOND

    def total(self, after: int, until: int) -> int:
        return _total(self, after // SECOND + 1, until // SECOND + 1)


class CalendarSlots:
    """`start`, and then its local time every `length` seconds of whole days.

    `start` is a slot even in the second round of a repeated hour. The others keep its fraction of
    a second. No range may begin more than a nanosecond before it.
    """

    __slots__ = ("_fraction", "_later", "_start")

    def __init__(self, length: int, start: int, zone: Zone) -> None:
        second, self._fraction = divmod(start, SECOND)
        self._start = start
        self._later = PatternSlots(EveryDays(length, second + zone.offset(second)), zone)

    def first(self, after: int, until: int) -> int | None:
        if after < self._start:
            return self._start
        slot = self._later.first(after - self._fraction, until - self._fraction)
        return None if slot is None else slot + self._fraction

    def last(self, after: int, until: int) -> int | None:
        slot = self._later.last(max(after, self._start) - self._fraction, until - self._fraction)
        if slot is None:
            return self._start if after < self._start else None
        return slot + self._fraction

    def total(self, after: int, until: int) -> int:
        later = self._later.total(max(after, self._start) - self._fraction, until - self._fraction)
        return later + (after < self._start)


def _local_ranges(slots: PatternSlots, start: int, end: int) -> Iterator[tuple[int, int, Span]]:
    """The ranges of local time whose matches are slots, each with the span that they fall in.

    As in Debian's cron, a fixed time of day happens once whatever the clocks do: a repeated
    time means the first, and a skipped one means the end of the gap.
    """
    for span in slots.zone.spans(start, end):
        low, high = span.start + span.offset, span.end + span.offset
        if slots.pattern.fixed_time:
            if span.reached < low:
                low += 1
                yield span.reached, low, span._replace(end=span.start + 1)
            low = max(low, span.reached)
        if low < high:
            yield low, high, span


def _search(slots: PatternSlots, start: int, end: int) -> int | None:
    for low, high, span in _local_ranges(slots, start, end):
        if (match := slots.pattern.first(low, high)) is not None:
            return max(match - span.offset, span.start)
    return None


_first = lru_cache(maxsize=8192)(_search)


@lru_cache(maxsize=1024)
def _last(slots: PatternSlots, start: int, end: int) -> int | None:
    found = bisect_left(range(start, end), True, key=lambda t: _search(slots, t, end) is None)
    return start + found - 1 if found else None


@lru_cache(maxsize=1024)
def _total(slots: PatternSlots, start: int, end: int) -> int:
    # All the matches in a gap share one second, and are one slot.
    return sum(
        min(slots.pattern.total(low, high), span.end - span.start)
        for low, high, span in _local_ranges(slots, start, end)
    )
