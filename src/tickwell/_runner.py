"""Runs jobs on one thread: the loop, or a worker.

A plain success is dealt with here. Every other outcome goes to `Dispatch.conclude`.
"""

from contextvars import Context
from types import CoroutineType
from typing import Any

from tickwell import _native
from tickwell._codes import ASAP, CHORE, ELSEWHERE, LAP, NEVER, ON_WORKER, RUNNING, SUCCEEDED
from tickwell._completion import Owner
from tickwell._ledger import Ledger
from tickwell._run import Run
from tickwell._task import Task


class Runner:
    def __init__(self, owner: Owner, ledger: Ledger, dispatch: Any, is_worker: bool) -> None:
        self.owner = owner
        self.borrowed = not is_worker  # on a user's thread, Ctrl-C and sys.exit() must get out
        self.slow_ns = NEVER
        self.now = 0  # the last reading of the clock: one job's end is the next one's start
        self.jobs_run = 0
        self.thread = 0
        self._blank: Context | None = None  # one that was left empty is as good as fresh
        self._ledger = ledger
        self._dispatch = dispatch
        self._is_worker = is_worker
        self._current: list[Task | None] = [None]  # a list, so that the watchdog may read it

    def current(self) -> Run | None:
        """The run in progress."""
        task = self._current[0]
        return None if task is None else task._describe(self.now, None, None)

    def forget(self) -> None:
        """After a fork: the job in progress was the parent's."""
        self._current[0] = None

    def run_now(self, task: Task, word: int = ASAP) -> bool:
        """`run`, for a caller that has not just been running jobs."""
        self.now = self.owner.now()
        return self.run(task, word)

    def run(self, task: Task, word: int) -> bool:
        """Run `task` if its word is still `word`. Returns whether it has been dealt with."""
        if task._traits & CHORE:
            return self._do_chore(task, word)
        if self.now >= self.owner.halt_at:
            task.cancel()
            return True
        if task._traits & ON_WORKER and not self._is_worker:
            self._dispatch.workers.put(task, word, True)  # unstarted: it can still be cancelled
            self.now = self.owner.now()
            return True
        try:
            if not _native.swap(task, word, RUNNING):
                return False
            self.jobs_run += 1
            if task._traits & ELSEWHERE:
                self._dispatch.send(task, self.now)
                self.now = self.owner.now()
            else:
                self._call(task)
        except BaseException as error:  # Ctrl-C, perhaps between two of our own lines
            self._current[0] = None
            if task.running():
                self._dispatch.conclude(task, None, error, self.now)
            elif task.done():
                task._notify()
            raise
        return True

    def _call(self, task: Task) -> None:
        started = self.now
        context = task._context
        if context is None:
            context = _native.new_context() if self._blank is None else self._blank
            self._blank = None
        value = error = None
        self._current[0] = task
        try:
            value = _native.call(context, task._fn, task._args)
        except BaseException as raised:
            error = raised
        self._current[0] = None
        self.now = self.owner.now()
        took = self.now - started
        if (
            error is not None
            or task._traits & LAP
            or self._ledger.observers
            or took > self.slow_ns
            or type(value) is CoroutineType
        ):
            if took > self.slow_ns:
                self._dispatch.monitor.warn_slow(task._name, took)
            self._dispatch.conclude(task, value, error, started, context)
        else:
            self._blank = None if context else context
            context = None  # let go before anybody is told
            _native.bump(self._ledger.completed)
            task._finish(SUCCEEDED, value)
            if not task._watched:
                return
        self.now = self.owner.now()  # callbacks took time, which is not the next job's
        if self.borrowed and isinstance(error, (KeyboardInterrupt, SystemExit)):
            raise error

    def _do_chore(self, chore: Task, word: int) -> bool:
        try:
            if not _native.swap(chore, word, RUNNING):
                return False
            chore._fn()
        except BaseException:  # Ctrl-C: a chore can be repeated, but must not be lost
            if chore.running():
                chore._fn()
            raise
        finally:
            chore._end(SUCCEEDED, None)
        self.now = self.owner.now()
        return True
