"""The timer of `schedule_at`, whose deadline is on the wall clock."""

from datetime import datetime
from typing import TypeVar

from tickwell._jobs.timer import ScheduledFuture
from tickwell._util.durations import clamp, to_datetime
from tickwell._util.states import NEVER

T = TypeVar("T")


class WallTimer(ScheduledFuture[T]):
    """Once it has been moved by a delay, it is aimed again whenever the wall clock steps."""

    when: datetime
    _moved_to: int | None = None  # On the loop's clock.

    def _move_on_wall(self, deadline: int) -> bool:
        if self.done() or self.running():
            return False
        self._moved_to = deadline
        return self._aim(deadline)

    def _aim(self, deadline: int) -> bool:
        loop = self._config.loop
        loop.note_wall_clock()
        left = deadline - loop.now()
        return self._move_to(NEVER if deadline == NEVER else clamp(loop.clock.wall_ns() + left))

    def _is_early(self, deadline: int) -> bool:
        if self._moved_to is not None and self._config.loop.now() < self._moved_to:
            self._aim(self._moved_to)
            return True
        return super()._is_early(deadline)

    def _stepped_back(self, wall_ns: int) -> None:
        if self._moved_to is not None:
            self._aim(self._moved_to)

    def _planned(self) -> tuple[int | None, datetime | None]:
        if self._moved_to is None:
            return self._sort_key()[0], self.when
        return self._moved_to, to_datetime(self._due()).astimezone(self.when.tzinfo)
