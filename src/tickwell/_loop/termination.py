"""The future that is done when an executor has terminated."""

from __future__ import annotations

import threading

from tickwell._futures.future import Future
from tickwell._futures.promise import Promise, new_promise
from tickwell._jobs.run import current_run
from tickwell._loop.base_loop import BaseLoop


class Termination(Promise[None]):
    """Done when all of `loops` have terminated. Nobody else can end it."""

    loops: tuple[BaseLoop, ...]

    set_result = try_set_result = Future.set_result  # type: ignore[assignment]
    set_exception = try_set_exception = Future.set_exception  # type: ignore[assignment]

    @classmethod
    def of(cls, *loops: BaseLoop) -> Termination:
        termination = new_promise(cls, loops[0])
        termination.loops = loops
        termination.set_uncancellable()
        return termination

    def _terminate(self) -> None:
        Promise.try_set_result(self, None)

    def _needs_this_thread(self) -> bool:
        mine, thread = current_run(), threading.get_ident()
        return any(
            loop.in_loop()
            or any(run.thread == thread for run in list(loop.in_flight))
            or (mine is not None and mine.future._event_loop() is loop)
            for loop in self.loops
        )
