"""Many calls, one run.

Calls gather in a batch, which has one timer. A later call replaces the batch's arguments and
moves its timer, until the batch is sealed: by its run, a flush or a cancel. That is one
compare-and-swap, so each call lands in exactly one batch.

A batch has its timer from the start, so that a close finds it. While an earlier batch is running,
that timer is set for never.
"""

from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Generic, NamedTuple, ParamSpec

from tickwell._executors.protocols import Scheduler
from tickwell._futures.future import Future
from tickwell._helpers.common import check_executor, job_options, mirror
from tickwell._jobs.task import HelperCall
from tickwell._jobs.timer import ScheduledFuture
from tickwell._placement.run_on import RunOn
from tickwell._util import process
from tickwell._util.attributes import set_by_init
from tickwell._util.cell import Cell
from tickwell._util.checks import not_callable
from tickwell._util.clock import later
from tickwell._util.durations import Duration, nonnegative_ns, positive_ns
from tickwell._util.errors import log, quote, wait_for_memory
from tickwell._util.public import public
from tickwell._util.states import NEVER

P = ParamSpec("P")

_USAGE = "Debouncer(executor, delay, fn)"


@public()
class Debouncer(Generic[P]):
    """Call it as you would `fn`, which runs with the latest arguments after `delay` of quiet.

    With `max_wait`, it runs at most that long after the first waiting call. Runs never overlap.
    A waiting call runs at once when its scope closes, or its executor shuts down or exits.
    """

    _executor = set_by_init()
    _batch: "Cell[_Batch | None]" = set_by_init()

    def __init__(
        self,
        executor: Scheduler,
        delay: Duration,
        fn: Callable[P, object],
        *,
        max_wait: Duration | None = None,
        name: str | None = None,
        run_on: RunOn = None,
        context: Context | None = None,
    ) -> None:
        check_executor(executor, _USAGE)
        if not callable(fn):
            raise not_callable(fn, _USAGE, delay)
        self._executor = executor
        self._fn = fn
        self._delay_ns = nonnegative_ns(delay, "delay")
        self._max_wait_ns = NEVER if max_wait is None else positive_ns(max_wait, "max_wait")
        self._job = job_options(fn, name, run_on, context)
        self._batch = Cell(None)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        now = self._executor.clock.now_ns()
        context = copy_context() if self._job["context"] is None else Context()
        call = _Call(partial(self._fn, *args, **kwargs), context)
        due = later(now, self._delay_ns)
        while True:
            batch = self._current()
            if batch is not None and batch.offer(call, due):
                return
            fresh = _Batch(self._executor, self._job, call, due, later(now, self._max_wait_ns))
            try:
                if self._batch.swap(batch, fresh):
                    fresh.follow(batch)
                    return
            except BaseException:  # It is a refusal, or Ctrl-C.
                fresh.abandon(batch)
                raise

    def flush(self) -> Future[Any] | None:
        """Start the waiting call now, and return its future; or None if none is waiting."""
        batch = self._current()
        return batch.promise if batch is not None and batch.hurry() else None

    def cancel(self) -> None:
        """Drop the waiting call, if there is one."""
        batch = self._current()
        if batch is not None:
            batch.drop()

    def _current(self) -> "_Batch | None":
        batch = self._batch.get()
        if batch is not None and batch.forks != process.forks:  # Its timer was the parent's.
            self._batch.swap(batch, None)
            return self._batch.get()
        return batch


class _Call:
    """It brings its caller's context into the job's, where a coroutine finds it too."""

    def __init__(self, call: Callable[[], Any], context: Context) -> None:
        self.call = call
        self._context = context

    def unwrap(self) -> Callable[[], Any]:
        for variable, value in self._context.items():
            variable.set(value)
        return self.call


_NO_CALL = _Call(object, Context())  # For a batch that was dropped as it started. It is harmless.


class _Waiting(NamedTuple):
    call: _Call | None  # It is None once it has been taken to run, or dropped.
    due: int
    sealed: bool = False


