"""Sorts timers. Like `_util/native`, it is never compiled, and has a C twin in its .pxd."""

from operator import attrgetter
from typing import Any

_order = attrgetter("_queued_deadline", "_queued_sequence")


def sort(timers: list[Any], start: int) -> None:
    """Put those from `start` on in the order in which they are due."""
    timers[start:] = sorted(timers[start:], key=_order)
