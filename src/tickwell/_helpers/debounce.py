"""Many calls, one run.

Calls gather in a batch, which has one timer. A later call replaces the batch's arguments and
moves its timer, until the batch is sealed: by its run, a flush or a cancel. That is one
compare-and-swap, so each call lands in exactly one batch.
"""

from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Generic, NamedTuple, ParamSpec

from tickwell._executors.protocols import Scheduler
from tickwell._futures.future import Future
from tickwell._helpers.common import check_executor, job_options, mirror
from tickwell._jobs.timer import ScheduledFuture
from tickwell._placement.external import RunOn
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
_NO_CALL = object  # for a batch that was dropped as it started: harmless, and picklable


@public()
class Debouncer(Generic[P]):
    """Call it as you would `fn`, which runs with the latest arguments after `delay` of quiet.

    With `max_wait`, it runs at most that long after the first waiting call. Runs never overlap.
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
            except BaseException:  # a refusal, or Ctrl-C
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
        if batch is not None and batch.forks != process.forks:  # its timer was the parent's
            self._batch.swap(batch, None)
            return self._batch.get()
        return batch


class _Call:
    """It brings its caller's context into the job's, where a coroutine finds it too."""

    def __init__(self, call: Callable[[], Any], context: Context) -> None:
        self._call = call
        self._context = context

    def __call__(self) -> Any:
        for variable, value in self._context.items():
            variable.set(value)
        return self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._call,)


class _Waiting(NamedTuple):
    call: Callable[[], Any] | None  # None once it has been taken to run, or dropped
    due: int
    sealed: bool = False


class _Batch:
    """It is its own timer's job. Sent to another process, it travels as the bare call."""

    def __init__(
        self, executor: Scheduler, job: dict[str, Any], call: Any, due: int, latest: int
    ) -> None:
        self.forks = process.forks
        self.promise = executor.new_promise()
        self._over = executor.new_promise()  # once neither this run nor an earlier can be running
        self._executor = executor
        self._job = job if job["context"] is not None else {**job, "context": Context()}
        self._latest = latest
        self._waiting = Cell(_Waiting(call, min(due, latest)))
        self._behind: _Batch | None = None  # the batch whose run this one is waiting for
        self._sent: Callable[[], Any] | None = None
        self._timer: ScheduledFuture[Any] | None = None

    def offer(self, call: Callable[[], Any], due: int) -> bool:
        old = self._change(lambda w: w if w.sealed else _Waiting(call, min(due, self._latest)))
        if not old.sealed and old.due != self._latest:  # at its limit, leave it to fire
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
        call = self._take()
        del self  # A traceback holds this frame, and we hold the error.
        return call()

    def __reduce__(self) -> tuple[Any, ...]:
        self._sent = self._sent or self._take()  # Dask may pickle a job twice
        return partial, (self._sent,)

    def _take(self) -> Callable[[], Any]:
        call = self._change(lambda w: _Waiting(None, w.due, sealed=True)).call
        return _NO_CALL if call is None else call

    def _change(self, change: Callable[[_Waiting], _Waiting]) -> _Waiting:
        """Returns the value it replaced."""
        while not self._waiting.swap(old := self._waiting.get(), change(old)):
            pass
        return old

    def follow(self, previous: "_Batch | None") -> None:
        self.promise.add_done_callback(self._ended)
        if previous is not None and previous.promise.done():
            previous = previous._behind or previous  # dropped before its turn: it will never run
        if previous is None or previous._over.done():
            self._arm()  # a refusal reaches the caller
        else:
            self._behind = previous
            previous._over.add_listener(self._arm_late)  # callbacks would nest, batch in batch

    def abandon(self, previous: "_Batch | None") -> None:
        """Take no more calls and hold up no later batch, however far `follow` got."""
        self.promise.cancel()
        self._ended(None)
        if self._timer is not None:
            self._timer.add_done_callback(self._ran)
        else:
            self.follow(previous)  # with nothing to arm

    def _arm_late(self, _: object) -> None:
        self._behind = None
        try:
            self._arm()
        except Exception:
            log.exception(
                "a debounced call of %s was refused, and is lost", quote(self._job["name"])
            )

    def _arm(self) -> None:
        due = self._waiting.get().due
        try:
            if not self.promise.done():
                self._timer = self._executor.schedule_at_ns(due, self, **self._job)
        except BaseException as refusal:
            self.promise.try_set_exception(refusal)
            raise
        finally:
            if self._timer is None:
                self._over.try_set_result(None)
        if self._timer is not None:
            self._timer.add_done_callback(self._ran)
            if self.promise.done():
                self._timer.cancel()
            elif self._waiting.get().due != due:  # changed while there was no timer to move
                self._move()

    def _move(self) -> None:
        while self._timer is not None:
            due = self._waiting.get().due
            self._timer.reschedule((due - self._executor.clock.now_ns()) / 1e9)
            if self._waiting.get().due == due:  # or we may have undone a later move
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
            self._over.try_set_result(None)
        except MemoryError as error:
            wait_for_memory()
            self.promise.try_set_exception(error)
            self._over.try_set_result(None)

    def _log_dropped(self, _: object) -> None:
        log.warning(
            "shutdown dropped a debounced call of %s: before it begins, call flush() and wait "
            "for the future that it returns",
            quote(self._job["name"]),
        )

    def _ended(self, _: object) -> None:
        self._take()
        if self._timer is not None:
            self._timer.cancel()