class _Batch(HelperCall):
    """It is its own timer's job. Sent to another process, it travels as the bare call."""

    def __init__(
        self, executor: Scheduler, job: dict[str, Any], call: _Call, due: int, latest: int
    ) -> None:
        self.forks = process.forks
        self.promise = executor.new_promise()
        self._done = executor.new_promise()  # Its own run has ended, or will never start.
        self._executor = executor
        self._job = job if job["context"] is not None else {**job, "context": Context()}
        self._latest = latest
        self._waiting = Cell(_Waiting(call, min(due, latest)))
        self._behind: _Batch | None = None  # It waits for the run of this one.
        self._sent: _Call | None = None
        self._timer: ScheduledFuture[Any] | None = None

    def offer(self, call: _Call, due: int) -> bool:
        old = self._change(lambda w: w if w.sealed else _Waiting(call, min(due, self._latest)))
        if not old.sealed and old.due != self._latest:  # At its limit, it is left to fire.
            self._move()
        return not old.sealed

    def hurry(self) -> bool:
        now = self._executor.clock.now_ns()
        old = self._change(lambda w: _Waiting(w.call, min(w.due, now), sealed=True))
        if old.due > now:
            self._move()
        return old.call is not None

    def drop(self) -> None:
        if self._take() is not _NO_CALL:
            self.promise.cancel()

    def __call__(self) -> Any:
        call = self.users_call()
        del self  # A traceback holds this frame, and we hold the error.
        return call()

    def __reduce__(self) -> tuple[Any, ...]:
        self._sent = self._sent or self._take()  # Dask may pickle a job twice.
        return partial, (self._sent.call,)

    def users_call(self) -> Callable[[], Any]:
        return self._take().unwrap()

    def _take(self) -> _Call:
        call = self._change(lambda w: _Waiting(None, w.due, sealed=True)).call
        return _NO_CALL if call is None else call

    def _change(self, change: Callable[[_Waiting], _Waiting]) -> _Waiting:
        """Returns the value it replaced."""
        while not self._waiting.swap(old := self._waiting.get(), change(old)):
            pass
        return old

    def disown(self) -> None:
        self.promise._disown()

    def follow(self, previous: "_Batch | None") -> None:
        """A refusal reaches the caller."""
        self.promise.add_done_callback(self._ended)
        self._wait_for(previous)
        due = self._due()
        timer = self._timer = self._executor.schedule_at_ns(due, self, **self._job)
        timer.add_done_callback(self._ran)
        if self.promise.done():
            timer.cancel()
        elif self._due() != due:  # It changed while there was no timer to move.
            self._move()

    def abandon(self, previous: "_Batch | None") -> None:
        """Take no more calls and hold up no later batch, however far `follow` got."""
        self.promise.cancel()
        self._ended(None)
        if self._timer is not None:
            self._timer.add_done_callback(self._ran)
        else:
            self._wait_for(previous)
            self._done.try_set_result(None)

    def _wait_for(self, previous: "_Batch | None") -> None:
        """Go behind the latest batch that may yet run. One that was dropped passes its turn on."""
        while previous is not None and previous._done.done():
            previous = previous._behind
        self._behind = previous
        if previous is not None:
            previous._done.add_listener(self._next_in_turn)  # Callbacks would nest, batch in batch.

    def _next_in_turn(self, _: object) -> None:
        self._wait_for(self._behind)
        self._move()

    def _due(self) -> int:
        return self._waiting.get().due if self._behind is None else NEVER

    def _move(self) -> None:
        while self._timer is not None:
            due = self._due()
            self._timer._move_to(due)
            if self._due() == due:  # Or we may have undone a later move.
                return

    def _ran(self, timer: Future[Any]) -> None:
        self._sent = None
        try:
            if self._take() is not _NO_CALL and timer.cancelled() and not self.promise.done():
                if process.exiting:  # The loop may never run again.
                    self._log_dropped(timer)
                else:
                    timer.add_listener(self._log_dropped)  # This may be a signal handler.
            mirror(timer, self.promise)
            self._done.try_set_result(None)
        except MemoryError as error:
            wait_for_memory()
            self.promise.try_set_exception(error)
            self._done.try_set_result(None)

    def _log_dropped(self, _: object) -> None:
        log.warning(
            "a debounced call of %s was dropped, by cancel_futures=True or a close that ran out of "
            "time: to keep it, first call flush() and wait for the future that it returns",
            quote(self._job["name"]),
        )

    def _ended(self, _: object) -> None:
        self._take()
        if self._timer is not None:
            self._timer.cancel()
