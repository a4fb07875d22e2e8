"""A run as a series of tries, each with a time limit, around any placement.

A try is an ordinary task to the placement that runs it. Its word settles the races: it begins or
is cancelled, and then it finishes or times out. Tries follow one another, so whoever ends one owns
the run until the next is queued. A function that has timed out cannot be killed, so whatever must
not overlap it waits for its `returned`.

If a step fails, for want of memory or of a clock, the run passes to the loop, which fails it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future as StandardFuture
from contextvars import Context
from functools import partial
from types import CoroutineType
from typing import Any, TypeVar, cast

from tickwell._futures.future import Future
from tickwell._futures.owner import Owner
from tickwell._futures.promise import Promise, new_promise
from tickwell._futures.run import Run
from tickwell._jobs.placement import Placement, RunInFlight, end_again
from tickwell._jobs.retry import Retry
from tickwell._jobs.task import Subtask, Task, TaskFuture, begin, copy_call, new_task, release
from tickwell._jobs.timer import Timer
from tickwell._util import native
from tickwell._util.clock import later
from tickwell._util.errors import SlotTaken, not_awaited, quote
from tickwell._util.states import (
    ASAP,
    CANCELLED,
    CLOSED,
    DAEMON,
    FAILED,
    INTERNAL,
    NEVER,
    PERIODIC,
    RUNNING,
    SCOPED,
    SUBMITTED,
    SUCCEEDED,
)

F = TypeVar("F", bound=Callable[..., None])


def _step(method: F) -> F:
    """For a method that is called by whoever owns the run, and by nobody else."""

    def guarded(run: SupervisedRun, *args: Any) -> None:
        try:
            method(run, *args)
        except BaseException as error:
            run.fail(error)
            raise

    return cast(F, guarded)


class Claim:
    """The right to make one scheduled run, which other processes compete for."""

    def lost(self) -> bool:
        """Whether it may since have passed to another process."""
        raise NotImplementedError

    def acquire(self) -> StandardFuture[bool]:
        """Whether it is ours. An error fails the run. It must not block."""
        raise NotImplementedError

    def finish(self, ok: bool | None) -> StandardFuture[Any]:
        """Record the outcome, or None for a run that was abandoned. It must not block."""
        raise NotImplementedError


class Supervised(Placement):
    def __init__(
        self,
        inner: Owner,
        timeout_ns: int,
        retry: Retry | None,
        new_claim: Callable[[Task], Claim] | None,
    ) -> None:
        self.inner = inner  # It says where the tries run.
        self.awaits = inner.loop.awaits if inner.placement is None else inner.placement.awaits
        self.timeout_ns = timeout_ns
        self.retry = retry
        self._new_claim = new_claim

    def start(self, job: Task, word: int) -> Task | None:
        run = SupervisedRun(self, job, word)
        if self._new_claim is None or not job._flags & PERIODIC:  # An extra run has no slot.
            return run.next_try
        run.claim(self._new_claim)
        return None


class Try(Subtask, TaskFuture[None]):
    run: SupervisedRun
    attempt: int
    returned: Promise[None]
    started: int
    deadline = NEVER
    alarm: Timer | None = None

    def _begin(self, word: int, now: int) -> bool:
        run, loop = self.run, self._owner.loop
        if self._load() != word:  # Shutdown has closed it, and nothing would end a run begun now.
            return False
        if not (run.begun or run.begin(now)):
            self._withdraw()
        elif run.lost_claim():  # That was while it waited for its turn.
            self._close()
        self.returned = new_promise(Promise, self._owner)
        if not self._swap(word, RUNNING):
            return False
        run.returned = self.returned
        copy_call(run.job, self)
        self.started, self.deadline = now, later(now, run.options.timeout_ns)
        # A function on the loop holds up every timer, so there we look only when it returns.
        if self.deadline != NEVER and (loop.awaits or self._owner.placement is not None):
            self.alarm = loop.call_at(self.deadline, self._time_out)
        return True

    def _time_out(self) -> None:
        error = self._timeout_error()
        if self._swap(RUNNING, FAILED):
            remote = self._owner.loop.run_of.get(self)
            try:
                self.run.try_ended(self, None, error, False)
            finally:
                if remote is not None:
                    remote.stop(if_queued=True)

    def _timeout_error(self) -> TimeoutError:
        seconds = self.run.options.timeout_ns / 1e9
        return TimeoutError(f"job {quote(self._name)} timed out after {seconds:g} s")

    def _finish(self, value: Any, error: BaseException | None, *_: Any) -> None:
        if error is not None and self._load() == ASAP:  # It could not even begin.
            self.run.fail(error)
            return
        if type(value) is CoroutineType:
            value.close()
            value, error = None, not_awaited(self._name)
        if late := self._owner.loop.now() > self.deadline:
            value, error = None, self._timeout_error()
        if self._swap(RUNNING, FAILED if late else SUCCEEDED):
            self.run.try_ended(self, value, error, True)
        else:
            self._let_go()

    def _abort(self, state: int = CANCELLED) -> None:
        won = self._swap(RUNNING, SUCCEEDED)
        self._let_go()
        if won:
            self.run.abort()

    def _let_go(self) -> None:
        if self.cancelled() or self._load() > RUNNING:  # It never began.
            return
        if self.alarm is not None:
            self.alarm._withdraw()
        self._fn, self._args, self._context, self.alarm = None, (), None, None
        self.returned.try_set_result(None)

    def _stop_requested(self) -> bool:
        run, word = self.run, self._load()
        late = word == FAILED or (word == RUNNING and self._owner.loop.now() > self.deadline)
        return late or run.lost_claim() or run.job._stop_requested()

    def _job(self) -> Future[Any]:
        return self.run.job._job()  # type: ignore[no-any-return]

    def _describe(self, started: int, finished: int | None, error: BaseException | None) -> Run:
        return self.run.job._describe(self.run.started, finished, error)  # type: ignore[no-any-return]


class SupervisedRun(RunInFlight):
    def __init__(self, options: Supervised, job: Task, word: int) -> None:
        self.options = options
        self.job: Any = job
        self.begun = False
        self.started = 0
        self.returned: Promise[None] | None = None  # That of the latest try to begin.
        self._loop = job._owner.loop
        self._word = word
        self._claim: Claim | None = None
        self._last_try: Try | None = None
        self._last_error: BaseException | None = None
        self._backoff: Timer | None = None
        self._stopping = False  # Whether its coroutine has been asked to stop.
        self._aborted = False
        self._fault: BaseException | None = None
        self.next_try: Try | None = self._new_try(1)

    def _new_try(self, attempt: int) -> Try:
        flags = self.job._flags & (SCOPED | DAEMON) | INTERNAL
        next_try: Try = new_task(Try, self.options.inner, ASAP, flags, None, ())
        next_try.run, next_try.attempt, next_try._name = self, attempt, self.job._name
        next_try.add_done_callback(self._try_cancelled)  # Its other endings call no callbacks.
        return next_try

    def begin(self, now: int) -> bool:
        if begin(self.job, self._word, now):
            self.begun, self.started = True, now
            self._loop.add_run(self, self.job)
        return self.begun

    @_step
    def claim(self, new_claim: Callable[[Task], Claim]) -> None:
        if self.begin(self._loop.now()):
            claim = new_claim(self.job)
            claim.acquire().add_done_callback(partial(self._claimed, claim))
        else:
            release(self.job)

    @_step
    def _claimed(self, claim: Claim, answer: StandardFuture[bool]) -> None:
        if answer.cancelled():
            self.end(None, None, CLOSED)
        elif (error := answer.exception()) is not None or not answer.result():
            self.end(None, SlotTaken() if error is None else error)
        else:
            self._claim = claim
            self._queue_try()

    def lost_claim(self) -> bool:
        return (claim := self._claim) is not None and claim.lost()

    @_step
    def try_ended(self, ended: Try, value: Any, error: Any, returned: bool) -> None:
        if returned:
            ended._let_go()
        ended._forget_callbacks()
        self._last_try, broken = ended, [None]
        retry, wait_ns = self.options.retry, None
        if error is not None and retry is not None and ended.attempt < retry._attempts:
            context = Context() if self.job._context is None else self.job._context.copy()
            question = (error, ended.attempt, self._loop.random)
            wait_ns = native.call(context, retry._next_wait_ns, question, broken)
        deadline = NEVER if wait_ns is None else later(self._loop.now(), wait_ns)
        if deadline == NEVER or self._must_end():
            self.end(value, error if broken[0] is None else broken[0])
            return
        self._last_error = error
        self.next_try = self._new_try(ended.attempt + 1)
        ended.returned.add_done_callback(partial(self._back_off, deadline))
        self.reconsider()

    @_step
    def _back_off(self, deadline: int, _: object) -> None:
        backoff = self._backoff = self._loop.call_at(deadline, self._queue_try)
        if (next_try := self.next_try) is None or next_try.cancelled():
            backoff._withdraw()

    def _queue_try(self) -> None:
        if (next_try := self.next_try) is not None:
            try:
                self._loop.enqueue(next_try)
            except Exception:  # A subclass's `execute` has refused it.
                next_try._close()

    def _must_end(self) -> bool:
        if self._stopping or self.lost_claim() or self.job._stop_requested():
            return True
        return self._loop.timer_cutoff < NEVER - 1 and not getattr(self.job, "final", False)

    def reconsider(self) -> None:
        next_try = self.next_try
        if next_try is not None and next_try.attempt > 1 and self._must_end():
            self.cancel_next_try(self._cancelled_as())

    def _cancelled_as(self) -> int:
        """A holder who cancels a job wants to hear no more of it. Shutdown tells of its error."""
        by_holder = self._stopping or self.job._job()._load() == CANCELLED
        return CANCELLED if by_holder and not self._gave_up() else CLOSED

    def _gave_up(self) -> bool:
        scope = self.job._owner.scope
        return self._loop.halted() or (scope is not None and scope.gave_up)

    def cancel_next_try(self, state: int = CANCELLED) -> bool:
        next_try = self.next_try
        if next_try is None or next_try.attempt == 1 or not next_try._swap(ASAP, state):
            return False
        next_try._repair()
        return True

    @_step
    def _try_cancelled(self, cancelled: Try) -> None:
        if not cancelled.cancelled():
            return
        if self.begun:
            self.end(None, self._last_error, cancelled._load())
        else:
            self.next_try = None
            release(self.job)

    def stop(self, if_queued: bool = False) -> None:
        if self.options.awaits:  # It may answer with an error of its own, or have just failed.
            self._stopping = True
            self.reconsider()
        if self.next_try is not None and (remote := self._loop.run_of.get(self.next_try)):
            remote.stop()

    @_step
    def abort(self) -> None:
        """Its try was cancelled while it ran, so the run has no outcome for its claim."""
        self._aborted = True
        self.end(None, self._last_error, CLOSED if self._gave_up() else CANCELLED)

    def fail(self, fault: BaseException) -> None:
        """The run is its own message, as there may be no memory for another."""
        self._fault = fault
        self._loop.post(self)

    def __call__(self) -> None:
        """On the loop: end the run with its fault, wherever that left it. It can be repeated."""
        if self._fault is None:
            return
        self._stop_trying()
        if self.returned is not None and not self.returned.done():
            self.returned.add_done_callback(lambda _: self._loop.post(self))
            return
        self._finish_claim(False, int)
        end_again(self.job, self, None, self._fault, self.started)
        if self.job._owner.scope is not None:
            self.job._owner.scope.discard(self)
        self._fault = self._last_try = None

    def _stop_trying(self) -> None:
        if self.next_try is not None:
            self.next_try._forget_callbacks()
            self.next_try._withdraw()
        if self._backoff is not None:
            self._backoff._withdraw()
        self.next_try = self._backoff = self._last_error = None

    @_step
    def end(self, value: Any, error: BaseException | None, cancelled_as: int | None = None) -> None:
        """End the run now. Its claim and its job are let go once its function has returned."""
        self._stop_trying()
        failure = self.job._failure(error)
        abandoned = self._aborted or (cancelled_as is not None and error is None)
        ok = None if abandoned else failure is None
        report = partial(self._report, value, error, cancelled_as)
        if self.returned is None or self.returned.done():
            self._finish_claim(ok, partial(report, True))
            return
        if self.job._owner.scope is not None:
            self.job._owner.scope.members[self] = None
        try:
            report(False)
        finally:
            self.returned.add_done_callback(lambda _: self._finish_claim(ok, self._let_go))

    @_step
    def _finish_claim(self, ok: bool | None, then: Callable[[], object]) -> None:
        claim, self._claim = self._claim, None
        if claim is None:
            then()
        else:
            claim.finish(ok).add_done_callback(lambda _: then())

    @_step
    def _report(
        self, value: Any, error: BaseException | None, cancelled_as: int | None, returned: bool
    ) -> None:
        job, loop, last_try, self._last_try = self.job, self._loop, self._last_try, None
        if returned:
            self.thread = threading.get_ident()  # Callbacks run here, and one may call shutdown().
            loop.run_of.pop(job, None)
        try:
            by_shutdown = cancelled_as == CLOSED and error is not None
            if cancelled_as is None or (by_shutdown and job._job()._flags & PERIODIC):
                job._finish(value, error, self.started, last_try, returned)
                return
            job._abort(cancelled_as)
            if by_shutdown and not job._flags & SUBMITTED:
                run = job._describe(self.started, loop.now(), error)
                run._task = last_try
                loop.report(run, job)
            if returned:
                release(job)
        finally:
            if returned:
                loop.remove_run(self)

    @_step
    def _let_go(self) -> None:
        self._loop.run_of.pop(self.job, None)
        release(self.job)
        if self.job._owner.scope is not None:
            self.job._owner.scope.discard(self)
        self._loop.remove_run(self)
