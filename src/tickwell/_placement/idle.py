"""When the threads of a ScheduledExecutor end for want of work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tickwell._util.states import NEVER

if TYPE_CHECKING:
    from tickwell._loop.event_loop import EventLoop


class IdlePolicy:
    def __init__(self, timeout_ns: int, process_wide: bool) -> None:
        self.pinned = False  # Whether `start()` has been called.
        self.hurry: set[object] = set()  # The callers who are waiting for the threads to end.
        self._timeout_ns = timeout_ns
        self._process_wide = process_wide

    def timeout_ns(self, loop: EventLoop, essential: bool) -> int:
        """For one thread. The loop's and the first worker are the `essential` ones."""
        if essential and self.is_pinned(loop):
            return NEVER
        return 0 if self.hurry else self._timeout_ns

    def is_pinned(self, loop: EventLoop) -> bool:
        return self.pinned or (self._process_wide and loop.has_served)
