"""The four methods with which a subclass's own loop drives its timers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tickwell._futures.owner import Owner
from tickwell._jobs.timer import Timer
from tickwell._loop.base_loop import WALL_CHECK_NS, BaseLoop
from tickwell._util import native
from tickwell._util.durations import to_instant
from tickwell._util.public import public, refuse_copy
from tickwell._util.states import NEVER, RUNNING, TIMER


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
                _on_loop(timer._owner, "run")
            self._timer = None
            if timer._filed_sequence == self._sequence:
                _loop_of(timer._owner).start_here(timer, self._deadline, True)


@public()
class ScheduledTask(PolledTimer):
    """A timer that `poll_scheduled_task` has taken from the queue."""

    __slots__ = ()
    __reduce_ex__ = refuse_copy

    def __init__(self, *args: object) -> None:
        raise TypeError("a ScheduledTask comes from an executor's poll_scheduled_task()")


native.recycle(ScheduledTask)
_ScheduledTask, _NEVER = ScheduledTask, NEVER  # Compiled, these are C variables.


class Polling:
    __slots__ = ()

    if TYPE_CHECKING:
        _job_owner: Any

    def poll_scheduled_task(self, now_ns: int | None = None) -> ScheduledTask | None:
        """Remove and return the earliest timer that is due (by `now_ns`), for you to `run()`."""
        return _poll(_on_loop(self._job_owner, "poll_scheduled_task"), now_ns)  # type: ignore[no-any-return]

    def has_scheduled_tasks(self) -> bool:
        """Whether a timer is due now."""
        loop = _on_loop(self._job_owner, "has_scheduled_tasks")
        return loop.next_deadline(NEVER, True) <= loop.now()

    def next_scheduled_task_ns(self) -> int | None:
        """Nanoseconds until the next deadline, 0 if it has passed, or None if there is none."""
        loop = _on_loop(self._job_owner, "next_scheduled_task_ns")
        deadline, now = loop.next_deadline(WALL_CHECK_NS, True), loop.now()
        return None if deadline == NEVER else max(deadline, now) - now

    def cancel_scheduled_tasks(self) -> None:
        """Cancel every timer and periodic job."""
        for job in _on_loop(self._job_owner, "cancel_scheduled_tasks").jobs():
            if job._flags & TIMER and job._load() > RUNNING:
                job.cancel()


def _poll(loop: BaseLoop, now_ns: Any) -> Any:
    if now_ns is None:
        by = loop.now()
    elif type(now_ns) is int and now_ns >= 0 and now_ns < _NEVER:
        by = now_ns
    else:
        by = to_instant(now_ns, "now_ns")
    timer = loop.poll(by)
    if timer is None:
        return None
    polled = _ScheduledTask.__new__(_ScheduledTask)
    polled._timer, polled._thread = timer, native.thread_id()
    polled._deadline, polled._sequence = timer._filed_deadline, timer._filed_sequence
    return polled


def _on_loop(owner: Owner, method: str) -> BaseLoop:
    if not owner.loop.in_loop():
        raise RuntimeError(f"{method}() is for the loop thread: get there with execute()")
    return _loop_of(owner)


def _loop_of(owner: Owner) -> BaseLoop:
    return owner.loop  # type: ignore[return-value]
