"""Tells people what happened: the error handler, observers and the log. Loop thread only."""

import traceback
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from tickwell._copies import copy_of
from tickwell._errors import call_each, log
from tickwell._run import Run

Observer = Callable[[Run], object]

_MINUTE = 60 * 10**9


class Throttle:
    """Lets each message through once a minute, and counts those it holds back."""

    _REMEMBERED = 64

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, int]] = {}  # last let through, held back since

    def admit(self, key: Hashable, now: int) -> str | None:
        """None to keep quiet, or else a remark to end the message with."""
        last, held = self._seen.get(key, (now - _MINUTE, 0))
        if now - last < _MINUTE:
            self._seen[key] = (last, held + 1)
            return None
        self._seen[key] = (now, 0)
        if len(self._seen) > self._REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return f" ({held + 1} times since the last report)" if held else ""


class Monitor:
    def __init__(self, clock: Any, observers: list[Observer]) -> None:
        self.error_handler: Observer = self.log_failure
        self._observers: list[Observer] = observers
        self._clock = clock
        self._failures: WeakKeyDictionary[object, Throttle] = WeakKeyDictionary()
        self._slow_jobs = Throttle()

    def report(self, runs: list[Run], to_handler: bool) -> None:
        """Report the run in `runs`, and empty it, so that a repeat does nothing."""
        while runs:
            run = runs.pop()
            if to_handler and not call_each("error handler", [self.error_handler], run):
                log.error("job %r failed", run.name, exc_info=run.error)  # or nobody would know
            call_each("observer", copy_of(self._observers), run)

    def log_failure(self, run: Run) -> None:
        """The default error handler."""
        throttle = self._failures.setdefault(run.future, Throttle())
        failure = "".join(traceback.format_exception_only(run.error))
        remark = throttle.admit(failure, self._clock.now_ns())
        if remark is not None:
            log.error("job %r failed%s", run.name, remark, exc_info=run.error)

    def warn_slow(self, name: str, took_ns: int) -> None:
        remark = self._slow_jobs.admit(name, self._clock.now_ns())
        if remark is not None:
            log.warning(
                "job %r held the loop for %.3f s%s, and every other job waited: move it off the "
                "loop with run_on=tickwell.blocking()",
                name,
                took_ns / 1e9,
                remark,
            )
