"""Random delays."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tickwell._util.clock import later

if TYPE_CHECKING:
    from random import Random


def draw(random: Random | None, most: int) -> int:
    """From 0 to `most`. By default it is the system's: forked workers must not draw alike."""
    if random is None:
        return int.from_bytes(os.urandom(16)) % (most + 1)
    return random.randint(0, most)


class Jitter:
    """Delays deadlines, and remembers the latest delay, so that the grid can ignore it."""

    def __init__(self, most_ns: int, random: Random | None) -> None:
        self._most_ns = most_ns
        self._random = random
        self._latest = (0, 0)

    def add(self, tick: int, not_before: int) -> int:
        deadline = max(later(tick, draw(self._random, self._most_ns)), not_before)
        self._latest = (deadline, tick)
        return deadline

    def tick_of(self, deadline: int) -> int:
        """A deadline that we did not write becomes the new grid."""
        written, tick = self._latest
        return tick if deadline == written else deadline
