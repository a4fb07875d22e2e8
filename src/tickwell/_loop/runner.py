# cython: nonecheck=False
"""Starts runs on one thread: the loop, or a worker.

It has no guard of its own. If anything raises, its caller calls `recover`, which ends the run of
the task that was `held`.
"""

from __future__ import annotations

from collections import deque
from contextvars import Context
from types import CoroutineType
from typing import TYPE_CHECKING

from tickwell._futures.owner import Loop
from tickwell._futures.run import Run
from tickwell._jobs.task import Task
from tickwell._util import native
from tickwell._util.states import ASAP, INTERNAL, NEVER, ON_LOOP, PERIODIC
from tickwell._util.threads import yield_gil

if TYPE_CHECKING:
    from tickwell._loop.driver import Driver
    from tickwell._loop.reporter import Reporter


class Runner:
    def __init__(self, loop: Loop, driver: Driver | None, reporter: Reporter) -> None:
        """A worker has no `driver`."""
        self.now = 0  # The last reading of the clock: one job's end is the next one's start.
        self.jobs_run = 0
        self.thread = 0
        self.forks = 0  # How often this process has become a child.
        self.held: Task | None = None
        self._word = 0
        self._loop = loop
        self._driver = driver
        self._reporter = reporter
        self._slow_ns = NEVER if driver is None else reporter.slow_ns
        self._borrowed = driver is not None and not driver.owns_thread
        self._awaits = driver is not None and driver.awaits
        self._blank: Context | None = None  # One that was left empty is as good as fresh.
        self._calling: list[Task | None] = [None]  # A list, so that any thread may read it.
        self._raised: list[BaseException | None] = [None]

    def calling(self) -> Task | None:
        """The task whose function this thread is in."""
        return list(self._calling)[0]  # noqa: RUF015  # Without the GIL, only a copy is safe.

    def current(self) -> Run | None:
        task = self.calling()
        return None if task is None else task._current(self.now)

    def dispatch(self, task: Task, word: int) -> None:
        """On the loop: start `task` wherever it belongs, if its word is still `word`."""
        if task._owner.placement is None and not task._flags & (PERIODIC | INTERNAL):
            self.held = task  # It has nothing to reserve.
            if not self._run(task, word):
                task._update()
        elif native.load(task) != word:
            task._update()
        elif task._reserve():
            self.held = task
            stays = task._owner.placement is None or task._flags & ON_LOOP
            if stays or self.now >= self._loop.halt_at:
                self._run(task, word)
            else:
                self._hand_over(task, word)

    def _hand_over(self, task: Task, word: int) -> None:
        if task._flags & PERIODIC:
            self._reporter.watch(task)
        substitute = task._owner.placement.start(task, word)  # type: ignore[union-attr]
        if substitute is None:
            self.held = None
            self.jobs_run += 1
            self.now = self._loop.now()
        else:
            self.dispatch(substitute, native.load(substitute))

    def take(self, queue: deque[tuple[Task, int, int]]) -> bool:
        """On a worker: hold the next task, if there is one.

        The worker's own frames never see it, since a traceback would keep them alive.
        """
        try:
            self.held, self._word, _ = queue.popleft()
        except IndexError:
            return False
        return True

    def run_taken(self) -> None:
        self.now = self._loop.now()
        self._run(self.held, self._word)  # type: ignore[arg-type]

    def _run(self, task: Task, word: int) -> bool:
        """Returns whether it began."""
        if self.now >= self._loop.halt_at:
            task._close()
        if not task._begin(word, self.now):
            task._release(self.now)
            self.held = None
            return False
        self.jobs_run += 1
        started, context = self.now, task._context
        if context is None:
            context = native.new_context() if self._blank is None else self._blank
            self._blank = None
        elif task._flags & PERIODIC:
            context = context.copy()
        self._calling[0] = task
        value = native.call(context, task._fn, task._args, self._raised)
        self._calling[0] = None
        now = self._loop.now()
        if now - started > self._slow_ns:
            self._reporter.warn_slow(task._name, now - started)
        if self._awaits and type(value) is CoroutineType:
            self._driver.spawn(task, value, context, started)  # type: ignore[union-attr]
        elif self._raised[0] is None and not (self._loop.observers or type(value) is CoroutineType):
            self._blank = None if context else context
            context = None  # It is let go before anybody is told.
            task._succeed(value, started, now)
            if task._side is None:
                self.held, self.now = None, now
                return True
        else:
            context = None
            task._finish(value, self._raised[0], started)
        error = self._raised[0]
        self.held = self._raised[0] = None
        if self._borrowed and isinstance(error, (KeyboardInterrupt, SystemExit)):
            raise error
        self.now = self._loop.now()  # Callbacks took time, which is not the next job's.
        return True

    def yield_gil(self) -> None:
        yield_gil()
        self.now = self._loop.now()

    def recover(self, error: BaseException) -> None:
        """It can be repeated, if it raises too."""
        task = self.held
        self._calling[0] = None
        if task is not None and task not in self._loop.run_of:
            task._finish(
                None, error if self._raised[0] is None else self._raised[0], self.now, None, False
            )
            task._release(self._loop.now())
            task._repair()
            if (
                self._driver is None and native.load(task) == ASAP
            ):  # It has left the workers' queue.
                self._loop.enqueue(task)
        self.forget()

    def forget(self) -> None:
        self.held = self._calling[0] = self._raised[0] = None
