"""A timer that a subclass's loop has polled, and has yet to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tickwell._jobs.config import JobConfig
from tickwell._jobs.timer import Timer
from tickwell._loop.base_loop import BaseLoop
from tickwell._util import native
from tickwell._util.public import public, refuse_copy


class PolledTimer:
    __slots__ = ("_deadline", "_sequence", "_thread", "_timer")

    if TYPE_CHECKING:
        _timer: Timer | None
        _deadline: int
        _sequence: int
        _thread: int  # The one that polled it, which has shown that it is the loop.

    def run(self) -> None:
        """Run the job once, unless it has been cancelled or moved since it was polled."""
        timer = self._timer
        if timer is not None:
            if native.thread_id() != self._thread:
                require_loop(timer._config, "run")
            self._timer = None
            if timer._queued_sequence == self._sequence:
                loop_of(timer._config).start_here(None, timer, self._deadline, True)


@public()
class ScheduledTask(PolledTimer):
    """A timer that `poll_scheduled_task` has taken from the queue."""

    __slots__ = ()
    __reduce_ex__ = refuse_copy

    def __init__(self, *args: object) -> None:
        raise TypeError("a ScheduledTask comes from an executor's poll_scheduled_task()")


native.recycle(ScheduledTask)
_ScheduledTask = ScheduledTask  # Compiled, this is a C variable.


def poll(loop: BaseLoop, by: int) -> ScheduledTask | None:
    timer = loop.poll(by)
    if timer is None:
        return None
    polled = _ScheduledTask.__new__(_ScheduledTask)
    polled._timer, polled._thread = timer, native.thread_id()
    polled._deadline, polled._sequence = timer._queued_deadline, timer._queued_sequence
    return polled


def require_loop(config: JobConfig, method: str) -> None:
    if not config.loop.in_loop():
        raise RuntimeError(f"{method}() is for the loop thread: get there with execute()")


def loop_of(config: JobConfig) -> BaseLoop:
    return config.loop  # type: ignore[return-value]  # Every loop is one, and `cast` costs a call.
