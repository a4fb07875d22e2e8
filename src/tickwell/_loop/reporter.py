"""Tells people what happened, on the loop: the error handler, observers and the log."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from weakref import WeakKeyDictionary

from tickwell._jobs.job_loop import JobLoop, Report
from tickwell._jobs.run import Observer, Run
from tickwell._jobs.task import Task
from tickwell._jobs.timer import call_at
from tickwell._util.clock import system_now
from tickwell._util.durations import MINUTE
from tickwell._util.errors import call_each, log, quote
from tickwell._util.states import NEVER, PERIODIC, SUBMITTED
from tickwell._util.throttle import Throttle

_SLICE_NS = 10**6  # Reports hold the loop for this long, and then the due timers have a turn.
_MOST_QUEUED = 1024  # Beyond this many reports, our own workers wait.
_PATIENCE_NS = 250_000_000  # A loop that begins no report for this long has stopped delivering.
_MOST_RECORDS = 100  # In a minute, for one job name.


class Reporter:
    def __init__(self, loop: JobLoop, error_handler: Observer | None, slow_ns: int) -> None:
        self.error_handler = error_handler
        self.slow_ns = slow_ns
        self._loop = loop
        self._repeats: WeakKeyDictionary[object, Throttle] = WeakKeyDictionary()
        self.warnings = Throttle()
        self.reset()

    def reset(self) -> None:
        """Begin with nothing to tell, as a forked child must too."""
        self._queue: deque[Report] = deque()
        self._posted = False
        self._delivering_until = 0  # On the system's clock.
        self._minute_ends = -NEVER
        self._logged: dict[str, int] = {}  # Failures by job, in the present minute.

    def prepare(self, run: Run, job: Task, observed: bool = True) -> Report:
        """An error that is not the outcome of a run is not `observed`."""
        scope, handler = job._config.scope, None
        if run.error is not None and not job._flags & SUBMITTED:
            handler = self.error_handler if scope is None else scope.error_handler
            if handler is None:
                handler = self.log_failure if self.error_handler is None else self.error_handler
        observers = ([] if scope is None else list(scope.observers)) if observed else None
        return partial(self._tell, run, handler, observers)

    def send(self, report: Report) -> None:
        """From any thread."""
        if self._loop.in_loop():
            report()
            return
        self._queue.append(report)
        self._loop.is_behind = len(self._queue) > _MOST_QUEUED
        if not self._posted:  # We write the queue and read this, and the loop does the reverse.
            self._post()

    def _post(self) -> None:
        try:
            self._posted = True
            self._loop.post(self._deliver)
        except BaseException:
            self._posted = False
            raise

    def backlog(self) -> int:
        return len(self._queue)

    def wait_for_room(self) -> None:
        """On a worker. A loop that is not delivering may be waiting for this very thread."""
        while len(self._queue) > _MOST_QUEUED and system_now() < self._delivering_until:
            time.sleep(0.001)

    def _deliver(self) -> None:
        """One slice. `_posted` stays set meanwhile, or a pass would come to hold many slices."""
        try:
            stop_at = self._loop.now() + _SLICE_NS
            while self._queue and (self._loop.now() <= stop_at or not self._loop.in_loop()):
                self._delivering_until = system_now() + _PATIENCE_NS
                self._queue.popleft()()
        finally:
            self._posted = bool(self._queue)
            if self._queue:
                self._post()

    def _tell(self, run: Run, handler: Observer | None, observers: list[Observer] | None) -> None:
        if handler is not None and not call_each("error handler", [handler], run):
            log.error("%s failed", run._title, exc_info=run.error)  # Or nobody would know.
        if observers is not None:
            call_each("observer", observers + list(self._loop.observers), run)

    def log_failure(self, run: Run) -> None:
        """The default error handler."""
        now, remark = self._loop.now(), ""
        if isinstance(run.future, Task) and run.future._flags & PERIODIC:
            throttle = self._repeats.setdefault(run.future, Throttle())
            if (admitted := throttle.admit(_describe(run.error), now)) is None:
                return
            remark = admitted
        if now >= self._minute_ends:
            self.flush()
            self._minute_ends = now + MINUTE
        title = run._title
        count = self._logged[title] = self._logged.get(title, 0) + 1
        if count <= _MOST_RECORDS:
            key = "" if run.key is None else f" for the key {quote(run.key)}"
            log.error("%s failed%s%s", title, key, remark, exc_info=run.error)
        elif count == _MOST_RECORDS + 1:
            call_at(self._loop, self._minute_ends, partial(self._flush_minute, self._minute_ends))

    def _flush_minute(self, end: int) -> None:
        if end == self._minute_ends:
            self.flush()

    def flush(self) -> None:
        """Log how many failures were held back."""
        logged, self._logged = self._logged, {}
        for title, count in logged.items():
            if count > _MOST_RECORDS:
                more = count - _MOST_RECORDS
                log.error("%s failed %d more times in that minute", title, more)

    def log_own_error(self, error: BaseException) -> None:
        kind = ("own", type(error).__name__)
        remark = self.warnings.admit(kind, system_now())  # The loop's clock may be what broke.
        if remark is not None:
            log.error("tickwell hit an error of its own%s, and carries on", remark, exc_info=error)

    def warn_slow(self, job: Task, took_ns: int) -> None:
        remark = self.warnings.admit(job._title(), self._loop.now())
        if remark is not None:
            log.warning(
                "%s held the loop for %.3f s%s, and every other job waited: move it off the "
                "loop with run_on=tickwell.blocking()",
                job._title(),
                took_ns / 1e9,
                remark,
            )


def _describe(error: BaseException | None) -> tuple[type, int]:
    """A hash, since a message can be very long."""
    try:
        return type(error), hash(str(error))
    except Exception:
        return type(error), 0
