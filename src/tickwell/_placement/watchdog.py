"""A second thread, which logs the stack of a job that is stuck."""

from __future__ import annotations

import traceback

from tickwell._jobs.run import Run
from tickwell._loop.base_loop import BaseLoop
from tickwell._util.errors import log
from tickwell._util.threads import Wakeup, frame_of


class Watchdog:
    def __init__(self, loop: BaseLoop, limit_ns: int) -> None:
        self._loop = loop
        self._limit_ns = limit_ns
        self._stop = Wakeup()
        self._reported: dict[int, int] = {}  # By thread: when its stuck run had started.

    def run(self) -> None:
        sleep_ns = self._limit_ns
        while not self._stop.wait(sleep_ns):
            try:
                sleep_ns = self._inspect()
            except MemoryError:
                sleep_ns = self._limit_ns

    def stop(self) -> None:
        self._stop.set()

    def _inspect(self) -> int:
        """Report what is stuck, and return how long it is until anything else can be."""
        loop, sleep_ns = self._loop, self._limit_ns
        for runner in [loop.runner, *list(loop.in_flight)]:
            thread, run = runner.thread, runner.current()
            if not thread or run is None:
                continue
            started = run._try_started
            age = loop.now() - started
            if age < self._limit_ns:
                sleep_ns = min(sleep_ns, self._limit_ns - age)
            elif self._reported.get(thread) != started:
                self._reported[thread] = started
                _report(run, age, thread, on_loop=runner is loop.runner)
        return sleep_ns


def _report(run: Run, age_ns: int, thread: int, on_loop: bool) -> None:
    frame = frame_of(thread)
    log.warning(
        "%s has been running for %.3f s %s. It is at:\n%s",
        run._title,
        age_ns / 1e9,
        "on the loop, and every other job is waiting: move it with run_on=tickwell.blocking()"
        if on_loop
        else "on a worker",
        "".join(traceback.format_stack(frame)).rstrip() if frame else "(it has just ended)",
    )
