"""Tells people what happened, on the loop: the error handler, observers and the log."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tickwell._futures.owner import Loop
from tickwell._futures.run import Run
from tickwell._jobs.task import Task
from tickwell._util.clock import later, system_now
from tickwell._util.durations import MINUTE
from tickwell._util.errors import call_each, log, quote
from tickwell._util.states import FIXED_DELAY, NEVER, PERIODIC, SUBMITTED, TAKEN

Observer = Callable[[Run], object]

_SLICE_NS = 10**6  # Reports hold the loop for this long, and then the due timers have a turn.
_MOST_QUEUED = 1024  # Beyond this many reports, our own workers wait.
_BETWEEN_SLICES_NS = 10**8  # A loop that is away for longer has stopped delivering.
_MOST_RECORDS = 100  # In a minute, for one job name.


class Throttle:
    """Lets each message through once a minute, and counts those it holds back."""

    _REMEMBERED = 64

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, int]] = {}  # Last let through, and held back since.

    def admit(self, key: Hashable, now: int) -> str | None:
        """None to keep quiet, or else a remark to end the message with."""
        last, held = self._seen.get(key, (now - MINUTE, 0))
        if now - last < MINUTE:
            self._seen[key] = (last, held + 1)
            return None
        self._seen[key] = (now, 0)
        if len(self._seen) > self._REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return f" ({held + 1} times since the last report)" if held else ""


class Reporter:
    def __init__(self, loop: Loop, error_handler: Observer | None, slow_ns: int) -> None:
        self.error_handler = error_handler
        self.slow_ns = slow_ns
        self._loop = loop
        self._repeats: WeakKeyDictionary[object, Throttle] = WeakKeyDictionary()
        self._warnings = Throttle()
        self.reset()

    def reset(self) -> None:
        """Begin with nothing to tell, as a forked child must too."""
        self._queue: deque[tuple[Run, Observer | None]] = deque()
        self._posted = False
        self._delivering_until = 0  # On the system's clock.
        self._minute_ends = -NEVER
        self._logged: dict[str, int] = {}  # Failures by job name, in the present minute.

    def report(self, run: Run, job: Task) -> None:
        """From any thread."""
        handler = None if run.error is None or job._flags & SUBMITTED else self._handler_of(job)
        if self._loop.in_loop():
            self._tell(run, handler)
            return
        self._queue.append((run, handler))
        if not self._posted:  # We write the queue and read this, and the loop does the reverse.
            self._post()

    def _post(self) -> None:
        try:
            self._posted = True
            self._loop.post(self._deliver)
        except BaseException:
            self._posted = False
            raise

    def report_error(self, run: Run, job: Task) -> None:
        """From any thread: an error that is not the outcome of a run, so no observer hears."""
        self._loop.post(partial(self._tell, run, self._handler_of(job), False))

    def _handler_of(self, job: Task) -> Observer:
        scope, handler = job._owner.scope, self.error_handler
        if scope is not None and scope.error_handler is not None:
            handler = scope.error_handler
        return self.log_failure if handler is None else handler

    def wait_for_room(self) -> None:
        """On a worker. A loop that is not delivering may be waiting for this very thread."""
        while len(self._queue) > _MOST_QUEUED and system_now() < self._delivering_until:
            time.sleep(0.001)

    def _deliver(self) -> None:
        """One slice. `_posted` stays set meanwhile, or a pass would come to hold many slices."""
        try:
            self._delivering_until = NEVER
            stop_at = self._loop.now() + _SLICE_NS
            while self._queue and (self._loop.now() <= stop_at or not self._loop.in_loop()):
                self._tell(*self._queue.popleft())
        finally:
            self._delivering_until = system_now() + _BETWEEN_SLICES_NS
            self._posted = bool(self._queue)
            if self._queue:
                self._post()

    def _tell(self, run: Run, handler: Observer | None, observed: bool = True) -> None:
        if handler is not None and not call_each("error handler", [handler], run):
            log.error("job %s failed", quote(run.name), exc_info=run.error)  # Or nobody would know.
        if observed:
            call_each("observer", list(self._loop.observers), run)

    def log_failure(self, run: Run) -> None:
        """The default error handler."""
        now, remark = self._loop.now(), ""
        if run.future._flags & PERIODIC:  # type: ignore[attr-defined]
            throttle = self._repeats.setdefault(run.future, Throttle())
            if (admitted := throttle.admit(_describe(run.error), now)) is None:
                return
            remark = admitted
        if now >= self._minute_ends:
            self.flush()
            self._minute_ends = now + MINUTE
        count = self._logged[run.name] = self._logged.get(run.name, 0) + 1
        if count <= _MOST_RECORDS:
            log.error("job %s failed%s", quote(run.name), remark, exc_info=run.error)
        elif count == _MOST_RECORDS + 1:
            self._loop.call_at(self._minute_ends, partial(self._flush_minute, self._minute_ends))

    def _flush_minute(self, end: int) -> None:
        if end == self._minute_ends:
            self.flush()

    def flush(self) -> None:
        """Log how many failures were held back."""
        logged, self._logged = self._logged, {}
        for name, count in logged.items():
            if count > _MOST_RECORDS:
                more = count - _MOST_RECORDS
                log.error("job %s failed %d more times in that minute", quote(name), more)

    def log_own_error(self, error: BaseException) -> None:
        kind = ("own", type(error).__name__)
        remark = self._warnings.admit(kind, system_now())  # The loop's clock may be what broke.
        if remark is not None:
            log.error("tickwell hit an error of its own%s, and carries on", remark, exc_info=error)

    def warn_slow(self, name: str, took_ns: int) -> None:
        remark = self._warnings.admit(name, self._loop.now())
        if remark is not None:
            log.warning(
                "job %s held the loop for %.3f s%s, and every other job waited: move it off the "
                "loop with run_on=tickwell.blocking()",
                quote(name),
                took_ns / 1e9,
                remark,
            )

    def watch(self, job: Any) -> None:
        """On the loop: a run of a periodic job is leaving it, and may overrun unseen."""
        if job._policy != FIXED_DELAY and self.slow_ns != NEVER:
            two_slots = min(2 * job._period, NEVER) if job._calendar is None else 0
            self._look_at(job, job._runs, max(two_slots, self.slow_ns))

    def _look_at(self, job: Any, runs: int, after_ns: int) -> None:
        deadline = later(self._loop.now(), after_ns)
        job._replace_alarm(self._loop.call_at(deadline, partial(self._check_overrun, job, runs)))

    def _check_overrun(self, job: Any, runs: int) -> None:
        if job._runs > runs + 1 or not job._busy:  # One that has timed out is counted already.
            return
        now, calendar = self._loop.now(), job._calendar
        age = now - job._started if job._active else 0
        if calendar is None:
            due = job._run_deadline if job._load() == TAKEN else job._started
            overran = now - due >= 2 * job._period
        else:
            overran = calendar.missed(self._loop.clock.wall_ns()) > 0
        if not (overran and age >= self.slow_ns):
            self._look_at(job, runs, max(self.slow_ns, min(age, MINUTE) // 4))
            return
        if self._warnings.admit(("overrun", job._name), now) is not None:
            log.warning(
                "job %s (%s) has been running for %.0f s, and its next runs are waiting: %s",
                quote(job._name),
                job.schedule,
                age / 1e9,
                "if it can hang, give it a timeout="
                if getattr(job._owner.placement, "timeout_ns", NEVER) == NEVER
                else "if it has hung, timeout= cannot kill it, so limit the calls that it makes",
            )
        self._look_at(job, runs, MINUTE)


def _describe(error: BaseException | None) -> tuple[type, int]:
    """A hash, since a message can be very long."""
    try:
        return type(error), hash(str(error))
    except Exception:
        return type(error), 0
