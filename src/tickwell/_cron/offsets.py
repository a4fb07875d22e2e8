"""Divides time, in seconds since the Unix epoch, at a zone's clock changes.

A tzinfo cannot list its changes, so they are found by sampling its offset and bisecting.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tickwell._util.durations import SECOND, to_datetime

_SECOND = timedelta(seconds=1)
# No zone has undone a change within three days, and no change repeats as much local time.
_STRIDE = 3 * 86_400
_BLOCK = 120 * _STRIDE


class Span(NamedTuple):
    """From `start` until just before `end`, local time is `offset` ahead of UTC."""

    start: int
    end: int
    offset: int
    reached: int  # The local time that the clock had come to at the last change.


class Zone:
    """Stands for a tzinfo, which may be unhashable, in caches. None is the C library's zone."""

    __slots__ = ("name", "tzinfo")

    def __init__(self, tz: tzinfo | None) -> None:
        self.tzinfo = tz
        self.name: str | None = None  # What another process can find it by.
        if tz is None:
            self.name = "local"
        elif tz is UTC:
            self.name = "UTC"
        elif isinstance(tz, ZoneInfo):
            self.name = tz.key

    def offset(self, instant: int) -> int:
        # A tzinfo that ignores `fold` gives the wrong utcoffset() in a repeated hour.
        utc = to_datetime(instant * SECOND)
        return (utc.astimezone(self.tzinfo).replace(tzinfo=UTC) - utc) // _SECOND

    def spans(self, start: int, end: int) -> Iterator[Span]:
        """Consecutive spans that cover exactly the range from `start` until `end`."""
        while start < end:
            for span in _spans_of_block(self, start // _BLOCK):
                if start < (stop := min(span.end, end)):
                    reached = span.reached
                    if start > span.start:  # A gap lies behind us, but a repeat may go on.
                        reached = max(reached, start + span.offset)
                    yield Span(start, stop, span.offset, reached)
                    start = stop


@lru_cache(maxsize=4096)
def _spans_of_block(zone: Zone, block: int) -> list[Span]:
    # It starts early, because a repeated hour can reach into the block.
    start = known = block * _BLOCK - _STRIDE
    end = (block + 1) * _BLOCK
    offset = zone.offset(start)
    reached = start + offset
    spans = []
    while known < end:
        sample = min(known + _STRIDE, end)
        if zone.offset(sample) == offset:
            known = sample
            continue
        known += bisect_left(range(known, sample), True, key=lambda t: zone.offset(t) != offset)
        spans.append(Span(start, known, offset, reached))
        start, reached, offset = known, known + offset, zone.offset(known)
    return [*spans, Span(start, end, offset, reached)]
