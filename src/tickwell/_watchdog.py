"""A second thread, which logs the stack of a job that is stuck."""

import sys
import traceback
from typing import Any

from tickwell._copies import copy_of
from tickwell._engine import Engine
from tickwell._errors import log
from tickwell._run import Run
from tickwell._watchers import new_bell, ring

_DAY_NS = 86_400 * 10**9


class Watchdog:
    def __init__(self, engine: Engine, limit_ns: int) -> None:
        self._engine = engine
        self._limit_ns = limit_ns
        self._bell = new_bell()
        self._reported: dict[int, int] = {}  # by thread: when its stuck run had started

    def run(self) -> None:
        while not self._bell.acquire(timeout=self._inspect() / 1e9):
            pass
        self.stop()  # an interrupted start may have made two of us

    def stop(self) -> None:
        ring(self._bell)

    def _inspect(self) -> int:
        """Report what is stuck, and return how long it is until anything else can be."""
        engine, dispatch = self._engine, self._engine.dispatch
        runners: list[Any] = [engine.runner, *copy_of(dispatch.flights).values()]
        runners += dispatch.workers.runners if dispatch.workers else ()
        sleep = min(self._limit_ns, _DAY_NS)
        for runner in runners:
            thread, run = runner.thread, runner.current()
            if thread and run is not None and self._reported.get(thread) != run.started_ns:
                age = engine.now() - run.started_ns
                if age < self._limit_ns:
                    sleep = min(sleep, self._limit_ns - age)
                else:
                    self._reported[thread] = run.started_ns
                    _report(run, age, thread, on_loop=runner is engine.runner)
        return sleep


def _report(run: Run, age_ns: int, thread: int, on_loop: bool) -> None:
    frame = sys._current_frames().get(thread)
    log.warning(
        "job %r has been running for %.3f s %s. It is at:\n%s",
        run.name,
        age_ns / 1e9,
        "on the loop, and every other job is waiting: move it with run_on=tickwell.blocking()"
        if on_loop
        else "on a worker",
        "".join(traceback.format_stack(frame)).rstrip() if frame else "(it has just ended)",
    )
